"""A proof's state, with the parts that reason about floats and keep their caches for it."""

from tfe_trl.verifier.prove.budgets import SOLVER_QUERIES
from tfe_trl.verifier.prove.goal import Goal
from tfe_trl.verifier.prove.numerics.extended import Extended
from tfe_trl.verifier.prove.numerics.ranges import Ranges
from tfe_trl.verifier.prove.proof_state import ProofState


class Workspace(ProofState):
    def __init__(self, goal: Goal, flushes: bool = False, queries: int = SOLVER_QUERIES) -> None:
        """`flushes` says whether even sums and products may flush subnormals, as those of libdevice do."""
        super().__init__(goal, queries)
        self.flushes = flushes
        self.ranges = Ranges(self)
        self.normal = self.ranges.normal
        self.extended = Extended(self.ranges, self)
