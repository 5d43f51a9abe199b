"""The calls of torch that a task may allow, each as a formula over its operands, spelled as in a spec."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any

from tfe_trl.answer.binding import arithmetic
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.tensors import Size, Storage, Tensor, positive_sizes, product, spread
from tfe_trl.answer.program import views
from tfe_trl.answer.program.steps import LibraryCall, Trace, invalid
from tfe_trl.spec.problem import EVERY_CALL
from tfe_trl.terms import build as t
from tfe_trl.terms.convolution import Window, tap_source
from tfe_trl.terms.dtypes import OUTPUT_DTYPES
from tfe_trl.terms.term import Term, TermOp

Index = Sequence[Term]
Element = Callable[[Index], Term]

OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
_ARITHMETIC = {"add": t.add, "sub": t.sub, "mul": t.mul, "div": t.div}
_PRODUCTS = ("linear", "matmul", "mm", "bmm")
_CONVOLUTIONS = tuple(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))
# Besides its own, the names in aten by which a task may allow a call.
_ALSO_ALLOWED_BY = {
    **dict.fromkeys(_CONVOLUTIONS, ("convolution",)),
    **{"linear": ("addmm", "mm", "matmul"), "matmul": ("mm", "bmm"), "mm": ("matmul",), "bmm": ("matmul",)},
}
MODELLED = (*_PRODUCTS, *_CONVOLUTIONS, "sum", "mean", *_ARITHMETIC)


def home_of(name: str) -> str:
    """The package of one of `MODELLED`. Those of `torch` are methods too."""
    return "torch.nn.functional" if name == "linear" or name in _CONVOLUTIONS else "torch"


class Library:
    def __init__(self, trace: Trace, copy: Callable[[Tensor], Tensor]) -> None:
        self._trace, self._copy = trace, copy

    def function(self, name: str, spelling: str) -> Callable[..., Tensor]:
        """One of `MODELLED`, with torch's own parameters."""
        if {EVERY_CALL, name, *_ALSO_ALLOWED_BY.get(name, ())}.isdisjoint(self._trace.library):
            raise self._trace.computing(spelling, is_known=True)
        call = _Call(name, self._trace, self._copy)
        if name in _CONVOLUTIONS:
            return partial(call.transposed if "transpose" in name else call.convolution, int(name[-2]))
        functions: dict[str, Callable[..., Tensor]] = {"linear": call.linear, "sum": call.total, "mean": call.total}
        return functions.get(name) or (call.matmul if name in _PRODUCTS else call.arithmetic)


class _Call:
    def __init__(self, name: str, trace: Trace, copy: Callable[[Tensor], Tensor]) -> None:
        self._name, self._trace, self._copy = name, trace, copy
        self._operands: list[Tensor] = []

    def _operand(self, x: Any, ranks: Sequence[int] = range(9)) -> tuple[tuple[Size, ...], Element]:
        """Its shape, and its element at the last axes of an index. A view is read from a copy."""
        if not isinstance(x, Tensor) or len(x.shape) not in ranks or x.storage.dtype not in OUTPUT_DTYPES:
            raise Unreadable(f"`{self._name}` is not modelled for these operands")
        if any(other.storage.dtype != x.storage.dtype for other in self._operands):
            raise Unreadable(f"the operands of `{self._name}` differ in dtype")
        if not views.is_packed(x) and self._name not in _PRODUCTS:  # its result would take after its strides
            raise Unreadable(f"`{self._name}` is modelled only for contiguous operands")
        name, is_as_stored = str(len(self._operands)), (x.shape or (1,)) == x.storage.shape and views.is_whole(x)
        self._operands.append(x if is_as_stored else self._copy(x))

        def element(index: Index) -> Term:
            own = zip(index[len(index) - len(x.shape) :], x.shape, strict=True)
            return t.read(name, [0 if size == 1 else i for i, size in own] or [0])

        return x.shape, element

    def _result(self, shape: Sequence[Size], value: Element) -> Tensor:
        shape = positive_sizes(shape)
        made = Tensor.of(Storage(None, shape or (1,), self._operands[0].storage.dtype), shape)
        index = tuple(t.var(f"i{axis}") for axis in range(len(made.storage.shape)))
        formula = value(index[: len(shape)])
        self._trace.add(LibraryCall(self._name, tuple(self._operands), made, index, formula, self._trace.place))
        return made

    def _require(self, fits: bool) -> None:
        if not fits:
            raise invalid(f"The host code would fail: the operands of `{self._name}` do not fit together.")

    def _broadcast(self, a: Sequence[Size], b: Sequence[Size]) -> list[Size]:
        padded = ((1,) * (len(other) - len(own)) + tuple(own) for own, other in ((a, b), (b, a)))
        pairs = list(zip(*padded, strict=True))
        self._require(all(1 in (x, y) or views.same(x, y) for x, y in pairs))
        return [y if x == 1 else x for x, y in pairs]

    def _biased(self, bias: Any, count: Size, axis: int, value: Element) -> Element:
        if bias is None:
            return value
        shape, element = self._operand(bias, [1])
        self._require(views.same(shape[0], count))
        return lambda index: t.add(value(index), element([index[axis]]))

    def arithmetic(self, input: Any, other: Any, /) -> Tensor:
        def side(x: Any) -> tuple[tuple[Size, ...], Element]:
            if (type(x) in (Term, int) and max(-t.lift(x).lo, t.lift(x).hi) < 2**63) or (
                type(x) is float and math.isfinite(x)
            ):
                return (), lambda _: t.to_real(x if isinstance(x, Term) else Fraction(repr(x)))
            return self._operand(x)

        (left, a), (right, b) = side(input), side(other)
        if not self._operands:
            raise Unreadable(f"`{self._name}` is not modelled for these operands")
        return self._result(self._broadcast(left, right), lambda index: _ARITHMETIC[self._name](a(index), b(index)))

    def total(self, input: Any, dim: Any = ..., keepdim: Any = ...) -> Tensor:
        if dim is ... and keepdim is not ...:
            raise Unreadable(f"`{self._name}` takes `keepdim` only with `dim`")
        dim, keepdim = None if dim is ... else dim, False if keepdim is ... else keepdim
        shape, x = self._operand(input, range(1, 9))
        axes = list(range(len(shape))) if dim is None else sorted(map(input.axis_at, spread((dim,))))
        if len(set(axes)) != max(1, len(axes)) or not isinstance(keepdim, bool):
            raise Unreadable(f"`{self._name}` is not known with these arguments")
        kept, counts = [axis for axis in range(len(shape)) if keepdim or axis not in axes], [shape[a] for a in axes]

        def value(index: Index) -> Term:
            def term(ks: Index) -> Term:
                places = dict(zip(kept, index, strict=True)) | dict(zip(axes, ks, strict=True))
                return x([places[axis] for axis in range(len(shape))])

            return t.div(_sum(counts, term), product(counts)) if self._name == "mean" else _sum(counts, term)

        return self._result([1 if axis in axes else shape[axis] for axis in kept], value)

    def linear(self, input: Any, weight: Any, bias: Any = None) -> Tensor:
        ((*rows, depth), x), ((width, taken), w) = self._operand(input, range(1, 9)), self._operand(weight, [2])
        self._require(views.same(depth, taken))

        def value(index: Index) -> Term:
            return _sum([depth], lambda k: t.mul(x([*index[:-1], *k]), w([index[-1], *k])))

        return self._result([*rows, width], self._biased(bias, width, -1, value))

    def matmul(self, input: Any, other: Any, /) -> Tensor:
        ranks = {"mm": [2], "bmm": [3]}.get(self._name, list(range(2, 9)))
        ((*left, rows, depth), a), ((*right, taken, width), b) = (self._operand(x, ranks) for x in (input, other))
        self._require(views.same(depth, taken) and (self._name != "bmm" or views.same(left[0], right[0])))
        if right and not left and min(t.lift(rows).lo, t.lift(width).lo) == 1:  # torch may transpose its result
            raise Unreadable("the strides of a matrix times a batch are not known if the result has one row or column")

        def value(index: Index) -> Term:
            return _sum([depth], lambda k: t.mul(a([*index[:-1], *k]), b([*index[:-2], *k, index[-1]])))

        return self._result([*self._broadcast(left, right), rows, width], value)

    def convolution(
        self, rank: int, /, input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0,
        dilation: Any = 1, groups: Any = 1,
    ) -> Tensor:  # fmt: skip
        return self._convolved(input, weight, bias, _windows(rank, stride, padding, dilation), groups, None)

    def transposed(
        self, rank: int, /, input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0,
        output_padding: Any = 0, groups: Any = 1, dilation: Any = 1,
    ) -> Tensor:  # fmt: skip
        windows, more = _windows(rank, stride, padding, dilation), _each(rank, output_padding, 0)
        self._require(all(n < max(each.stride, each.dilation) for n, each in zip(more, windows, strict=True)))
        return self._convolved(input, weight, bias, windows, groups, more)

    def _convolved(
        self, input: Any, weight: Any, bias: Any, windows: list[Window], groups: Any, more: list[int] | None
    ) -> Tensor:
        """It is transposed if its output has `more` places."""
        (batch, channels, *lengths), x = self._operand(input, [2 + len(windows)])
        (first, second, *taps), w = self._operand(weight, [2 + len(windows)])
        if not all(type(n) is int and n > 0 for n in (groups, channels, first, second, *taps)):
            raise Unreadable("a convolution's channels, taps and groups must be the same at every shape")
        read, written = (first // groups, second) if more else (second, first // groups)
        self._require(first % groups == 0 and read * groups == channels)
        sizes = []
        for axis, (stride, padding, dilation) in enumerate(windows):
            length, spare = t.lift(lengths[axis]), t.sub(2 * padding, t.mul(dilation, t.sub(taps[axis], 1)))
            if more:
                sizes.append(t.add(t.sub(t.mul(t.sub(length, 1), stride), spare), more[axis] + 1))
            else:
                sizes.append(t.add(t.floordiv(t.add(t.sub(length, 1), spare), stride), 1))

        def value(index: Index) -> Term:
            n, channel, *places = index
            group = t.floordiv(channel, written) if groups > 1 else t.integer(0)
            within = t.mod(channel, written) if groups > 1 else channel

            def term(variables: Index) -> Term:
                (c, *ks), source = variables, partial(tap_source, is_transposed=bool(more))
                positions, tests = zip(*map(source, windows, places, ks, map(t.lift, lengths)), strict=True)
                own = t.add(t.mul(group, read), c)
                factor = w([own, within, *ks] if more else [channel, c, *ks])
                return t.ite(t.and_(*tests), t.mul(x([n, own, *positions]), factor), 0)

            return _sum([read, *taps], term)

        shape = [batch, written * groups, *map(arithmetic.simplest, sizes)]
        return self._result(shape, self._biased(bias, written * groups, 1, value))


def _sum(counts: Sequence[Size], term: Element) -> Term:
    variables = [t.integer(0) if count == 1 else t.var(f"k{depth}") for depth, count in enumerate(counts)]
    sums = [(variable, count) for variable, count in zip(variables, counts, strict=True) if count != 1]
    return reduce(lambda body, outer: t.binder(TermOp.SUM, outer[0], outer[1], body), reversed(sums), term(variables))


def _each(rank: int, setting: Any, least: int) -> list[int]:
    numbers = list(setting) if isinstance(setting, tuple) else [setting]
    if len(numbers) not in (1, rank) or not all(type(n) is int and n >= least for n in numbers):
        raise Unreadable("a convolution's stride, padding and dilation must be whole numbers")
    return numbers * (rank // len(numbers))


def _windows(rank: int, stride: Any, padding: Any, dilation: Any) -> list[Window]:
    return list(map(Window, _each(rank, stride, 1), _each(rank, padding, 0), _each(rank, dilation, 1)))
