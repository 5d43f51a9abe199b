"""How a formula sees the tensors that it reads, and the sums and maxima that it takes of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfe_trl.terms.term import Term, TermOp

Index = tuple[Term, ...]
Element = Callable[[Index], Term]
Over = Callable[[TermOp, Sequence[Term], Element], Term]
"""The sum, the product or the maximum along axes of these extents, the first outermost. It names their variables."""


class Operand(NamedTuple):
    shape: Index
    at: Element

    def broadcast(self, index: Index) -> Term:
        return self.at(index[len(index) - len(self.shape) :])


class NoFormula(Exception):
    """Its message is a clause about the code that made the call."""
