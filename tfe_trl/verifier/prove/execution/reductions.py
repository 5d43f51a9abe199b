"""`reduce`, `scan` and `dot` as sums and maxima over a lane variable."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms import opcodes
from tfe_trl.terms.accuracy import TF32X3_ROUNDINGS
from tfe_trl.terms.dtypes import FLOAT_BITS, INTEGER_BITS
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, TermOp, make
from tfe_trl.terms.term_ops import EXTREMA
from tfe_trl.triton_ir.program import Op
from tfe_trl.verifier.intervals import is_narrow
from tfe_trl.verifier.leads import Obligation
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.execution import combiners
from tfe_trl.verifier.prove.execution.executor import Executor
from tfe_trl.verifier.prove.execution.floats import rounded
from tfe_trl.verifier.prove.execution.selections import Pair, Tie, extreme_over, lowest_where, selection_by
from tfe_trl.verifier.prove.execution.tiles import Tile, at, lanes
from tfe_trl.verifier.prove.execution.trace import Place
from tfe_trl.verifier.prove.fusion import may_be_fused
from tfe_trl.verifier.prove.goal import counter, solved_for
from tfe_trl.verifier.prove.made import MERGES, REDUCTION, RIVALS, Made, made_at
from tfe_trl.verifier.prove.numerics.extended import is_unrounded
from tfe_trl.verifier.prove.rivals import has_rivals
from tfe_trl.verifier.prove.rounding.error import NARROW_ACCUMULATOR
from tfe_trl.verifier.prove.scope import prune

_ORDERLESS = opcodes.BITWISE | opcodes.EXTREMA & opcodes.INTEGER | {Opcode.ADDI}
_NOT_IN_COMBINERS = opcodes.ACCESSES | opcodes.BARRIERS | {Opcode.GATHER}
_SHORT_AXIS = 4
_SIDES = "left", "right"


def reduce(executor: Executor, op: Op, tiles: Sequence[Term], place: Place) -> list[Term]:
    """Also a scan, which reduces the lanes up to each."""
    (region,), shape, axis = op.regions, op.operands[0].type.shape, op.attrs["axis"]
    if any(inner.regions or inner.name in _NOT_IN_COMBINERS for inner in region.ops):
        raise Unsupported("a reduction whose combiner branches or touches memory")
    index, variable = lanes(op.results[0].type.shape), _variable(shape[axis], *tiles)
    after, count, along = index[axis:], t.integer(shape[axis]), variable
    if op.name is Opcode.SCAN:
        after, count = index[axis + 1 :], t.sub(count, index[axis]) if op.attrs["reverse"] else t.add(index[axis], 1)
        along = t.sub(shape[axis] - 1, variable) if op.attrs["reverse"] else variable
    elements = [at(tile, shape, (*index[:axis], along, *after)) for tile in tiles]
    if shape[axis] == 1:
        return elements

    def combine(left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
        return [tile.term for tile in executor.run_block(region, map(Tile, (*left, *right)), place)]

    site = str(next(executor.clock))  # its floats depend on its layout and its combiner

    def fold(combiner: TermOp, element: Term, roundings: float = 1) -> Term:
        made = Made(REDUCTION if roundings == 1 else MERGES, roundings, site)
        if count is t.integer(2) and 2 not in executor.goal.sum_lengths:
            pair = tuple(substitute(element, {variable: t.integer(i)}) for i in (0, 1))
            may_differ = combiner is TermOp.ADD and (made.by == MERGES or may_be_fused(*pair, by_underflow=True))
            return make(combiner, Sort.REAL, pair, made if may_differ else None)
        if combiner is TermOp.ADD:
            return _fold(combiner, variable, count, element, made)
        given = executor.workspace.solver, variable, element, place.facts, index, place.counters
        is_kept = op.name is Opcode.REDUCE and has_rivals(*given)  # a scan's first lane has one member
        made_there = made_at(next(executor.clock), element, RIVALS if is_kept else "")
        return _fold(combiner, variable, count, element, made_there)

    if op.name is Opcode.REDUCE and sorted(element.sort for element in elements) == [Sort.INT, Sort.REAL]:
        return _best_pair(executor, variable, elements, combine, fold)
    if not all(operand.type.is_float for operand in op.operands):
        return [_of_integers(executor, op, variable, elements[0], combine, place)]
    left, right = ([make(TermOp.HOLE, Sort.REAL, data=(side, i)) for i in range(len(tiles))] for side in _SIDES)
    combined = combine(left, right)
    if any(map(is_narrow, combined)):
        executor.require(Obligation.NUMERICS, op, place.facts, t.FALSE, NARROW_ACCUMULATOR)
    combined = [term.operand if term.op is TermOp.ROUND else term for term in combined]
    triples = zip(combined, left, right, strict=True)
    if all(c.op in (TermOp.ADD, *EXTREMA) and set(c.args) == {a, b} for c, a, b in triples):
        return [fold(combiner.op, element) for combiner, element in zip(combined, elements, strict=True)]
    results = None
    if op.name is Opcode.REDUCE:
        results = combiners.rescaled_sums(executor.workspace, left, right, combined, elements, fold)
        results = results or combiners.moments(executor.workspace, combine, elements, fold)
    if results is None:
        raise Unsupported("a reduction whose combiner is not known to be associative and commutative")
    return results


def _best_pair(
    executor: Executor, variable: Term, elements: Sequence[Term], combine: combiners.Combine, fold: combiners.Fold
) -> list[Term]:
    """An extremum and its place. Only a tie that goes to the lower place is settled alike in every order."""
    order = 1 if elements[0].sort is Sort.REAL else -1
    own = Pair(*elements[::order])
    left, right = (Pair(*[make(TermOp.HOLE, x.sort, data=(side, x.sort)) for x in own]) for side in _SIDES)
    selection = selection_by(Pair(*combine(left[::order], right[::order])[::order]), left, right)
    if selection is None or selection.tie is not Tie.LOWER_PLACE:
        raise Unsupported("a reduction of values and indices that does not give a tie to the lower index")
    if executor.workspace.flushes or not is_unrounded(own.value, executor.goal):
        raise Unsupported("the index of an extremum of values that may be rounded")
    executor.workspace.used("reduce_best_pair")
    best = fold(TermOp.MAX if selection.sign > 0 else TermOp.MIN, own.value)
    place = lowest_where(variable, t.integer(int(variable.hi) + 1), selection.matches(own.value, best), own.place)
    return [best, place][::order]


def _of_integers(
    executor: Executor, op: Op, variable: Term, element: Term, combine: combiners.Combine, place: Place
) -> Term:
    """A short axis, an extremum, a count of lanes, or one lane picked out by a sum."""
    (region,), count = op.regions, int(variable.hi) + 1
    is_one_op = len(region.ops) == 1 and region.ops[0].results == region.yields
    name = region.ops[0].name if is_one_op and set(region.ops[0].operands) == set(region.arguments) else None
    if op.name is Opcode.REDUCE and len(op.operands) == 1 and name in _ORDERLESS:
        if count <= _SHORT_AXIS:
            parts = [[substitute(element, {variable: t.integer(i)})] for i in range(count)]
            return functools.reduce(combine, parts)[0]
        if name in (Opcode.MINSI, Opcode.MAXSI) and element.sort is Sort.INT:
            return extreme_over(TermOp.MIN if name is Opcode.MINSI else TermOp.MAX, variable, t.integer(count), element)
        is_wide = INTEGER_BITS[op.results[0].type.element] >= 32
        if name is Opcode.ADDI and element in (t.integer(0), t.integer(1)) and is_wide:  # a mask that never varies
            return t.mul(count, element)
        if name is Opcode.ADDI and element.op is TermOp.ITE and element.otherwise is t.integer(0):
            condition, value = element.condition, element.then
            if value is t.integer(1) and condition.free <= {variable} and is_wide:
                return t.integer(executor.workspace.solver.count([variable], condition))
            if lane := solved_for(variable, condition):
                return t.ite(t.below(lane, count), substitute(value, {variable: lane}), 0)
            if value is t.integer(1) and is_wide and (length := _stretch(executor, variable, condition, place)):
                return length
    raise Unsupported("this reduction of integers")


def _stretch(executor: Executor, lane: Term, condition: Term, place: Place) -> Term | None:
    """How many lanes meet `condition`, if they are just the first few, as under a mask at a row's end."""
    if condition.has_reals or condition.uses(TermOp.READ, TermOp.HOLE, TermOp.UNDEFINED):
        return None
    solver, count = executor.workspace.solver, int(lane.hi) + 1
    (first_outside,) = solver.witness(place.facts, [lane], t.not_(condition))
    length = t.ite(substitute(condition, {lane: t.integer(count - 1)}), count, first_outside)
    is_right = t.and_(t.below(length, count + 1), t.ite(condition, t.lt(lane, length), t.le(length, lane)))
    if lane in length.free or not solver.holds(place.facts, is_right):
        return None
    return prune(solver, place.facts, length)


def dot(executor: Executor, op: Op, tiles: Sequence[Term], place: Place) -> Term:
    result = op.results[0].type
    if not result.is_float:
        raise Unsupported("a dot of integers")
    if FLOAT_BITS[result.element] < 32:
        executor.require(Obligation.NUMERICS, op, place.facts, t.FALSE, NARROW_ACCUMULATOR)
    a, b, accumulator = tiles
    if op.operands[0].type.element == "f32" and op.attrs["precision"] == "tf32":
        a, b = rounded(a, "tf32"), rounded(b, "tf32")
    *batch, row, column = lanes(result.shape)
    left, right = (operand.type.shape for operand in op.operands[:2])
    variable = _variable(left[-1], a, b)
    product = t.mul(at(a, left, (*batch, row, variable)), at(b, right, (*batch, variable, column)))
    instruction = f"{op.operands[0].type.element} {op.attrs['precision']} dot"
    made = Made(instruction, of_each_term=TF32X3_ROUNDINGS if op.attrs["precision"] == "tf32x3" else 0)
    total = _fold(TermOp.ADD, variable, t.integer(left[-1]), product, made)
    return total if accumulator is t.ZERO else t.add(accumulator, total)


def _variable(count: int, *tiles: Term) -> Term:
    """Named by depth, so that the same reduction written twice is one term."""
    return counter(f"r{max(tile.height for tile in tiles)}", t.integer(count))


def _fold(combiner: TermOp, variable: Term, count: Term, body: Term, made: Made | None) -> Term:
    if count is t.integer(1):
        return substitute(body, {variable: t.integer(0)})
    if combiner is TermOp.MIN:
        return t.neg(t.binder(TermOp.MAXOF, variable, count, t.neg(body), made))
    return t.binder(TermOp.SUM if combiner is TermOp.ADD else TermOp.MAXOF, variable, count, body, made)
