"""Making the GPU's L2 cache cold."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

FLUSH_BYTES = 256 << 20  # five times an H100's L2
SETTLING_CYCLES = 40_000  # or the flush's last writes would move a small kernel's time by a few percent
_LINE_BYTES, _LINES_PER_PROGRAM = 128, 1024


class Flusher:
    """`pinned` are tensors that a kernel may have accessed with `evict_last`, which would outlast a plain flush."""

    def __init__(self, pinned: Sequence[torch.Tensor] = ()) -> None:
        self._filler = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")
        self._pinned = pinned

    def __call__(self) -> None:
        for tensor in self._pinned:
            lines = triton.cdiv(tensor.nbytes, _LINE_BYTES)
            _unpin[(triton.cdiv(lines, _LINES_PER_PROGRAM),)](tensor.data_ptr(), lines, _LINE_BYTES, _LINES_PER_PROGRAM)
        for _ in range(max(1, len(self._pinned))):  # so that the GPU has as much more to do as Python has
            self._filler.zero_()
        torch.cuda._sleep(SETTLING_CYCLES)


@triton.jit(do_not_specialize=["start", "lines"])
def _unpin(start, lines, LINE_BYTES: tl.constexpr, LINES: tl.constexpr):  # type: ignore[no-untyped-def]
    line = tl.minimum(tl.program_id(0).to(tl.int64) * LINES + tl.arange(0, LINES), lines - 1)
    tl.inline_asm_elementwise(
        "applypriority.global.L2::evict_normal [$1], 128; mov.u32 $0, 0;",
        "=r,l",
        [start + line * LINE_BYTES],
        dtype=tl.int32,
        is_pure=False,
        pack=1,
    )
