"""Rules for the aten operations that move elements. Each takes the operation's own arguments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import COPIES, RESHAPES, Value
from tfe_trl.datasets_builder.pytorch.elements import Index, Interpreter, Rules, number
from tfe_trl.terms import build as t
from tfe_trl.terms.integers import factors_of, linear, linear_parts
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term
from tfe_trl.terms.term_ops import Sort, TermOp

ONE, ZERO = t.integer(1), t.integer(0)


def with_axis(index: Index, axis: int, position: Term) -> Index:
    axis %= len(index)
    return (*index[:axis], position, *index[axis + 1 :])


def reindex(index: Index, shape: Index, other: Index, extents: Mapping[Term, Term] = {}) -> Index:
    """The same row-major position in another shape. Axes that the shapes share need no arithmetic."""
    source = [(i, n) for i, n in zip(index, shape, strict=True) if n is not ONE]
    target = [n for n in other if n is not ONE]
    positions: list[Term] = []
    while target:
        taken, given = _shortest_equal_runs([n for _, n in source], target)
        offset = reduce(lambda total, axis: t.add(t.mul(total, axis[1]), axis[0]), source[:taken], ZERO)
        positions += _digits(_recombined(offset), target[:given], extents)
        source, target = source[taken:], target[given:]
    return tuple(ZERO if n is ONE else positions.pop(0) for n in other)


def _shortest_equal_runs(left: list[Term], right: list[Term]) -> tuple[int, int]:
    for a in range(1, len(left) + 1):
        for b in range(1, len(right) + 1):
            if reduce(t.mul, left[:a]) is reduce(t.mul, right[:b]):
                return a, b
    raise Untraceable("a reshape does not keep the token count apart from the other sizes")


def _digits(offset: Term, sizes: list[Term], extents: Mapping[Term, Term]) -> list[Term]:
    digits = []
    for size in reversed(sizes[1:]):
        whole, rest = _multiples(offset, size)
        if size.free and rest.lo >= 0 and is_below(rest, size, extents):
            digit, offset = rest, whole
        else:
            digit, offset = t.mod(rest, size), t.add(whole, t.floordiv(rest, size))
        digits.append(digit)
    return [offset, *reversed(digits)]


def is_below(position: Term, size: Term, extents: Mapping[Term, Term]) -> bool:
    """Whether that is sure, given the count that each index variable stays below."""
    monomials = linear_parts(position)[1]
    factors = (factor for monomial in monomials for factor in factors_of(monomial))
    if all(x.op is TermOp.VAR and x.lo >= 0 for x in factors):
        rising = {x for x in position.free if all(c > 0 for monomial, c in monomials.items() if x in monomial.free)}
        position = substitute(position, {x: t.sub(extents[x], 1) for x in rising if x in extents})
    return t.lt(position, size) is t.TRUE or (position.op is TermOp.MOD and position.right is size)


def _multiples(offset: Term, size: Term) -> tuple[Term, Term]:
    """(whole, rest) with offset = size · whole + rest, for a size that is a product of free dimensions."""
    (constant, monomials), (added, divisors) = linear_parts(offset), linear_parts(size)
    if added or len(divisors) != 1:
        return ZERO, offset
    ((divisor, scale),) = divisors.items()
    whole, rest, needed = ZERO, {}, Counter(factors_of(divisor))
    for monomial, factor in monomials.items():
        if factor % scale == 0 and needed <= (present := Counter(factors_of(monomial))):
            whole = t.add(whole, reduce(t.mul, (present - needed).elements(), t.integer(factor // scale)))
        else:
            rest[monomial] = factor
    return whole, linear(constant, rest)


def _recombined(offset: Term) -> Term:
    """n · (x // n) + x % n = x"""
    monomials = linear_parts(offset)[1]
    for monomial, factor in monomials.items():
        if monomial.op is TermOp.MOD:
            x, n = monomial.left, monomial.right
            quotient = t.floordiv(x, n)
            if quotient.op is not TermOp.INT and linear_parts(t.mul(n, quotient))[1].keys() <= monomials.keys():
                difference = t.sub(t.sub(x, t.mul(n, quotient)), monomial)
                return _recombined(t.add(offset, t.mul(factor, difference)))
    return offset


def _broadcast(it: Interpreter, out: Value, index: Index, x: Value, *_: Any, **__: Any) -> Term:
    return it.broadcast(x, index)


def _reshape(it: Interpreter, out: Value, index: Index, x: Value, *_: Any) -> Term:
    if x.data.dtype != out.data.dtype:
        raise Untraceable("it reads the bits of a tensor as another type")
    return it.at(x, reindex(index, it.shape(out), it.shape(x), it.extents))


def _permute(it: Interpreter, out: Value, index: Index, x: Value, order: Sequence[int]) -> Term:
    by_axis = {axis % len(index): position for axis, position in zip(order, index, strict=True)}
    return it.at(x, [by_axis[axis] for axis in range(len(index))])


def _transpose(it: Interpreter, out: Value, index: Index, x: Value, a: int = 0, b: int = -1) -> Term:
    return it.at(x, with_axis(with_axis(index, a, index[b]), b, index[a]))


def _slice(
    it: Interpreter,
    out: Value,
    index: Index,
    x: Value,
    axis: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Term:
    return it.at(x, with_axis(index, axis, t.add(it.start(x, axis, start, end), t.mul(step, index[axis]))))


def _select(it: Interpreter, out: Value, index: Index, x: Value, axis: int, position: int) -> Term:
    axis %= len(x.shape)
    chosen = t.add(it.shape(x)[axis] if position < 0 else 0, number(position))
    return it.at(x, (*index[:axis], chosen, *index[axis:]))


def _unbind(it: Interpreter, out: Value, index: Index, x: Value, axis: int = 0) -> Term:
    return _select(it, out, index, x, axis, out.slot)


def _split(it: Interpreter, out: Value, index: Index, x: Value, sizes: int | Sequence[int], axis: int = 0) -> Term:
    return _slice(it, out, index, x, axis, sum(sizes[: out.slot]) if isinstance(sizes, Sequence) else sizes * out.slot)


def _cat(it: Interpreter, out: Value, index: Index, parts: Sequence[Value], axis: int = 0) -> Term:
    first, *rest = [part for part in parts if ZERO not in it.shape(part)]
    if not rest:
        return it.at(first, index)
    length = it.shape(first)[axis]
    if it.extents.get(index[axis]) is length:
        return it.at(first, index)
    later = _cat(it, out, with_axis(index, axis, t.sub(index[axis], length)), rest, axis)
    return t.ite(t.lt(index[axis], length), it.at(first, index), later)


def _stack(it: Interpreter, out: Value, index: Index, parts: Sequence[Value], axis: int = 0) -> Term:
    axis %= len(index)
    *earlier, result = [it.at(part, index[:axis] + index[axis + 1 :]) for part in parts]
    for position, element in reversed(list(enumerate(earlier))):
        result = t.ite(t.eq(index[axis], position), element, result)
    return result


def _pad(it: Interpreter, out: Value, index: Index, x: Value, widths: Sequence[int], filler: float = 0) -> Term:
    tests = []
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        position = t.sub(index[-axis], number(before))
        index = with_axis(index, -axis, position)
        tests += [t.le(0, position)] * (before > 0) + [t.lt(position, it.shape(x)[-axis])] * (after > 0)
    return t.ite(t.and_(*tests), it.at(x, index), number(filler))


def _repeat(it: Interpreter, out: Value, index: Index, x: Value, counts: Sequence[int]) -> Term:
    axes = zip(index[::-1], it.shape(x)[::-1], counts[::-1], strict=False)
    return it.at(x, [position if count == 1 else t.mod(position, size) for position, size, count in axes][::-1])


def _flip(it: Interpreter, out: Value, index: Index, x: Value, axes: Sequence[int]) -> Term:
    for axis in axes if index else ():
        index = with_axis(index, axis, t.sub(t.sub(it.shape(x)[axis], 1), index[axis]))
    return it.at(x, index)


def _diagonal(it: Interpreter, out: Value, index: Index, x: Value, offset: int = 0, a: int = 0, b: int = 1) -> Term:
    rank, rest = len(x.shape), list(index[:-1])
    along = {a % rank: t.add(index[-1], max(-offset, 0)), b % rank: t.add(index[-1], max(offset, 0))}
    return it.at(x, [along[axis] if axis in along else rest.pop(0) for axis in range(rank)])


def _unfold(it: Interpreter, out: Value, index: Index, x: Value, axis: int, size: int, step: int) -> Term:
    return it.at(x, with_axis(index[:-1], axis, t.add(t.mul(step, index[:-1][axis]), index[-1])))


def _copy(it: Interpreter, out: Value, index: Index, x: Value, source: Value, *_: Any) -> Term:
    return it.broadcast(source, index)


def _slice_scatter(
    it: Interpreter,
    out: Value,
    index: Index,
    x: Value,
    part: Value,
    axis: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Term:
    offset = t.sub(index[axis], it.start(x, axis, start, end))
    position = t.floordiv(offset, step)
    is_written = t.and_(t.below(position, it.shape(part)[axis]), t.eq(t.mod(offset, step), 0))
    if is_written is t.TRUE or it.shape(part)[axis] is it.shape(x)[axis]:
        return it.at(part, with_axis(index, axis, position))
    return t.ite(is_written, it.at(part, with_axis(index, axis, position)), it.at(x, index))


def _select_scatter(it: Interpreter, out: Value, index: Index, x: Value, part: Value, axis: int, position: int) -> Term:
    axis %= len(index)
    chosen = t.add(it.shape(x)[axis] if position < 0 else 0, number(position))
    return t.ite(t.eq(index[axis], chosen), it.at(part, index[:axis] + index[axis + 1 :]), it.at(x, index))


def _index(it: Interpreter, out: Value, index: Index, x: Value, positions: Sequence[Value | None]) -> Term:
    """The axes of the tensors of positions take the place of those that they index if these adjoin, else come first."""
    given = {axis: position for axis, position in enumerate(positions) if position is not None}
    rank = len(index) - len(x.shape) + len(given)
    first = min(given) if max(given) - min(given) < len(given) else 0
    chosen = {axis: it.broadcast(position, index[first : first + rank]) for axis, position in given.items()}
    for axis, i in chosen.items():
        length = it.shape(x)[axis]
        if i.sort is not Sort.INT or (i.lo < 0 and not -length.lo <= i.lo <= i.hi < length.lo):
            raise Untraceable("it uses a form of index that specs cannot express yet")
        chosen[axis] = t.mod(i, length) if i.lo < 0 else i
    rest = [*index[:first], *index[first + rank :]]
    return it.at(x, [it.position(chosen[a], n) if a in chosen else rest.pop(0) for a, n in enumerate(it.shape(x))])


def _gather(it: Interpreter, out: Value, index: Index, x: Value, axis: int, positions: Value, **_: Any) -> Term:
    chosen = it.broadcast(positions, index if out.kind == "gather" else (index[axis],))
    return it.at(x, with_axis(index, axis, it.position(chosen, it.shape(x)[axis])))


def _embedding(it: Interpreter, out: Value, index: Index, table: Value, ids: Value, *_: Any) -> Term:
    return it.at(table, (it.position(it.at(ids, index[:-1]), it.shape(table)[0]), index[-1]))


RULES: Rules = {
    **dict.fromkeys(COPIES | {"expand"}, _broadcast),
    **dict.fromkeys(RESHAPES, _reshape),
    "permute": _permute,
    "transpose": _transpose,
    "t": _transpose,
    "slice": _slice,
    "select": _select,
    "unbind": _unbind,
    "split": _split,
    "split_with_sizes": _split,
    "cat": _cat,
    "stack": _stack,
    "constant_pad_nd": _pad,
    "repeat": _repeat,
    "flip": _flip,
    "diagonal": _diagonal,
    "unfold": _unfold,
    "copy": _copy,
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
    "index": _index,
    "gather": _gather,
    "index_select": _gather,
    "embedding": _embedding,
}
