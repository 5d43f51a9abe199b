"""What every part of one proof shares and records."""

from __future__ import annotations

from tfe_trl.verifier.prove.budgets import SOLVER_QUERIES
from tfe_trl.verifier.prove.goal import Goal
from tfe_trl.verifier.prove.solver import Solver


class ProofState:
    def __init__(self, goal: Goal, queries: int = SOLVER_QUERIES) -> None:
        self.goal = goal
        self.solver = Solver(goal.candidate.inputs, queries)
        self.rules: dict[str, None] = {}

    def used(self, rule: str) -> None:
        self.rules[rule] = None
