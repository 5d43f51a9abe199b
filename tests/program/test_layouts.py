"""A copy in another order of axes holds each element where its strides say."""

import pytest
from program.samples import KERNEL, LAUNCH, program

_BY_STRIDES = KERNEL.replace("X + i,", "X + i // 24 * A + i // 12 % 2 * B + i // 4 % 3 * C + i % 4 * D,").replace("n, BLOCK", "n, A, B, C, D, BLOCK")
COPIES = [
    "v.contiguous(memory_format=torch.channels_last)",
    "v.contiguous(memory_format=torch.channels_last).clone()",
    "torch.empty_like(v.permute(0, 3, 1, 2)).copy_(v.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).contiguous(memory_format=torch.channels_last)",
]


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize(("strides", "kind"), [("*v.stride()", "QUICK"), ("24, 12, 4, 1", "MISMATCH")])
def test_a_kernel_must_follow_the_strides(judged, copy, strides, kind):
    launch = LAUNCH.replace("(x,", "(v,").replace("BLOCK=", f"{strides}, BLOCK=")
    lines = ("v, y = x.view(-1, 2, 3, 4), torch.empty_like(x)", f"v = {copy}", launch, "return y")
    assert judged(program(*lines, kernel=_BY_STRIDES)).kind == kind
