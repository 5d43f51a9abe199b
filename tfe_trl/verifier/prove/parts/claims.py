"""What is to be proved, and what is left of that once a part has been found in it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tfe_trl.spec.solution import Candidate
from tfe_trl.terms.substitute import rewrite
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.verifier.intervals import Interval
from tfe_trl.verifier.prove.parts.copies import Copy
from tfe_trl.verifier.prove.parts.instances import Part


class Claim(NamedTuple):
    """That `value` is `formula`, within the rounding bound, wherever the `facts` hold."""

    value: Term
    formula: Term
    facts: Term
    task: Candidate


class Found(NamedTuple):
    value: Term  # the kernel's, which reads the part
    formula: Term  # likewise
    part: Part
    copies: list[Copy]
    others: Interval | None = None  # of its elements that the kernel may not compute


def with_reads(term: Term, name: str, change: Callable[[Term], Term]) -> Term:
    return rewrite(term, TermOp.READ, lambda read: change(read) if read.name == name else read)
