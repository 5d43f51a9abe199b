"""A tile is one term over lane variables, so its size costs nothing. These ops only move lanes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import combine
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.triton_ir.program import Op
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.goal import counter

_MOST_TARGETS = 8


class Either(NamedTuple):
    """Pointers into one tensor or another, lane by lane."""

    condition: Term
    then: Target
    otherwise: Target


Target = str | Either | None


class Tile(NamedTuple):
    term: Term  # for pointers, the offset in bytes
    tensor: Target = None  # what pointers point into

    def rewritten(self, change: Callable[[Term], Term]) -> Tile:
        def target(old: Target) -> Target:
            if not isinstance(old, Either):
                return old
            return _either(change(old.condition), target(old.then), target(old.otherwise))

        return Tile(change(self.term), target(self.tensor))


def _either(condition: Term, a: Target, b: Target) -> Target:
    if condition.op is TermOp.BOOL:
        return a if condition.data else b
    if a == b:
        return a
    if len(targets(a)) + len(targets(b)) > _MOST_TARGETS:
        raise Unsupported("a pointer that is chosen among too many tensors")
    return Either(condition, a, b)


def targets(target: Target, where: Term = t.TRUE) -> list[tuple[str | None, Term]]:
    """Each tensor that a lane may point into, and when it does."""
    if not isinstance(target, Either):
        return [(target, where)]
    condition, then, otherwise = target
    return targets(then, t.and_(where, condition)) + targets(otherwise, t.and_(where, t.not_(condition)))


def lanes(shape: Sequence[int]) -> tuple[Term, ...]:
    """The index along each axis; 0 where the axis has one element, which makes broadcasting free."""
    return tuple(counter(f"lane{axis}", t.integer(extent)) for axis, extent in enumerate(shape))


def lane_variables(shape: Sequence[int]) -> tuple[Term, ...]:
    return tuple(lane for lane in lanes(shape) if lane.op is TermOp.VAR)


def at(term: Term, shape: Sequence[int], index: Sequence[Term]) -> Term:
    """The element of a tile of this shape."""
    return substitute(term, {lane: i for lane, i in zip(lanes(shape), index, strict=True) if lane.op is TermOp.VAR})


def choose(condition: Term, a: Tile, b: Tile) -> Tile:
    if condition.op is TermOp.BOOL:
        return a if condition.data else b
    # Equal terms need not be equal floats, so only one and the same tile needs no choice.
    return a if a is b else Tile(t.ite(condition, a.term, b.term), _either(condition, a.tensor, b.tensor))


def rearrange(op: Op, operands: Sequence[Tile]) -> list[Tile]:
    source, target = op.operands[0].type.shape, op.results[0].type.shape
    index = lanes(target)

    def element(where: Sequence[Term], tile: Tile = operands[0]) -> Tile:
        return tile.rewritten(lambda term: at(term, source, where))

    match op.name:
        case Opcode.SPLAT | Opcode.BROADCAST:
            return [operands[0]]
        case Opcode.EXPAND_DIMS:
            axis = op.attrs["axis"]
            return [element(index[:axis] + index[axis + 1 :])]
        case Opcode.TRANS:
            order = list(op.attrs["order"])
            return [element([index[order.index(axis)] for axis in range(len(source))])]
        case Opcode.SPLIT:
            return [element((*index, t.integer(side))) for side in (0, 1)]
        case Opcode.JOIN:
            return [choose(t.eq(index[-1], 0), *[element(index[:-1], tile) for tile in operands])]
        case Opcode.RESHAPE:
            flat = combine(0, *[(math.prod(target[axis + 1 :]), lane) for axis, lane in enumerate(index)])
            return [element([t.mod(t.floordiv(flat, math.prod(source[i + 1 :])), n) for i, n in enumerate(source)])]
    raise Unsupported(f"the prover has no rule for `{op.name}`")
