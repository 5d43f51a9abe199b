"""How the prover's leads steer the search, and which region a failure is given."""

import pytest
from contracts import SPECS

from tfe_trl.spec.solution import Candidate
from tfe_trl.verifier.leads import Attempt, Lead, Obligation, Site
from tfe_trl.verifier.refute.search import refute

SPEC = SPECS["act_mul"]
BODY = """
pid = tl.program_id(0)
at = pid * BLOCK + tl.arange(0, BLOCK)
live = at < N
g = tl.load(G + at, mask=live, other=0.0).to(tl.float32)
y = g * tl.sigmoid(g) * tl.load(U + at, mask=live, other=0.0).to(tl.float32)
{}
tl.store(Y + at, y, mask=live)
"""


def lead(obligation, region, m, programs=(), element=None):
    site = Site({"M": m}, tuple((program, 0, 0) for program in programs), element and ("Y", (element,)))
    return Lead(obligation, "not proved", None, (site,), region)


@pytest.fixture
def answer(compiled):
    return lambda change, *leads: refute(compiled(SPEC, BODY.format(change))[1], Candidate.plain(SPEC), Attempt(leads))


def test_one_wrong_program_among_many_is_found_from_its_element(answer):
    outcome = answer("if pid == 40000:\n    y = -y", lead(Obligation.VALUE, "M >= 4706", 4706, element=40000 * 2048))
    assert (outcome.kind, outcome.holds_when) == ("MISMATCH", "M >= 4706")
    assert outcome.counterexample["programs"] == [[40000, 0, 0]]
    assert outcome.counterexample["actual"] == pytest.approx(-outcome.counterexample["expected"])


def test_an_unwritten_element_is_confirmed_in_half_a_million_programs(answer):
    outcome = answer("live &= at != 1000000007", lead(Obligation.COVERAGE, "M >= 57445", 65536, element=1000000007))
    assert (outcome.counterexample["fault"], outcome.counterexample["index"]) == ("unwritten", [1000000007])


@pytest.mark.parametrize("obligation", Obligation)
def test_a_lead_alone_never_fails_a_kernel(answer, obligation):
    assert answer("", lead(obligation, "True", 3, (0, 1), 5000)) is None


def test_a_site_outside_the_domain_or_the_grid_is_not_run(answer):
    leads = lead(Obligation.HINT, "True", 70000), lead(Obligation.HINT, "True", 65536, (600000,))
    assert answer("tl.assume(pid < 557056)", *leads) is None


def test_confirmed_regions_are_joined_and_unconfirmed_ones_left_out(answer):
    change = "live &= (pid != 100) | (N != 17408 * 20)\nif (pid == 9) & (N == 17408 * 7):\n    y = -y"
    leads = [lead(Obligation.COVERAGE, "M == 20", 20, element=100 * 2048), lead(Obligation.VALUE, "M == 7", 7, (9,))]
    assert answer(change, *leads, lead(Obligation.VALUE, "M == 9", 9, (9,))).holds_when == "M == 20 or M == 7"


def test_a_region_that_misses_the_shape_gives_way_to_it(answer):
    assert answer("y = -y", lead(Obligation.VALUE, "M > 5", 3, (0,))).holds_when == "M == 3"


def test_unsafe_wins_over_mismatch(answer):
    leads = lead(Obligation.VALUE, "True", 1, (0,)), lead(Obligation.HINT, "M >= 589", 589, (5000,))
    outcome = answer("y = -y\ntl.assume(pid != 5000)", *leads)
    assert (outcome.kind, outcome.holds_when) == ("UNSAFE", "M >= 589")


def test_a_fault_of_rounding_is_laid_to_the_step_that_has_no_bound(answer):
    cancels = Lead(Obligation.NUMERICS, "a difference may cancel", 17, (Site({"M": 1}),))
    outcome = answer("y = (y + 4096.0) - 4096.0", cancels)
    assert (outcome.kind, outcome.position) == ("NUMERICS", 17)
    assert outcome.message.endswith(" The proof stopped because a difference may cancel.")
    other = answer("y = -y", cancels)
    assert other.kind == "MISMATCH" and other.position != 17 and "cancel" not in other.message
