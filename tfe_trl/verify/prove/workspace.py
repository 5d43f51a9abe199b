"""The parts of one proof, which share a solver and their caches."""

from __future__ import annotations

from tfe_trl.verify.prove.algebra import Algebra
from tfe_trl.verify.prove.arms import Arms
from tfe_trl.verify.prove.extended import Extended
from tfe_trl.verify.prove.normal import Normaliser
from tfe_trl.verify.prove.peaks import Peaks
from tfe_trl.verify.prove.ranges import Ranges
from tfe_trl.verify.prove.readings import Readings
from tfe_trl.verify.prove.sharpen import Sharpener
from tfe_trl.verify.prove.signs import Signs
from tfe_trl.verify.prove.solver import Solver
from tfe_trl.verify.prove.sums import Sums
from tfe_trl.verify.prove.task import Task


class Workspace:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.solver = Solver(task.spec.inputs)
        self.readings = Readings(self.task)
        self.ranges = Ranges(self)
        self.algebra = Algebra(self.ranges.is_positive)
        self.extended = Extended(self)
        self.normal = Normaliser(self)
        self.sums = Sums(self)
        self.signs = Signs(self)
        self.peaks = Peaks(self)
        self.sharpener = Sharpener(self)
        self.rules: dict[str, None] = {}
        self.arms = Arms(self.solver, frozenset(task.dimensions.values()))

    def used(self, rule: str) -> None:
        self.rules[rule] = None
