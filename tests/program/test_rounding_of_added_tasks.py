"""What the rounding bound allows an added task: tf32 where the task says so, and sums over several axes."""

from dataclasses import replace

import pytest
from program.samples import AFFINE, HEAD

from tfe_trl.spec.problem import Input, Launch, Module, Output, TensorRef
from tfe_trl.terms import build as t
from tfe_trl.terms.term import TermOp

i, j, k, q = map(t.var, "ijkq")
SQUARE = (t.integer(32),) * 2
PRODUCT = t.binder(TermOp.SUM, k, 32, t.mul(t.read("a", [i, k]), t.read("b", [k, j])))
PROGRAM = f"""{HEAD}
@triton.jit
def kernel(A, B, Y):
    i, j = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    a, b = tl.load(A + i * 32 + j), tl.load(B + i * 32 + j)
    {{}}
    tl.store(Y + i * 32 + j, y)

def forward(a, b):
    y = torch.empty_like(a)
    kernel[(1,)](a, b, y)
    return y
"""


def judged_for(judged, value, arithmetic, tf32):
    task = replace(
        AFFINE,
        inputs=dict.fromkeys("ab", Input(SQUARE, "f32", -100, 100)),
        outputs={"y": Output(SQUARE, "f32", (i, j), value)},
        domains={},
        offered=Launch(("a", "b", "y"), ()),
        module=Module("", (), {name: TensorRef(name) for name in "ab"}, {}, TensorRef("y"), tf32=tf32),
    )
    return judged(PROGRAM.format(arithmetic.replace("\n", "\n    ")), task)


@pytest.mark.parametrize(
    ("value", "arithmetic", "tf32", "is_paid"),
    [
        (PRODUCT, "y = tl.dot(a, b)", True, True),
        (PRODUCT, "y = tl.dot(a, b)", False, False),
        (PRODUCT, "y = tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16))", True, False),
        (
            t.binder(TermOp.SUM, k, 32, t.read("a", [i, k])),
            "y = tl.dot(a, tl.full((32, 32), 1.0, tl.float32))",
            True,
            False,
        ),
    ],
)
def test_only_the_formulas_own_dots_may_be_in_tf32(judged, value, arithmetic, tf32, is_paid):
    report = judged_for(judged, value, arithmetic, tf32)
    assert report.kind in ({"QUICK"} if is_paid else {"NUMERICS", "UNPROVED"}), report.message


def test_a_sum_over_two_axes_has_roundings_for_all_its_terms(judged):
    total = t.binder(TermOp.SUM, k, 32, t.binder(TermOp.SUM, q, 32, t.read("a", [k, q])))
    in_turn = (
        "y = tl.zeros_like(a)\nfor row in range(32):\n    for at in range(32):\n        y += tl.load(A + row * 32 + at)"
    )
    assert judged_for(judged, total, in_turn, False).kind == "QUICK"
