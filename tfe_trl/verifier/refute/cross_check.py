"""A cheap check of the prover: two programs of a proved kernel, run on ordinary inputs."""

from __future__ import annotations

from tfe_trl.spec.solution import Candidate
from tfe_trl.triton_ir.program import Program
from tfe_trl.verdicts import Kind, Outcome
from tfe_trl.verifier.leads import Attempt
from tfe_trl.verifier.refute.aims import small_aim, timed_aim
from tfe_trl.verifier.refute.bench import AIMED_RUN_STEPS, Bench, Steps, Unsafe
from tfe_trl.verifier.refute.numerics import check_accuracy

_MOST_STEPS = 4 * AIMED_RUN_STEPS  # for the two runs, and for finding a program that does some work
_FOR_EARLIER_STEPS = 3  # one program may read what thousands have written


def cross_check(program: Program, candidate: Candidate, attempt: Attempt, before: Steps = ()) -> Outcome | None:
    """None if both programs ran to their end and stayed within tolerance."""
    bench = Bench(program, candidate, attempt, _MOST_STEPS * (_FOR_EARLIER_STEPS if before else 1), before)
    try:
        for aim in (small_aim(bench), timed_aim(bench)):
            unfinished = bench.unfinished
            if finding := check_accuracy(bench, aim, aim.ordinary):
                return finding.outcome()
            if bench.unfinished > unfinished:
                message = f"The check of the proof could not run a program at {aim.instance.label} to its end."
                return Outcome(Kind.UNPROVED, message)
    except Unsafe as unsafe:
        return unsafe.finding.outcome()
    return None
