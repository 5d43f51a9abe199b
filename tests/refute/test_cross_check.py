"""What a proved kernel must still show when it is run."""

import pytest
from contracts import SPECS

from tfe_trl.spec.solution import Candidate
from tfe_trl.verifier.leads import Attempt
from tfe_trl.verifier.refute.cross_check import cross_check

SPEC = SPECS["act_mul"]
BODY = """
pid = tl.program_id(0)
at = pid * BLOCK + tl.arange(0, BLOCK)
g = tl.load(G + at, mask=at < N, other=0.0).to(tl.float32)
y = g * tl.sigmoid(g) * tl.load(U + at, mask=at < N, other=0.0).to(tl.float32)
{}
tl.store(Y + at, y, mask=at < N)
"""


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ("", None),
        ("if N == 17408:\n    y = -y", "NUMERICS"),
        ("if pid == 17408:\n    y = -y", "NUMERICS"),
        ("tl.assume(pid != 17408)", "UNSAFE"),
        ("for _ in range(pid * 100):\n    y = -y", "UNPROVED"),
    ],
)
def test_a_small_shape_and_the_timing_shape_must_run_to_the_right_result(compiled, change, kind):
    outcome = cross_check(compiled(SPEC, BODY.format(change))[1], Candidate.plain(SPEC), Attempt())
    assert (outcome and outcome.kind) == kind
