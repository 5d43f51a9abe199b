"""The state of a symbolic execution, and how it steps. `execute` gives each operation its rule."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms import opcodes
from tfe_trl.terms.dtypes import INTEGER_BITS
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.term import Sort, Term, TermOp
from tfe_trl.triton_ir.program import Block, Op, Value
from tfe_trl.verifier.leads import Obligation
from tfe_trl.verifier.prove import budgets
from tfe_trl.verifier.prove.budgets import Budget, Stopped, Unsupported
from tfe_trl.verifier.prove.execution import floats
from tfe_trl.verifier.prove.execution.contents import TICKS_OF_A_STEP, Contents
from tfe_trl.verifier.prove.execution.machine import undefined_integer
from tfe_trl.verifier.prove.execution.nonlinear import Nonlinear
from tfe_trl.verifier.prove.execution.tiles import Either, Tile, lane_variables
from tfe_trl.verifier.prove.execution.trace import Control, Hazard, Identity, Place, Step, Trace
from tfe_trl.verifier.prove.fusion import differs_between_threads
from tfe_trl.verifier.prove.workspace import Workspace

THREADS = 128  # a scalar op holds up a whole block


class Executor(ABC):
    def __init__(self, workspace: Workspace, contents: Contents) -> None:
        self.workspace, self.goal, self.contents = workspace, workspace.goal, contents
        self.trace = Trace()
        self.values: dict[Value, Tile] = {}
        self.trusting = False  # while a loop's closed form is being guessed; the guess is then checked
        self.clock = itertools.count(contents.step * TICKS_OF_A_STEP)
        self._budget = Budget(budgets.EXECUTED_OPS, "operations")

    @abstractmethod
    def evaluate(self, op: Op, operands: list[Tile], place: Place) -> Sequence[Tile]: ...

    def run_block(self, block: Block, arguments: Iterable[Tile], place: Place) -> list[Tile]:
        self.enter_block(block, arguments, place)
        for op in block.ops:
            self.run_op(op, place)
        return [self.values[value] for value in block.yields]

    def enter_block(self, block: Block, arguments: Iterable[Tile], place: Place) -> None:
        self.values.update(zip(block.arguments, arguments, strict=True))
        self.trace.work.append((place, sum(map(_lanes_computed, block.ops)) + 1))

    def run_op(self, op: Op, place: Place) -> None:
        try:
            self._budget.spend()
            operands = [self.values[operand] for operand in op.operands]
            if _sees_only_offsets(op) and any(isinstance(tile.tensor, Either) for tile in operands):
                raise Unsupported(f"this {op.name} on pointers into several tensors")
            results = self.evaluate(op, operands, place)
        except Stopped as stopped:
            stopped.position = op.position if stopped.position is None else stopped.position
            raise
        self.values.update(zip(op.results, results, strict=True))
        if results and op.name not in opcodes.LAYOUT and results[0].term.sort is Sort.REAL:
            self.trace.steps.append(Step(op.position, results[0].term))

    def require(self, obligation: Obligation, op: Op, facts: Term, claim: Term, message: str) -> None:
        if claim is not t.TRUE:
            self.trace.hazards.append(Hazard(obligation, message, op.position, t.and_(facts, t.not_(claim))))

    def require_agreed(self, term: Term, refusal: str) -> None:
        """That every thread which holds it has the same float."""
        if differs_between_threads(term, self.goal.candidate.inputs, by_underflow=True):
            raise Unsupported(refusal)
        if TermOp.HOLE in term.ops:
            self.trace.agreed.append((term, refusal))

    def steer(self, what: str, op: Op, guard: Term, term: Term) -> None:
        if term.uses(TermOp.UNDEFINED, TermOp.HOLE):
            self.trace.controls.append(Control(what, op.position, guard, term))

    def nonlinear(self, facts: Term) -> Nonlinear:
        return Nonlinear(self.workspace.solver, facts, self.goal.symbolic_strides)

    def identity(self, op: Op, place: Place) -> Identity:
        lanes = lane_variables(op.results[0].type.shape)
        return Identity(next(self.clock), (*self.goal.program_variables, *place.counters, *lanes))

    def undefined(self, op: Op, why: str, place: Place) -> Term:
        kind = op.results[0].type
        if kind.is_float:
            return floats.undefined_float(why, self.identity(op, place))
        value = undefined_integer(why, 64 if kind.pointer else INTEGER_BITS[kind.element], self.identity(op, place))
        return t.lt(value, 0) if kind.element == "i1" and not kind.pointer else value


def _sees_only_offsets(op: Op) -> bool:
    """Whether its rule would take all the lanes of a tile of pointers to be in one tensor."""
    if op.name is Opcode.HINT:
        return bool(op.attrs["claim"] != "divisibility" or op.operands[0].type.shape)
    return op.name in (Opcode.GATHER, Opcode.REDUCE, Opcode.SCAN)


def _lanes_computed(op: Op) -> int:
    sizes = [math.prod(value.type.shape) for value in (*op.operands, *op.results)]
    if op.name is Opcode.ATOMIC:  # lanes that hit one element take turns
        return THREADS * sizes[0]
    if op.name is Opcode.DOT:
        return sizes[-1] * op.operands[0].type.shape[-1]
    return 0 if op.name in opcodes.LAYOUT or op.name is Opcode.CONSTANT else max([THREADS, *sizes])
