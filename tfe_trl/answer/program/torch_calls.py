"""What `forward` may ask of torch: views and questions, which cost nothing, allocations, fills and copies."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tfe_trl.answer.binding.arithmetic import Quotient, constant, simplest
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.tensors import Storage, Tensor, positive_sizes, product, spread
from tfe_trl.answer.known_values import Foreign
from tfe_trl.answer.program import views
from tfe_trl.answer.program.library.catalogue import library_call
from tfe_trl.answer.program.steps import Copy, Fill, Stage, Trace, invalid, tensors_among
from tfe_trl.answer.program.values import Device, Limits, Native, NoEffect, OtherMethod, Shape, dtype_of, torch_dtype
from tfe_trl.spec.encoding import MAX_RANK
from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import DTYPES, byte_width
from tfe_trl.terms.term import Term

NO_GRAD, ON_DEVICE, ANNOTATION = map(NoEffect, ("torch.no_grad", "torch.cuda.device", "tfe_trl.implements"))
_CONTIGUOUS = Foreign("torch.contiguous_format")
_CHANNELS_LAST = {"torch.channels_last": 4, "torch.channels_last_3d": 5}  # with the rank of each
_CASTS = {"float": "f32", "half": "f16", "bfloat16": "bf16", "double": "f64", "int": "i32", "long": "i64", "bool": "i1"}
_FILLS = {"empty": None, "zeros": 0, "ones": 1}
_ALSO_FUNCTIONS = (
    "reshape flatten squeeze unsqueeze movedim moveaxis narrow select chunk transpose permute t numel clone".split()
)
_READS_VALUES = frozenset("item tolist numpy cpu".split())
# These compute nothing, so a program that uses one is only not understood.
_NOT_MODELLED = frozenset(
    """as_strided as_tensor atleast_1d atleast_2d atleast_3d broadcast_tensors broadcast_to byte char
    concatenate data_ptr diagonal empty_strided flip get_device hstack is_complex is_floating_point is_pinned
    is_tensor new new_tensor pin_memory ravel record_stream repeat repeat_interleave requires_grad_
    resize_ roll set_ short split squeeze_ stack storage swapaxes swapdims t_ tensor tile transpose_ type unbind
    unflatten unfold unsqueeze_ untyped_storage vstack""".split()
)


class Torch:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def computed(self, path: str, spelling: str, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """By the library's "torch.NAME", "F.NAME" or "Tensor.NAME"."""
        return library_call(path, spelling, arguments, named, self._trace, self)

    def function(self, path: str, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
        package, _, name = path.rpartition(".")
        if path == ANNOTATION.spelling and not named and [type(key) for key in arguments] == [str]:
            return ANNOTATION
        if known := self._functions().get(path.removeprefix("torch.")) if path.startswith("torch.") else None:
            return Native(path, known)(arguments, named)
        if package == "torch" and name in _ALSO_FUNCTIONS and arguments and isinstance(arguments[0], Tensor):
            if name in ("reshape", "permute") and not (len(arguments) == 2 and isinstance(arguments[1], tuple)):
                raise Unreadable(f"`{path}` is not known with these arguments")
            return self.member(arguments[0], name)(arguments[1:], named)
        is_operation = package in ("torch", "torch.nn.functional", "torch.linalg", "torch.special")
        if is_operation and name not in _NOT_MODELLED and any(tensors_among((*arguments, *named.values()))):
            return self.computed(path.replace("torch.nn.functional", "F"), f"`{path}`", arguments, named)
        raise Unreadable(f"`{path}` is not modelled")

    def member(self, x: Tensor, name: str) -> Any:
        views.check_elements(x)
        if name in ("ndim", "T", "t", "transpose", "permute", "numel"):
            return x.member(name)
        facts = {"dtype": torch_dtype(x.storage.dtype), "device": Device(True), "is_cuda": True, "data": x}
        facts["shape"] = Shape(x.shape)
        if name in facts:
            return facts[name]
        if method := self._methods(x).get(name):
            return OtherMethod(name, method)
        return OtherMethod(name, partial(self._other_method, x, name))

    def _other_method(self, x: Tensor, name: str, /, *arguments: Any, **named: Any) -> Any:
        if name in _READS_VALUES:
            raise invalid(f"`.{name}()` reads a tensor's values on the host.")
        if name in _NOT_MODELLED:
            raise Unreadable(f"a tensor's `{name}` is not modelled")
        return self.computed(f"Tensor.{name}", f"`.{name}()`", [x, *arguments], named)

    def _functions(self) -> dict[str, Callable[..., Any]]:
        return {
            **{name: partial(self._new, value) for name, value in _FILLS.items()},
            "empty": self._empty,
            **{f"{name}_like": partial(self._like, value) for name, value in _FILLS.items()},
            "full": lambda size, fill_value, **options: self._new(
                _number(fill_value), _shape(size), **_typed(fill_value, options)
            ),
            "full_like": lambda x, /, fill_value, **options: Native("torch.full_like", self._like)(
                [_number(fill_value), x], options
            ),
            **dict.fromkeys(("cat", "concat"), self._cat),
            "nn.functional.pad": self._pad,
            "nn.functional.dropout": self._dropout,
            "device": lambda device, /: _gpu(device),
            "no_grad": lambda: NO_GRAD,
            "cuda.device": lambda device, /: _gpu(device) and ON_DEVICE,
            "cuda.is_available": lambda: True,
            "cuda.synchronize": lambda: None,
            "finfo": partial(_limits, True),
            "iinfo": partial(_limits, False),
        }

    def _methods(self, x: Tensor) -> dict[str, Callable[..., Any]]:
        def new(value: Any, /, *sizes: Any, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
            dtype = torch_dtype(x.storage.dtype) if dtype is None else dtype
            return self._new(value, *sizes, dtype=dtype, device=Device(True) if device is None else device, **options)

        def cast(dtype: str, /) -> Tensor:
            return self._to(x, torch_dtype(dtype))

        def view(*sizes: Any) -> Tensor:
            if (found := views.reshaped(x, *sizes)) is None:
                raise invalid("The host code would fail: a tensor with these strides has no such `view`.")
            return found

        def reshape(*sizes: Any) -> Tensor:
            return views.reshaped(x, *sizes) or Tensor.of(self.copy(x).storage, x.inferred(spread(sizes)))

        def flatten(start_dim: Any = 0, end_dim: Any = -1) -> Tensor:
            shape = views.flattened_shape(x, start_dim, end_dim)
            return x if len(shape) == len(x.shape) else reshape(shape)

        return {
            "size": lambda dim=None: Shape(x.shape) if dim is None else x.shape[x.axis_at(dim)],
            "stride": lambda dim=None: x.strides if dim is None else x.strides[x.axis_at(dim)],
            **dict.fromkeys(("dim", "ndimension"), lambda: len(x.shape)),
            "nelement": lambda: product(x.shape),
            "element_size": lambda: byte_width(x.storage.dtype),
            "storage_offset": lambda: x.offset,
            "is_contiguous": lambda: views.is_contiguous(x),
            "is_floating_point": lambda: DTYPES[x.storage.dtype].is_float,
            **{f.__name__: partial(f, x) for f in (views.squeeze, views.unsqueeze, views.movedim, views.expand)},
            "moveaxis": partial(views.movedim, x),
            "narrow": partial(views.narrow, x),
            "select": partial(views.select, x),
            "chunk": partial(views.chunk, x),
            "view": view,
            "reshape": reshape,
            "flatten": flatten,
            "view_as": lambda other: view(_tensor(other).shape),
            "reshape_as": lambda other: reshape(_tensor(other).shape),
            "expand_as": lambda other: views.expand(x, _tensor(other).shape),
            **dict.fromkeys(("detach", "cuda"), lambda: x),
            "contiguous": partial(self._contiguous, x),
            "clone": lambda: self._cloned(x),
            "to": partial(self._to, x),
            "type_as": lambda other: self._to(x, _tensor(other)),
            **{name: partial(cast, dtype) for name, dtype in _CASTS.items()},
            **{f"new_{name}": partial(new, value) for name, value in _FILLS.items()},
            "new_full": lambda size, fill_value, **options: new(_number(fill_value), _shape(size), **options),
            "copy_": lambda src, /: self.assign(x, _tensor(src)),
            "zero_": lambda: self._filled(x, 0),
            "fill_": lambda value: self._filled(x, _number(value)),
        }

    def _new(self, value: Any, /, *sizes: Any, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
        sizes = (_shape(options.pop("size")),) if "size" in options and not sizes else sizes
        if options.pop("requires_grad", False) is not False or options or not sizes:
            raise Unreadable("a new tensor takes a shape, `dtype` and `device`")
        if self._trace.stage is not Stage.FORWARD:
            raise Unreadable("only a constructor or `forward` may make a tensor")
        _gpu(device)
        if (
            spread(sizes) == (0,) and type(spread(sizes)[0]) is int and value is None
        ):  # a placeholder, which no kernel may touch
            return Tensor.of(Storage(None, (0,), "f32" if dtype is None else _dtype(dtype)))
        if len(shape := positive_sizes(spread(sizes))) > MAX_RANK:
            raise Unreadable(f"a tensor has more than {MAX_RANK} axes")
        made = Tensor.of(Storage(None, shape or (1,), "f32" if dtype is None else _dtype(dtype)), shape)
        self._trace.made.append(made.storage)
        return made if value is None else self._filled(made, value)

    def _empty(self, /, *sizes: Any, memory_format: Any = None, **options: Any) -> Tensor:
        if memory_format not in (None, _CONTIGUOUS):
            raise Unreadable("only the contiguous `memory_format` is modelled")
        return self._new(None, *sizes, **options)

    def _like(
        self, value: Any, x: Any, /, *, dtype: Any = None, device: Any = None, memory_format: Any = None
    ) -> Tensor:
        own = torch_dtype(_tensor(x).storage.dtype)
        dtype = own if dtype is None else dtype
        if memory_format not in (None, _CONTIGUOUS):
            raise Unreadable("only the contiguous `memory_format` is modelled")

        def new(like: Tensor) -> Tensor:
            return self._new(value, like.shape, dtype=dtype, device=Device(True) if device is None else device)

        return new(x) if memory_format else _laid_out_like(x, new)

    def _contiguous(self, x: Tensor, *, memory_format: Any = _CONTIGUOUS) -> Tensor:
        order = tuple(range(len(x.shape)))
        if isinstance(memory_format, Foreign) and _CHANNELS_LAST.get(memory_format.path) == len(order):
            order = (0, *order[2:], 1)
        elif memory_format != _CONTIGUOUS:
            raise Unreadable("this `memory_format` is not modelled for a tensor of this rank")
        if views.is_contiguous(in_order := x.permuted(order)):
            return x
        return self.copy(in_order).permuted([order.index(axis) for axis in range(len(order))])

    def _cloned(self, x: Tensor, dtype: str | None = None) -> Tensor:
        return _laid_out_like(x, lambda source: self.copy(source, dtype))

    def _filled(self, x: Tensor, value: Any) -> Tensor:
        if x.storage.name:
            raise invalid(f"It fills {x.storage.name}, but inputs are read-only.")
        window = None if views.is_whole(x) else views.as_window(x, x)[0]
        self._trace.add(Fill(x, _as_stored(constant(value), x.storage.dtype), self._trace.place, window))
        return x

    def assign(self, x: Tensor, value: Any) -> Tensor:
        """`x[...] = value`."""
        if not isinstance(value, Tensor):
            return self._filled(x, _number(value))
        if x.storage.name or value.storage is x.storage:
            raise Unreadable("torch copies to an input, or within one tensor")
        window, source = views.as_window(
            x,
            views.expand(value, x.shape) if value.shape else replace(value, shape=x.shape, strides=(0,) * len(x.shape)),
        )
        self._trace.add(Copy(source, x, self._trace.place, window))
        return x

    def _cat(self, tensors: Any, dim: Any = 0) -> Tensor:
        parts = list(map(_tensor, tensors)) if isinstance(tensors, tuple) else []
        if len({(x.storage.dtype, len(x.shape)) for x in parts}) != 1 or not all(map(views.is_plain, parts)):
            raise Unreadable("`cat` is modelled for contiguous tensors of one dtype and rank")
        at, ends = parts[0].axis_at(dim), [t.integer(0)]
        for x in parts:
            ends.append(t.add(ends[-1], x.shape[at]))
        shape = (*parts[0].shape[:at], simplest(ends[-1]), *parts[0].shape[at + 1 :])
        made = Tensor.of(Storage(None, shape, parts[0].storage.dtype))
        for x, start in zip(parts, ends, strict=False):
            part = views.narrow(made, at, simplest(start), x.shape[at])
            if not all(map(views.same, part.shape, x.shape)):
                raise invalid("The host code would fail: the tensors of a `cat` do not fit together.")
            self.assign(part, x)
        return made

    def _pad(self, input: Any, pad: Any, mode: Any = "constant", value: Any = None) -> Tensor:
        x, amounts = _tensor(input), list(pad) if isinstance(pad, tuple) else [-1]
        are_amounts = all(type(n) is int and n >= 0 for n in amounts) and len(amounts) in range(
            0, 2 * len(x.shape) + 1, 2
        )
        if mode != "constant" or not are_amounts or not x.shape or not views.is_plain(x):
            raise Unreadable("`pad` is modelled for a contiguous tensor, a constant, and amounts that are not negative")
        if not any(amounts) and not views.is_packed(x):  # torch then clones it, with its strides on axes of size 1
            raise Unreadable("the strides of a `pad` that adds nothing are not known")
        amounts += [0] * (2 * len(x.shape) - len(amounts))
        before, after = amounts[-2::-2], amounts[::-2]
        shape = tuple(simplest(t.add(size, a + b)) for size, a, b in zip(x.shape, before, after, strict=True))
        made = inner = self._filled(
            Tensor.of(Storage(None, shape, x.storage.dtype)), _number(0 if value is None else value)
        )
        for axis, size in enumerate(x.shape):
            inner = views.narrow(inner, axis, before[axis], size)
        self.assign(inner, x)
        return made

    def _dropout(self, input: Any, p: Any = 0.5, training: Any = True, inplace: Any = False) -> Tensor:
        if type(p) not in (int, float) or not 0 <= p <= 1 or not all(isinstance(x, bool) for x in (training, inplace)):
            raise Unreadable("`dropout` is not known with these arguments")
        if training and p:
            raise self._trace.computing("an active dropout")
        return _tensor(input)

    def _to(self, x: Tensor, /, *targets: Any, dtype: Any = ..., device: Any = ...) -> Tensor:
        dtypes = [] if dtype is ... else [_dtype(dtype)]
        if device is not ...:
            _gpu(device)
        forms = ["tensor" if isinstance(each, Tensor) else "dtype" if dtype_of(each) else "device" for each in targets]
        forms += ["device"] * (device is not ...) + ["dtype"] * (dtype is not ...)
        if len(forms) > 1 and (forms != ["device", "dtype"] or (targets and device is not ...)):
            raise Unreadable("`to` is not known with these arguments")
        for target in targets:
            if isinstance(target, Tensor) or dtype_of(target):
                dtypes.append(target.storage.dtype if isinstance(target, Tensor) else _dtype(target))
            else:
                _gpu(target)
        return x if dtypes in ([], [x.storage.dtype]) else self._cloned(x, dtypes[0])

    def copy(self, x: Tensor, dtype: str | None = None) -> Tensor:
        made = Tensor.of(Storage(None, x.shape or (1,), dtype or x.storage.dtype), x.shape)
        self._trace.add(Copy(x, made, self._trace.place))
        return made


def _laid_out_like(x: Tensor, make: Callable[[Tensor], Tensor]) -> Tensor:
    """`make` gives a contiguous tensor in the shape of its argument. Torch keeps the strides of one without gaps."""
    if order := views.dense_order(x):
        return replace(make(x.permuted(order)), shape=x.shape, strides=x.strides)
    return replace(make(x), strides=views.strides_like(x))


def _limits(of_floats: bool, dtype: Any, /) -> Limits:
    row = DTYPES[_dtype(dtype)]
    if row.is_float != of_floats or row.name == "i1":
        raise invalid(f"The host code would fail: {row.torch} has no `{'f' if of_floats else 'i'}info`.")
    if not of_floats:
        return Limits({"bits": row.bits, "max": row.largest, "min": -row.largest - 1})
    least = dict.fromkeys(("tiny", "smallest_normal"), row.least_normal)
    return Limits(
        {"bits": row.bits, "max": row.largest, "min": -row.largest, "eps": 2.0 ** (1 - row.significand_bits), **least}
    )


def _gpu(device: Any) -> Device:
    if not isinstance(device, Device) and device != "cuda":
        raise Unreadable('a tensor must be on the device of an input, or on "cuda"')
    return device if isinstance(device, Device) else Device(False)


def _dtype(value: Any) -> str:
    if (dtype := dtype_of(value)) is None:
        raise Unreadable("this is none of the dtypes of torch that are modelled")
    return dtype


def _typed(value: Any, options: dict[str, Any]) -> dict[str, Any]:
    if options.get("dtype") is None and not isinstance(value, float):  # torch would go by the type of the value
        raise Unreadable("`torch.full` needs its `dtype`, or a float")
    return options


def _shape(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        raise Unreadable("a shape is expected")
    return value


def _tensor(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise Unreadable("a tensor is expected")
    return value


def _as_stored(number: float, dtype: str) -> float:
    """Torch rounds it to fp32 first, and refuses one that does not fit."""
    row = DTYPES[dtype]
    if row.is_float and isinstance(number, float) and math.isinf(number):
        return number
    if (
        dtype == "f64"
        or (isinstance(number, int) and abs(number) > 2**53)
        or not abs(number) <= min(row.largest, DTYPES["f32"].largest if row.is_float else 2**53)
    ):
        raise Unreadable(f"a tensor of {row.torch} cannot be filled with {number}")
    if not row.is_float:
        return float(bool(number) if dtype == "i1" else int(number))
    for each in (DTYPES["f32"], row):
        spacing = 2.0 ** (math.frexp(max(abs(number), each.least_normal))[1] - each.significand_bits)
        number = round(number / spacing) * spacing
    return number


def _number(value: Any) -> Any:
    if not isinstance(value, Term | Quotient | int | float):
        raise Unreadable("a tensor can be filled only with a number")
    return value
