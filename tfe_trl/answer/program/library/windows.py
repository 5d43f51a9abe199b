"""Convolutions and pools."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tfe_trl.answer.binding import arithmetic
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.tensors import Tensor
from tfe_trl.answer.program.library.call import Call, Functions
from tfe_trl.terms import build as t
from tfe_trl.terms.formulas.operands import Index, Operand
from tfe_trl.terms.formulas.windows import Convolution, Window, adaptive_spans, average_pool, max_pool, sliding_spans
from tfe_trl.terms.term import Term

Pool = Callable[..., Term]  # `max_pool` or `average_pool`

_at_most = partial(arithmetic.compare, ast.LtE())


def _each(rank: int, setting: Any, least: int) -> list[int]:
    numbers = list(setting) if isinstance(setting, tuple) else [setting]
    if len(numbers) not in (1, rank) or not all(type(n) is int and least <= n < 2**31 for n in numbers):
        raise Unreadable("a window's size, stride, padding and dilation must be whole numbers, the same at every shape")
    return numbers * (rank // len(numbers))


def _windows(rank: int, taps: Any, stride: Any, padding: Any, dilation: Any) -> list[Window]:
    settings = _each(rank, stride, 1), _each(rank, padding, 0), _each(rank, dilation, 1)
    return list(map(Window, map(t.integer, _each(rank, taps, 1)), *settings))


def _room(window: Window, length: Term) -> Term:
    """How far the window can move within the padded axis."""
    return t.sub(t.add(length, 2 * window.padding - 1), t.mul(window.dilation, t.sub(window.taps, 1)))


def _slid(window: Window, length: Term, rounds_up: bool = False) -> Term:
    """The length of the result. A last window that sticks out must still start in the tensor."""
    if rounds_up:
        moves = t.cdiv(_room(window, length), window.stride)
        return t.minimum(t.add(moves, 1), t.cdiv(t.add(length, window.padding), window.stride))
    return t.add(t.floordiv(_room(window, length), window.stride), 1)


def _spread(window: Window, length: Term, more: int) -> Term:
    """The length of a transposed convolution's result."""
    reach = t.add(t.mul(t.sub(length, 1), window.stride), t.mul(window.dilation, t.sub(window.taps, 1)))
    return t.add(reach, more + 1 - 2 * window.padding)


def _convolution(
    rank: int, call: Call, /, input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0,
    dilation: Any = 1, groups: Any = 1,
) -> Tensor:  # fmt: skip
    return _convolved(rank, call, (input, weight, bias), (stride, padding, dilation), groups, None)


def _transposed(
    rank: int, call: Call, /, input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0,
    output_padding: Any = 0, groups: Any = 1, dilation: Any = 1,
) -> Tensor:  # fmt: skip
    more = _each(rank, output_padding, 0)
    return _convolved(rank, call, (input, weight, bias), (stride, padding, dilation), groups, more)


def _convolved(
    rank: int, call: Call, tensors: Sequence[Any], settings: Sequence[Any], groups: Any, more: list[int] | None
) -> Tensor:
    """It is transposed if its output has `more` places."""
    input, weight, bias = tensors
    x, w = call.operand(input, [2 + rank]), call.operand(weight, [2 + rank])
    (batch, channels, *_), (first, second, *taps) = input.shape, weight.shape
    if not all(type(n) is int and n > 0 for n in (groups, channels, first, second, *taps)):
        raise Unreadable("a convolution's channels, taps and groups must be the same at every shape")
    windows = _windows(rank, tuple(taps), *settings)
    read, written = (first, second * groups) if more else (second * groups, first)
    call.require(first % groups == 0 and read == channels)
    call.require(
        all(n < max(t.lift(each.stride).lo, each.dilation) for n, each in zip(more or (), windows, strict=False))
    )
    lengths = map(_spread, windows, x.shape[2:], more) if more else map(_slid, windows, x.shape[2:])
    b = call.optional(bias, [written])

    def value(index: Index) -> Term:
        total = Convolution(windows, groups, bool(more)).at(call.over, x, w, index, {})
        return total if b is None else t.add(total, b.at(index[1:2]))

    return call.result([batch, written, *lengths], value)


def _sliding(call: Call, pool: Pool, x: Operand, windows: Sequence[Window], rounds_up: bool) -> Tensor:
    pairs = list(zip(windows, x.shape[-len(windows) :], strict=True))
    call.require_known(all(2 * each.padding <= each.taps.lo and _at_most(0, _room(each, n)) for each, n in pairs))
    shape = [*x.shape[: -len(windows)], *(_slid(each, length, rounds_up) for each, length in pairs)]
    return call.result(shape, lambda index: pool(call.over, x, index, sliding_spans(x, index, windows, rounds_up)))


def _max_pool(
    rank: int, call: Call, input: Any, /, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
    ceil_mode: Any = False, return_indices: Any = False,
) -> Tensor:  # fmt: skip
    call.require_known(return_indices is False)
    windows = _windows(rank, kernel_size, kernel_size if stride is None else stride, padding, dilation)
    return _sliding(call, max_pool, call.operand(input, [rank + 1, rank + 2]), windows, call.flag(ceil_mode))


def _average_pool(
    rank: int, call: Call, input: Any, /, kernel_size: Any, stride: Any = None, padding: Any = 0,
    ceil_mode: Any = False, count_include_pad: Any = True, divisor_override: Any = ...,
) -> Tensor:  # fmt: skip
    divisor = None if divisor_override is ... else divisor_override
    call.require_known(rank > 1 or divisor_override is ...)
    call.require_known(divisor is None or (type(divisor) is int and 0 < divisor < 2**31))
    x = call.operand(input, [rank + 1, rank + 2])
    windows = _windows(rank, kernel_size, kernel_size if stride is None else stride, padding, 1)
    # In three dimensions, torch wants the window to fit without the padding.
    call.require_known(rank < 3 or all(map(_at_most, (each.taps for each in windows), x.shape[-rank:])))
    pool = partial(average_pool, counts_padding=call.flag(count_include_pad), divisor=divisor)
    return _sliding(call, pool, x, windows, call.flag(ceil_mode))


def _adaptive(pool: Pool, rank: int, call: Call, input: Any, /, output_size: Any) -> Tensor:
    x = call.operand(input, [rank + 1, rank + 2])
    call.require_known(not isinstance(output_size, tuple) or len(output_size) == rank)
    sizes = tuple(map(t.integer, _each(rank, output_size, 1)))
    shape = [*x.shape[:-rank], *sizes]
    return call.result(shape, lambda index: pool(call.over, x, index, adaptive_spans(x, index, sizes)))


def _adaptive_max(rank: int, call: Call, input: Any, /, output_size: Any, return_indices: Any = False) -> Tensor:
    call.require_known(return_indices is False)
    return _adaptive(max_pool, rank, call, input, output_size)


_OF_ANY_RANK: Functions = {
    "conv": _convolution,
    "conv_transpose": _transposed,
    "max_pool": _max_pool,
    "avg_pool": _average_pool,
    "adaptive_max_pool": _adaptive_max,
    "adaptive_avg_pool": partial(_adaptive, average_pool),
}
FUNCTIONS: Functions = {f"F.{name}{rank}d": partial(f, rank) for name, f in _OF_ANY_RANK.items() for rank in (1, 2, 3)}
