"""The body of every counterexample script. It is copied as text, and is never imported by the verifier."""

import importlib.util
import math
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from functools import partial

import torch
import triton

from tfe_trl.verifier.refute.draws import PERIOD, draw_table

FILLS = (0xFF, 0x3C, 0xFF, 0x3C)  # of outputs and guard bands: NaN in every float type, then a small number
GUARD_BYTES = 1 << 22
MOST_GUARD_BYTES = 1 << 33
SECONDS = 300


def load_launch(source: str, options: dict, folder: str) -> Callable[..., object]:
    """Triton reads a kernel's source from its file."""
    name = f"counterexample_kernel_{len(os.listdir(folder))}"
    path = os.path.join(folder, f"{name}.py")
    with open(path, "w", encoding="utf-8") as file:
        file.write(source)
    found = importlib.util.spec_from_file_location(name, path)
    assert found is not None and found.loader is not None
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return lambda grid, sizes, *arguments: module.kernel[grid](*arguments, **options)


class Guarded:
    """A tensor between two bands of memory that no kernel may touch, wide enough to catch the stray access."""

    def __init__(self, name: str, case: dict, device: str) -> None:
        self.name, self.case, self.facts = name, case, case["tensors"][name]
        dtype, size = getattr(torch, self.facts["dtype"]), math.prod(self.facts["shape"]) * self.facts["width"]
        stray = case["offset"] * self.facts["width"] if case["tensor"] == name else 0
        front, back = (
            GUARD_BYTES + min(max(past, 0), MOST_GUARD_BYTES) // 512 * 512 for past in (-stray, stray - size)
        )
        self.bytes = torch.empty(front + size + back, dtype=torch.uint8, device=device)
        self.bands = self.bytes[:front], self.bytes[front + size :]
        self.data = self.bytes[front : front + size].view(dtype)

    def reset(self, fill: int) -> None:
        self.bytes.fill_(fill)
        if self.name in self.case["inputs"]["tensors"]:
            lo, hi = self.facts["range"]
            drawn = draw_table(self.name, self.case["inputs"]["tensors"][self.name], lo, hi, {})
            table, whole = torch.from_numpy(drawn).to(self.data.dtype).to(self.data.device), len(self.data) // PERIOD
            self.data[: whole * PERIOD].view(whole, PERIOD).copy_(table)
            self.data[whole * PERIOD :] = table[: len(self.data) % PERIOD]
        for name, index, value in self.case["inputs"]["poke"]:
            if name == self.name:
                self.data[index] = value

    def is_fenced_by(self, fill: int) -> bool:
        return all(int(band.min()) == fill == int(band.max()) for band in self.bands)


def look_for_fault(run: Callable[..., object], case: dict, device: str) -> str | None:
    """What went wrong on the device, if anything did."""
    tensors = {name: Guarded(name, case, device) for name in case["tensors"]}
    shaped = {name: tensor.data.view(tensor.facts["shape"]) for name, tensor in tensors.items()}
    outputs = [tensors[name] for name in case["outputs"]]
    fault, earlier, untouched = case["fault"], None, True
    for fill in FILLS:
        for tensor in tensors.values():
            tensor.reset(fill)
        watched = tensors[case["tensor"]].data if case["tensor"] else None
        before = watched.clone() if watched is not None and fault == "input_written" else None
        run(**shaped, **case["shape"])
        if device == "cuda":
            torch.cuda.synchronize()
        for tensor in tensors.values():
            if not tensor.is_fenced_by(fill):
                return f"The kernel wrote outside {tensor.name}."
        if watched is not None and fault in ("wrong_value", "inaccurate"):
            actual, expected = float(watched[case["offset"]]), case["expected"]
            wrong = not abs(actual - expected) <= case["tolerance"]
            return f"{case['label']} is {actual:.8g}, but the spec gives {expected:.8g}." if wrong else None
        if watched is not None and fault == "unwritten":
            untouched &= bool((watched[case["offset"] :][:1].view(torch.uint8) == fill).all())
            continue
        if watched is not None and before is not None and not torch.equal(before, watched):
            return f"The kernel changed its input {case['tensor']}."
        results = [tensor.data.view(torch.uint8).clone() for tensor in outputs]
        if earlier is not None and not all(map(torch.equal, earlier, results)):
            return "On the same inputs, the outputs changed with the memory around them or from run to run."
        earlier = results
    return f"{case['label']} was never written." if fault == "unwritten" and untouched else None


def main(sources: list[str], steps: Callable[..., object], case: dict) -> int:
    """1 if the fault showed, 0 if it did not, and 2 if the kernel could not be run."""
    device = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
    watchdog = threading.Timer(SECONDS, os._exit, [2])
    watchdog.daemon = True
    watchdog.start()
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))  # for descriptors
    torch.backends.cudnn.allow_tf32 = False
    with tempfile.TemporaryDirectory() as folder:
        try:
            launches = [load_launch(*launch, folder) for launch in zip(sources, case["options"], strict=True)]
            shown = look_for_fault(partial(steps, torch, launches), case, device)
        except Exception as error:
            if "illegal memory access" not in str(error) and "misaligned address" not in str(error):
                traceback.print_exc()
                return 2
            shown = f"The GPU stopped the kernel: {str(error).splitlines()[0]}"
    print(shown or "This run did not show the fault. A stray read, a race or a gap below rounding can go unseen.")
    return int(shown is not None)
