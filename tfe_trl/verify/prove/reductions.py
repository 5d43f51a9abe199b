"""`reduce` and `dot` as sums and maxima over a lane variable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfe_trl.kernel.program import FLOAT_BITS, Op
from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, make
from tfe_trl.verify.leads import Obligation
from tfe_trl.verify.prove.floats import ZERO, rounded
from tfe_trl.verify.prove.limits import Unsupported
from tfe_trl.verify.prove.task import counter
from tfe_trl.verify.prove.tiles import Tile, at, lanes
from tfe_trl.verify.prove.trace import Place

if TYPE_CHECKING:
    from tfe_trl.verify.prove.execute import Executor

NARROW_ACCUMULATOR = "a reduction accumulates in less than fp32"


def reduce(executor: Executor, op: Op, tiles: Sequence[Term], place: Place) -> list[Term]:
    """The order of combination depends on the layout, so only combiners that are plainly +, max or min are taken."""
    if not all(operand.type.is_float for operand in op.operands):
        raise Unsupported("a reduction of integers")
    if any(inner.regions or inner.name in ("load", "store", "barrier") for inner in op.regions[0].ops):
        raise Unsupported("a reduction whose combiner branches or touches memory")
    sides = [[make("hole", Sort.REAL, data=(side, i)) for i in range(len(tiles))] for side in ("left", "right")]
    combined = executor.run_block(op.regions[0], [Tile(hole) for side in sides for hole in side], place)
    shape, axis, index = op.operands[0].type.shape, op.attrs["axis"], lanes(op.results[0].type.shape)
    results = []
    for tile, left, right, (combiner, _) in zip(tiles, *sides, combined, strict=True):
        if combiner.op == "round":
            executor.require(Obligation.NUMERICS, op, place.facts, t.FALSE, NARROW_ACCUMULATOR)
            combiner = combiner.args[0]
        if combiner.op not in ("add", "max", "min") or set(combiner.args) != {left, right}:
            raise Unsupported("a reduction whose combiner is not a sum, a maximum or a minimum")
        variable = _variable(shape[axis], tile)
        results.append(
            _fold(combiner.op, variable, shape[axis], at(tile, shape, (*index[:axis], variable, *index[axis:])))
        )
    return results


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
    total = _fold("add", variable, left[-1], product)
    return total if accumulator is ZERO else t.add(accumulator, total)


def _variable(count: int, *tiles: Term) -> Term:
    """Named by depth, so that the same reduction written twice is one term."""
    return counter(f"r{max(tile.height for tile in tiles)}", t.integer(count))


def _fold(combiner: str, variable: Term, count: int, body: Term) -> Term:
    if count == 1:
        return body
    if count == 2:
        return make(combiner, Sort.REAL, tuple(substitute(body, {variable: t.integer(i)}) for i in (0, 1)))
    if combiner == "min":
        return t.neg(t.binder("maxof", variable, count, t.neg(body)))
    return t.binder("sum" if combiner == "add" else "maxof", variable, count, body)
