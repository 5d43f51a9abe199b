"""A kernel that `forward` defines each time that it is called."""

import pytest
from program.samples import KERNEL, LAUNCH, NEW, PARAMETERS, program

SPLIT = "if len(x) > 8: pass"  # so that the `def` is read for two boxes


def defining(kernel=KERNEL, before="", after="", top=""):
    return program(SPLIT, NEW, before, kernel, LAUNCH, after, "return y", kernel="", top=top)


def test_it_is_verified_as_any_other(judged):
    assert judged(defining()).kind == "QUICK"
    assert judged(defining(top=KERNEL.replace("x * ", "x + "))).kind == "QUICK"
    assert judged(defining(KERNEL.replace("x * ", "x + "), top=KERNEL)).kind == "MISMATCH"


WITH_WIDTH, WIDTH = KERNEL.replace("24", "WIDTH"), "WIDTH = tl.constexpr(24)"


@pytest.mark.parametrize(
    "source",
    [
        defining(WITH_WIDTH, before="WIDTH = tl.constexpr(12)", top=WIDTH),
        defining(WITH_WIDTH, after="WIDTH = tl.constexpr(12)", top=WIDTH),
        defining(f"{WITH_WIDTH.rstrip()}\n    (WIDTH): int", before="WIDTH = tl.constexpr(12)", top=WIDTH),
        defining(WITH_WIDTH.replace("    i =", "    nonlocal WIDTH\n    i ="), before="WIDTH = tl.constexpr(12)", top=WIDTH),
        defining(KERNEL.replace("n, BLOCK", "n: T, BLOCK"), before="T = tl.int8", top="T = tl.int32"),
        defining(KERNEL.replace("tl.constexpr", "tl.constexpr = 128")),
        defining(f"@triton.heuristics({{}})\n{KERNEL}"),
        program(NEW, "def make():", *(f"    {line}" for line in KERNEL.splitlines()), "make()", "return y", kernel=""),
        program(init=f"{PARAMETERS}\n{KERNEL}"),
    ],
)
def test_one_that_may_depend_on_the_call_is_unsupported(judged, source):
    assert judged(source).kind == "UNSUPPORTED"
