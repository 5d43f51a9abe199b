"""Sums whose terms are chosen by comparing floats, and thresholds at which two polynomials meet."""

from dataclasses import replace

import pytest
from program.test_atomics import ADD, COLUMNS, SUMS

from tfe_trl.terms import build as t
from tfe_trl.terms.term import TermOp

_B, _b, _c = map(t.var, "Bbc")
_X = t.read("x", [_b, _c])
_GAP = t.absolute(t.sub(_X, 2))
SQUARES = t.ite(t.lt(1, _X), t.mul(_X, _X), t.ZERO)
KNEE = t.ite(t.lt(_GAP, 1), t.mul(_GAP, _GAP), _GAP)
JUMP = t.ite(t.lt(_GAP, 1), t.mul(_GAP, _GAP), t.mul(2, _GAP))


@pytest.mark.parametrize(
    ("term", "written", "passes"),
    [
        (SQUARES, "tl.where(x > 1, x * x, 0)", True),
        (SQUARES, "tl.where(x <= 1, 0, x * x)", True),
        (SQUARES, "tl.where(x >= 1, x * x, 0)", False),
        (SQUARES, "tl.where(x < 1, x * x, 0)", False),
        (SQUARES, "tl.where(x > 1, 0, x * x)", False),
        (KNEE, "tl.where(d < 1, d * d, d)", True),
        (KNEE, "tl.where(d > 1, d, (x - 2) * (x - 2))", True),
        (KNEE, "tl.where(d > 1, d * d, d)", False),
        (KNEE, "tl.where(d < 1.001, d * d, d)", False),
        (KNEE, "tl.where(d < 1, (x - 2) * d, d)", False),
        (JUMP, "tl.where(d < 1, d * d, 2 * d)", False),  # rounding may take the other side, which is far off
    ],
)
def test_a_sum_of_choices(proved, term, written, passes):
    total = replace(COLUMNS.outputs["y"], value=t.binder(TermOp.SUM, _b, _B, term))
    source = SUMS.replace(ADD, f"d = tl.abs(x - 2); x = tl.where(r < n, {written}, 0); {ADD}")
    report = proved(source, replace(COLUMNS, outputs={"y": total}))
    assert (report.verdict == "PASS") == passes, report.message
