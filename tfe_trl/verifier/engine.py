"""From a translated kernel to its verdict. Only a proof gives a PASS, and only a replayed run gives a FAILED."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from tfe_trl.answer.kernel.refusals import InvalidKernel, OverSharedMemory, UnsupportedKernel
from tfe_trl.triton_ir.frontend import Translation, lower
from tfe_trl.verdicts import OVER_SHARED_MEMORY, Kind, Outcome
from tfe_trl.verifier.leads import Attempt
from tfe_trl.verifier.prove.lemmas import Lemmas
from tfe_trl.verifier.prove.prover import prove
from tfe_trl.verifier.refute.cross_check import cross_check
from tfe_trl.verifier.refute.search import refute

_Work = Callable[[], Outcome]
Begin = Callable[[_Work], AbstractContextManager[_Work]]
"""May start some work early. It gives the call that finishes it."""


def judge(translation: Translation, lemmas: Lemmas | None = None, begin: Begin = nullcontext) -> Outcome:
    program, candidate = translation.program, translation.kernel.candidate
    attempt = prove(program, candidate, lemmas)
    if attempt.leads or attempt.unsupported:
        outcome = refute(program, candidate, attempt) or unknown(attempt)
    else:
        with begin(lambda: lowered(translation, attempt)) as compiled:
            outcome = cross_check(program, candidate, attempt) or compiled()
    return with_readings(outcome, attempt)


def with_readings(outcome: Outcome, attempt: Attempt) -> Outcome:
    readings = [{"literal": literal, "read_as": meaning} for literal, meaning in attempt.read_as.items()]
    return replace(outcome, details={**outcome.details, "readings": readings})


def unknown(attempt: Attempt) -> Outcome:
    if attempt.unsupported:
        kind, why, position = Kind.UNSUPPORTED, attempt.unsupported, attempt.position
        lead = next((lead for lead in attempt.leads if lead.explain), None)
    else:
        lead = attempt.leads[0]
        kind, why, position = Kind.UNPROVED, lead.message, lead.position
    if lead and lead.explain and (found := lead.explain()):
        why += f". The first step of the formula not shown equal is `{found.step}`; the kernel has `{found.nearest}`"
        position = position if found.position is None else found.position
    return Outcome(kind, f"Neither proved nor refuted: {why}.", position)


def lowered(translation: Translation, attempt: Attempt) -> Outcome:
    try:
        binary = lower(translation)
    except (InvalidKernel, UnsupportedKernel) as error:
        positions = (op.position for op in translation.program.walk() if error.line and op.line == error.line)
        kind = Kind.INVALID if isinstance(error, InvalidKernel) else Kind.UNSUPPORTED
        remark = {OVER_SHARED_MEMORY: True} if isinstance(error, OverSharedMemory) else {}
        return Outcome(kind, str(error), next(positions, None), details=remark)
    details = {"rules": list(attempt.rules), "allowed": list(attempt.allowed), "binary": binary}
    return Outcome(Kind.QUICK, "Proved equal to the spec for every shape and input in the domain.", details=details)
