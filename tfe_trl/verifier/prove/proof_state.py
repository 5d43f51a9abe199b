"""What every part of one proof shares and records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tfe_trl.verifier.prove.budgets import SOLVER_QUERIES
from tfe_trl.verifier.prove.goal import Goal
from tfe_trl.verifier.prove.solver import Solver


class Carried(NamedTuple):
    """What a part of the formula keeps of its `Error`, once it has been checked and is taken as an input."""

    steps: float
    bias: float
    underflow: float


class ProofState:
    def __init__(self, goal: Goal, queries: int = SOLVER_QUERIES) -> None:
        self.goal = goal
        self.solver = Solver(goal.candidate.inputs, queries)
        self.rules: dict[str, None] = {}
        self.carried: Mapping[str, Carried] = {}  # by input

    def used(self, rule: str) -> None:
        self.rules[rule] = None
