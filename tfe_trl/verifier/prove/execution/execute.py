"""Symbolic execution of a `Program`, once, for all programs of the grid and all shapes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

from tfe_trl.terms import build as t
from tfe_trl.terms import opcodes
from tfe_trl.terms.dtypes import byte_width
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.term import Sort, Term, TermOp
from tfe_trl.triton_ir.program import Op, Program, Value
from tfe_trl.verifier.leads import Obligation
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.execution import accesses, comparisons, floats, loops, reductions, words
from tfe_trl.verifier.prove.execution.contents import Contents
from tfe_trl.verifier.prove.execution.executor import Executor
from tfe_trl.verifier.prove.execution.hints import Hints
from tfe_trl.verifier.prove.execution.literals import Readings, literal
from tfe_trl.verifier.prove.execution.machine import Machine
from tfe_trl.verifier.prove.execution.tiles import Tile, at, choose, lanes, rearrange
from tfe_trl.verifier.prove.execution.trace import Barrier, Control, Place, Step
from tfe_trl.verifier.prove.fusion import TWO_COPIES, differs_between_threads
from tfe_trl.verifier.prove.made import marked
from tfe_trl.verifier.prove.workspace import Workspace


class Execution(Executor):
    lacks = frozenset({Opcode.FPTOSI, Opcode.FPTOUI, Opcode.FLOOR, Opcode.CEIL, Opcode.REMF, Opcode.SIN, Opcode.COS})

    def __init__(self, program: Program, workspace: Workspace, contents: Contents | None = None) -> None:
        super().__init__(workspace, contents or Contents())
        self._defined_by = {result: op for op in program.walk() for result in op.results}
        self._program, self._hints, self.readings = program, Hints(program, self._defined_by), Readings(self.goal)

    def run(self) -> None:
        # Triton merges equal constants, so a hint on one in a dead branch reaches live code.
        for op in (op for op in self._program.walk() if op.name is Opcode.HINT):
            if (source := self._defined_by.get(op.operands[0])) and source.name is Opcode.CONSTANT:
                self.run_op(source, Place(self.goal.launched))
                self.run_op(op, Place(self.goal.launched))
        arguments = map(self._argument, self._program.parameters)
        try:
            self.run_block(self._program.body, arguments, Place(self.goal.launched))
        except Unsupported:
            self.goal.give_up_groups()
            raise
        asked = [term for access in self.trace.accesses for term in (access.guard, *access.index)]
        if any(TermOp.PRODUCT in term.ops for term in (*asked, *[hazard.formula for hazard in self.trace.hazards])):
            self.goal.give_up_groups()

    def _argument(self, name: str) -> Tile:
        candidate = self.goal.candidate
        if name in candidate.launch.sizes:
            return Tile(self.goal.bind(candidate.launch.sizes[name]))
        if name in candidate.scalars:
            return Tile(literal(floats.single(candidate.scalars[name]), t.real(candidate.scalars[name])))
        return Tile(t.integer(0), name)

    def evaluate(self, op: Op, operands: list[Tile], place: Place) -> Sequence[Tile]:
        terms = [operand.term for operand in operands]
        if op.name in opcodes.LAYOUT:
            return rearrange(op, operands)
        if op.name in opcodes.INTEGER:
            return [Tile(self._integer(op, terms, place))]
        if op.name in (Opcode.MULF, Opcode.FMA) or (op.name is Opcode.DOT and op.results[0].type.is_float):
            self._note_product(op, terms)
        if op.name in opcodes.EXTREMA and (terms[0] is t.neg(terms[1]) or terms[1] is t.neg(terms[0])):
            self.require_agreed(terms[0], f"an absolute value made of {TWO_COPIES}")
        if op.name in floats.RULES:
            return [Tile(floats.evaluate(op, terms, next(self.clock)))]
        match op.name:
            case Opcode.CONSTANT:
                return [Tile(self._constant(op))]
            case Opcode.POISON:
                return [Tile(self.undefined(op, "a variable that was never set", place))]
            case Opcode.PROGRAM_ID:
                return [Tile(self.goal.program_ids[op.attrs["axis"]])]
            case Opcode.NUM_PROGRAMS:
                return [Tile(self.goal.grid[op.attrs["axis"]])]
            case Opcode.ARANGE:
                return [Tile(t.add(lanes(op.results[0].type.shape)[0], op.attrs["start"]))]
            case Opcode.ADDPTR if terms[1].sort is Sort.INT:
                step = t.mul(byte_width(op.results[0].type.element), terms[1])
                return [Tile(t.add(terms[0], step), operands[0].tensor)]
            case Opcode.BITCAST if op.results[0].type.pointer or op.results[0].type == op.operands[0].type:
                return operands
            case Opcode.BITCAST:
                source, target = op.operands[0].type.element, op.results[0].type.element
                self.require_agreed(terms[0], "the bits of a sum of products, which threads may round differently")
                return [Tile(words.reinterpreted(terms[0], source, target, self.identity(op, place)))]
            case Opcode.GATHER:
                return [self._gather(op, operands[0], terms[1], place)]
            case Opcode.CMPF:
                identity = self.identity(op, place)
                for tested in comparisons.tested_for_infinity(*terms):
                    self.trace.infinity_tests.append(Control("a test for infinity", op.position, place.facts, tested))
                may_differ = self._only_picks_an_operand(op, terms)
                return [Tile(comparisons.compare(op, terms[0], terms[1], self, identity, may_differ))]
            case Opcode.SELECT:
                return [self._choose(op, terms[0], op.operands[1:], operands[1], operands[2])]
            case Opcode.LOAD:
                return [Tile(accesses.load(self, op, operands, place))]
            case Opcode.STORE | Opcode.ATOMIC:
                accesses.store(self, op, operands, place)
            case Opcode.DOT:
                return [Tile(reductions.dot(self, op, terms, place))]
            case Opcode.REDUCE | Opcode.SCAN:
                return [Tile(term) for term in reductions.reduce(self, op, terms, place)]
            case Opcode.IF:
                return self._branch(op, terms[0], place)
            case Opcode.FOR | Opcode.WHILE:
                return (loops.For if op.name is Opcode.FOR else loops.While)(self, op, operands, place).run()
            case Opcode.BARRIER:
                self.trace.barriers.append(Barrier(next(self.clock), place))
            case Opcode.ASSUME | Opcode.HINT:
                claim = terms[0] if op.name is Opcode.ASSUME else self._hints.claim(op, terms[0])
                message = "a hint to the compiler may be false"
                if "rule" in op.attrs:
                    message = f"a rule of the hardware may be broken: {op.attrs['rule']}"
                self.require(Obligation.HINT, op, place.facts, claim, message)
            case _:
                raise Unsupported(f"the prover has no rule for `{op.name}`")
        return []

    def _integer(self, op: Op, terms: list[Term], place: Place) -> Term:
        def require(claim: Term, message: str) -> None:
            self.require(Obligation.ARITHMETIC, op, place.facts, claim, message)

        if op.name is Opcode.ADDI and terms[0].sort is Sort.INT:
            whole = t.add(*map(self._as_written, op.operands))
            numbered = self.goal.with_program_number(whole)
            terms = [self.goal.with_program_number(t.add(*terms)) if numbered is whole else numbered, t.integer(0)]
        if op.name in opcodes.DIVISIONS:
            self.goal.notice_groups(terms[0], terms[1], partial(self.workspace.solver.holds, place.facts))
        by_an_argument = op.name in opcodes.DIVISIONS and self._is_an_argument(op.operands[1])
        return Machine(op, self.nonlinear(place.facts), require, self.trusting, by_an_argument).evaluate(terms)

    def _is_an_argument(self, value: Value) -> bool:
        """Of the kernel, in every lane."""
        source = self._defined_by.get(value)
        if source is not None and (source.name in opcodes.VIEWS or source.name is Opcode.EXTSI):
            return self._is_an_argument(source.operands[0])
        # A hint on any copy of it could tell Triton more.
        return value in self._program.body.arguments and all(op.name is not Opcode.HINT for op in self._program.walk())

    def _as_written(self, value: Value) -> Term:
        """An id times an extent of the grid, without the cases that it is split into where there are few programs."""
        source, goal = self._defined_by.get(value), self.goal
        if source is not None and source.name is Opcode.MULI and value.type.element == "i32":
            factors = {self.values[operand].term for operand in source.operands}
            for major in (0, 1):
                pair = goal.program_ids[major], goal.grid[1 - major]
                if factors == set(pair) and goal.grid[0].hi * goal.grid[1].hi < 2**31:
                    return t.mul(*pair)
        return self.values[value].term

    def _note_product(self, op: Op, terms: list[Term]) -> None:
        """Only one value times itself is a square. A dot takes each operand from a layout of its own."""
        inputs = self.goal.candidate.inputs
        if not all(TermOp.HOLE in x.ops or differs_between_threads(x, inputs, by_underflow=True) for x in terms[:2]):
            return
        for a, b in itertools.product(*map(self._multiplied, op.operands[:2])):
            if a is not b or op.name is Opcode.DOT:
                self.trace.products.append(Step(op.position, t.mul(self.values[a].term, self.values[b].term)))

    def _multiplied(self, product: Value) -> set[Value]:
        seen, pending = {product}, [product]
        while pending:
            if (source := self._defined_by.get(pending.pop())) and source.name is Opcode.MULF:
                pending += set(source.operands) - seen
                seen.update(source.operands)
        return {
            value for value in seen if not (source := self._defined_by.get(value)) or source.name is not Opcode.MULF
        }

    def _only_picks_an_operand(self, test: Op, terms: list[Term]) -> bool:
        """As in `where(x < 0, 0, x)`, which is a maximum in each thread, whatever x is there."""
        (result,), blocks = test.results, [region for op in self._program.walk() for region in op.regions]
        if not any(term.uses(TermOp.SUM, TermOp.HOLE) for term in terms) or any(
            result in block.yields for block in blocks
        ):
            return False

        def picks(use: Op) -> bool:
            if use.name is not Opcode.SELECT or result in use.operands[1:]:
                return False
            arms = {self._operand_like(arm, test.operands) for arm in use.operands[1:]}
            return arms == set(test.operands) and test.attrs["predicate"] in ("ogt", "oge", "olt", "ole")

        return all(picks(use) for use in self._program.walk() if result in use.operands)

    def _operand_like(self, value: Value, operands: Sequence[Value]) -> Value:
        """The operand that is the same number, if both are literals."""
        number = comparisons.literal_behind(value, self._defined_by)
        same = (x for x in operands if number is not None and comparisons.literal_behind(x, self._defined_by) == number)
        return next(same, value)

    def _constant(self, op: Op) -> Term:
        value, kind = op.attrs["value"], op.results[0].type
        if kind.is_float:
            return floats.constant(value, self.readings)
        return (t.TRUE if value else t.FALSE) if kind.element == "i1" else t.integer(value)

    def _choose(self, op: Op, condition: Term, values: Sequence[Value], a: Tile, b: Tile) -> Tile:
        test = self._defined_by.get(op.operands[0])
        extremum = comparisons.as_extremum(test, condition, values, a.term, b.term)
        extremum = extremum or comparisons.as_leaky_maximum(test, values, a.term, b.term, self._defined_by)
        return choose(condition, a, b) if extremum is None else Tile(marked(extremum, next(self.clock)))

    def _gather(self, op: Op, source: Tile, picked: Term, place: Place) -> Tile:
        shape, axis, index = op.operands[0].type.shape, op.attrs["axis"], lanes(op.results[0].type.shape)
        inside = t.below(picked, shape[axis])
        self.steer("the index of a gather", op, place.facts, picked)
        self.require(Obligation.ARITHMETIC, op, place.facts, inside, "a gather's index may be out of range")
        return Tile(at(source.term, shape, (*index[:axis], picked, *index[axis + 1 :])), source.tensor)

    def _branch(self, op: Op, condition: Term, place: Place) -> list[Tile]:
        self.steer("a branch", op, place.facts, condition)
        condition = self.workspace.solver.decide(place.facts, condition)
        sides = [
            self.run_block(region, (), Place(t.and_(place.facts, taken), place.counters))
            for region, taken in zip(op.regions, (condition, t.not_(condition)), strict=True)
            if taken is not t.FALSE
        ]
        if len(sides) == 1:
            return sides[0]
        yielded = zip(*(region.yields for region in op.regions), strict=True)
        return [self._choose(op, condition, values, a, b) for values, a, b in zip(yielded, *sides, strict=True)]
