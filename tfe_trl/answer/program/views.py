"""Views of a tensor, with the very strides that torch gives them, even on axes of size 1."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from tfe_trl.answer.binding import arithmetic
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.tensors import Size, Tensor, is_inferred, positive_sizes, product, spread
from tfe_trl.answer.known_values import List
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term

_plus, _minus = partial(arithmetic.binary, ast.Add()), partial(arithmetic.binary, ast.Sub())
_less, same = partial(arithmetic.compare, ast.Lt()), partial(arithmetic.compare, ast.Eq())
_LARGEST = 2**62
_Axis = tuple[Size, Size]  # a size and its stride
Window = tuple[tuple[Size, Size], ...]  # a block of a storage: where it starts on each axis, and its extent there


def _axes(x: Tensor) -> list[_Axis]:
    return list(zip(x.shape, x.strides, strict=True))


def _check_small(*numbers: Size) -> None:
    """Torch counts in 64 bits, and then raises or wraps."""
    if any(t.lift(number).hi >= _LARGEST for number in numbers):
        raise Unreadable("a view has a stride, a step or a number of elements that may overflow in torch")


def _with(x: Tensor, axes: Sequence[_Axis]) -> Tensor:
    _check_small(product([size for size, _ in axes]), *(stride for _, stride in axes))
    return replace(x, shape=tuple(size for size, _ in axes), strides=tuple(stride for _, stride in axes))


def _packed(x: Tensor) -> tuple[Size, ...]:
    return Tensor.of(x.storage, x.shape).strides


def check_elements(x: Tensor) -> None:
    """Torch has other rules for the views of a tensor that has none."""
    if x.shape == (0,):
        raise Unreadable("a tensor without elements can only be passed to a kernel")


def is_contiguous(x: Tensor) -> bool:
    pairs = zip(_axes(x), _packed(x), strict=True)
    return all(stride == packed or same(size, 1) or same(stride, packed) for (size, stride), packed in pairs)


def is_packed(x: Tensor) -> bool:
    """Contiguous even on its axes of size 1, by which torch may choose another layout for a result."""
    return all(map(same, x.strides, _packed(x)))


def is_plain(x: Tensor) -> bool:
    """Contiguous, and not to be taken for channels-last, which needs four axes or five."""
    return is_packed(x) if len(x.shape) > 3 else is_contiguous(x)


def is_expanded(x: Tensor) -> bool:
    """Whether it shows an element twice, so that torch will not write to it."""
    return any(same(stride, 0) and not same(size, 1) for size, stride in _axes(x))


def is_whole(x: Tensor) -> bool:
    """Whether it holds every element of its storage, in order."""
    return is_contiguous(x) and same(product(x.shape), product(x.storage.shape)) and same(x.offset, 0)


def as_window(x: Tensor, source: Tensor) -> tuple[Window, Tensor]:
    """The block of its storage that `x` views, and a `source` of the same shape with the axes of that block."""
    left, rest = [pair for pair in zip(_axes(x), source.strides, strict=True) if pair[0][0] != 1], x.offset
    window, axes = [], []
    for extent, stride in _axes(Tensor.of(x.storage)):
        own = next((pair for pair in left if pair[0][1] == stride and extent != 1), ((1, 0), 0))
        left = [pair for pair in left if pair is not own]
        start = 0 if rest == 0 or _less(rest, stride) else arithmetic.binary(ast.FloorDiv(), rest, stride)
        rest, size = _minus(rest, product([start, stride])), own[0][0]
        if _less(extent, _plus(start, size)):
            break
        window.append((start, size))
        axes.append((size, own[1]))
    if left or rest != 0 or len(window) < len(x.storage.shape):
        raise Unreadable("torch writes a view that is no block of the tensor as it was made")
    return tuple(window), _with(source, axes)


def dense_order(x: Tensor) -> list[int] | None:
    """Its axes, outermost first, if it is a permutation of a contiguous tensor and not one itself."""
    if is_contiguous(x):
        return None
    order = sorted(range(len(x.shape)), key=lambda axis: sum(_less(x.strides[axis], other) for other in x.strides))
    return order if is_contiguous(x.permuted(order)) else None


def strides_like(x: Tensor) -> tuple[Size, ...]:
    """Of a new tensor that preserves the memory format of `x`."""
    if is_contiguous(x):
        return x.strides
    if all(_less(b, a) for a, b in pairwise((*x.strides, 0))):
        return _packed(x)
    raise Unreadable("a tensor is made like one that is expanded, or transposed with gaps; give its shape instead")


def reshaped(x: Tensor, *sizes: Any) -> Tensor | None:
    """None if it takes a copy. Each run of axes that is contiguous may be cut up anew."""
    if not sizes:
        raise Unreadable("a view needs its shape")
    shape = x.inferred(spread(sizes))
    if x.strides == _packed(x):
        return replace(Tensor.of(x.storage, shape), offset=x.offset)
    left, axes, run = list(shape), list[_Axis](), list[_Axis]()
    for axis in reversed(range(len(x.shape))):
        run.append(_axes(x)[axis])
        whole, step = product([size for size, _ in run]), run[0][1]
        if axis == 0 or not (same(x.strides[axis - 1], product([whole, step])) or same(x.shape[axis - 1], 1)):
            taken: Size = 1
            while left and (same(left[-1], 1) or (taken != whole and _less(taken, whole))):
                axes.insert(0, (left[-1], product([taken, step])))
                taken = product([taken, left.pop()])
            if not same(taken, whole):
                return None
            run = []
    return None if left else _with(x, axes)


def flattened_shape(x: Tensor, start_dim: Any = 0, end_dim: Any = -1) -> tuple[Size, ...]:
    if (first := x.axis_at(start_dim)) > (last := x.axis_at(end_dim)):
        raise Unreadable("`flatten` ends before it starts")
    return (*x.shape[:first], product(x.shape[first : last + 1]), *x.shape[last + 1 :])


def unsqueeze(x: Tensor, dim: Any) -> Tensor:
    axes, at = _axes(x), replace(x, shape=(*x.shape, 1)).axis_at(dim)
    axes.insert(at, (1, product(axes[at]) if at < len(axes) else 1))
    return _with(x, axes)


def squeeze(x: Tensor, dim: Any = ...) -> Tensor:
    chosen = range(len(x.shape)) if dim is ... else list(map(x.axis_at, spread((dim,))))
    if len(set(chosen)) < len(chosen):
        raise Unreadable("`squeeze` names an axis twice")
    return _with(x, [axis for at, axis in enumerate(_axes(x)) if at not in chosen or not same(axis[0], 1)])


def movedim(x: Tensor, source: Any, destination: Any) -> Tensor:
    axes = _axes(x)
    axes.insert(x.axis_at(destination), axes.pop(x.axis_at(source)))
    return _with(x, axes)


def expand(x: Tensor, *sizes: Any) -> Tensor:
    wanted, old, axes = spread(sizes), _axes(x), list[_Axis]()
    if len(wanted) < len(old) or not old:
        raise Unreadable("these are not the arguments of a tensor's `expand`")
    for target in reversed(wanted):
        keeps = is_inferred(target) and bool(old)
        size, stride = old.pop() if old else (1, product(axes[0]))
        (target,) = positive_sizes([size if keeps else target])
        if not same(size, target) and not same(size, 1):
            raise Unreadable("only an axis of size 1 can be expanded")
        axes.insert(0, (target, stride if same(size, target) else 0))
    return _with(x, axes)


def chunk(x: Tensor, chunks: Any, dim: Any = 0) -> tuple[Tensor, ...]:
    at = x.axis_at(dim)
    if type(chunks) is not int or not 1 <= chunks <= 16:
        raise Unreadable("a tensor can be cut into 1 to 16 chunks")
    width = arithmetic.call("triton.cdiv", [x.shape[at], chunks])
    starts = [start for start in (product([width, k]) for k in range(chunks)) if _less(start, x.shape[at])]
    return tuple(_sliced(x, at, slice(start, _plus(start, width))) for start in starts)


def narrow(x: Tensor, dim: Any, start: Any, length: Any) -> Tensor:
    at = x.axis_at(dim)
    first, (length,) = _position(start, x.shape[at]), positive_sizes([length])
    if _less(first, 0) or _less(x.shape[at], _plus(first, length)):
        raise Unreadable("`narrow` reaches outside its tensor")
    return _sliced(x, at, slice(first, _plus(first, length)))


def select(x: Tensor, dim: Any, index: Any) -> Tensor:
    at = x.axis_at(dim)
    _position(index, x.shape[at])
    return indexed(x, (*[slice(None)] * at, index))


def indexed(x: Tensor, index: Any) -> Tensor:
    """By integers, slices, None and `...`."""
    check_elements(x)
    items = list(index) if isinstance(index, tuple) and not isinstance(index, List) else [index]
    spare, at = len(x.shape) - sum(item is not None and item is not ... for item in items), 0
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise Unreadable("a tensor has fewer axes than its index")
    for item in items:
        if item is ...:
            at += spare
        elif item is None:
            x, at = unsqueeze(x, at), at + 1
        elif isinstance(item, slice):
            x, at = _sliced(x, at, item), at + 1
        else:
            axes, position = _axes(x), _position(item, x.shape[at])
            size, stride = axes.pop(at)
            if _less(position, 0) or not _less(position, size):
                raise Unreadable("an index lies outside its tensor")
            x = replace(_with(x, axes), offset=_plus(x.offset, product([position, stride])))
    return x


def _position(index: Any, size: Size) -> Size:
    if not (isinstance(index, Term) or type(index) is int):
        raise Unreadable("a tensor can be indexed only by integers, slices, None and `...`")
    return _plus(index, size) if _less(index, 0) else index  # type: ignore[no-any-return]


def _sliced(x: Tensor, at: int, part: slice) -> Tensor:
    def clamped(index: Any) -> Any:
        position = _position(index, size)
        return 0 if _less(position, 0) else size if _less(size, position) else position

    axes = _axes(x)
    (size, stride), (step,) = axes[at], positive_sizes([1 if part.step is None else part.step])
    _check_small(step)
    start, stop = 0 if part.start is None else clamped(part.start), size if part.stop is None else clamped(part.stop)
    (length,) = positive_sizes([arithmetic.call("triton.cdiv", [_minus(stop, start), step])])
    axes[at] = length, product([stride, step])
    return replace(_with(x, axes), offset=_plus(x.offset, product([start, stride])))
