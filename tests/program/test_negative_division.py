"""A transposed convolution divides an index that may be negative, and masks the lane."""

import pytest
from program.samples import LAUNCH, NEW, program

KERNEL = """@triton.jit
def affine(X, S, T, Y, n, step, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + i, (i < n) & ({test}), 0.0)
    tl.store(Y + i, x * tl.load(S + i % 24) + tl.load(T + i % 24), i < n)
"""


@pytest.mark.parametrize(
    ("test", "step", "kind"),
    [
        ("(i - 1) // step >= 0", 2, "QUICK"),  # it rounds toward zero
        ("(i - 2) // step >= 0", 2, "MISMATCH"),
        ("(i - 2) // 3 >= 0", 2, "QUICK"),
        ("(i - 4) % 3 >= 0", 2, "MISMATCH"),
        ("(i - 2) // 2 >= -1", 2, "UNPROVED"),  # Triton takes pairs of these lanes to be equal
        ("(i - 16) // step >= -1", 16, "UNPROVED"),
    ],
)
def test_it_is_exact_where_triton_knows_no_even_divisor(judged, test, step, kind):
    launch = LAUNCH.replace("BLOCK=", f"{step}, BLOCK=")
    assert judged(program(NEW, launch, "return y", kernel=KERNEL.format(test=test))).kind == kind
