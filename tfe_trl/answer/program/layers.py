"""What a constructor may ask of torch: layers and parameters, of which only shapes and settings are kept."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.tensors import Storage, Tensor, spread
from tfe_trl.answer.known_values import is_literal
from tfe_trl.answer.program.values import Device, Initial, Instance, Native, OtherMethod, Shape, dtype_of, torch_dtype
from tfe_trl.terms.dtypes import DTYPES

# A class or an instance that replaced one of these could change what a call does.
MODULE_MEMBERS = frozenset(
    """T_destination _apply _backward_hooks _backward_pre_hooks _buffers _call_impl _compiled_call_impl _forward_hooks
    _forward_hooks_always_called _forward_hooks_with_kwargs _forward_pre_hooks _forward_pre_hooks_with_kwargs
    _get_backward_hooks _get_backward_pre_hooks _get_name _is_full_backward_hook _load_from_state_dict
    _load_state_dict_post_hooks _load_state_dict_pre_hooks _maybe_warn_non_full_backward_hook _modules _named_members
    _non_persistent_buffers_set _parameters _register_load_state_dict_pre_hook _register_state_dict_hook
    _replicate_for_data_parallel _save_to_state_dict _slow_forward _state_dict_hooks _state_dict_pre_hooks _version
    _wrapped_call_impl add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches
    eval float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules mtia
    named_buffers named_children named_modules named_parameters parameters register_backward_hook register_buffer
    register_forward_hook register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
    register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state set_submodule share_memory
    state_dict to to_empty train training type xpu zero_grad""".split()
)
_REAL = ("f16", "bf16", "f32", "f64")
_SET_VALUES = frozenset("uniform_ normal_ zero_ fill_".split())
_POOLS: dict[str, Callable[..., bool]] = {
    "Max": lambda kernel_size, stride=None, padding=0, dilation=1, return_indices=False, ceil_mode=False: True,
    "Avg": lambda kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None: (
        True
    ),
    "AdaptiveMax": lambda output_size, return_indices=False: True,
    "AdaptiveAvg": lambda output_size: True,
}
# Each takes the arguments of its constructor, which become its attributes, and says whether torch does.
_WITHOUT_PARAMETERS: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("Identity", "Sigmoid", "Tanh", "Softsign"), lambda: True),
    **dict.fromkeys(("ReLU", "ReLU6", "SELU", "SiLU", "Mish", "Hardswish", "Hardsigmoid"), lambda inplace=False: True),
    **dict.fromkeys(("Softmax", "LogSoftmax"), lambda dim=None: True),
    "LeakyReLU": lambda negative_slope=0.01, inplace=False: True,
    "ELU": lambda alpha=1.0, inplace=False: True,
    "GELU": lambda approximate="none": True,
    "Softplus": lambda beta=1.0, threshold=20.0: True,
    "Flatten": lambda start_dim=1, end_dim=-1: True,
    "Hardtanh": lambda min_val=-1.0, max_val=1.0, inplace=False: _are_numbers(min_val, max_val) and min_val < max_val,
    "Dropout": lambda p=0.5, inplace=False: _are_numbers(p) and 0 <= p <= 1,
    **{f"{kind}Pool{rank}d": fits for kind, fits in _POOLS.items() for rank in (1, 2, 3)},
    "AvgPool1d": lambda kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True: True,
}
_MOST_ELEMENTS = 2**34
_Layer = dict[str, Any]  # its attributes


class Layers:
    def __init__(self) -> None:
        self._created = count()

    def function(self, path: str, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """None if it is no function of constructors."""
        package, _, name = path.rpartition(".")
        if path in _FACTORIES:
            return Native(path, _FACTORIES[path])(arguments, named)
        if package == "torch.nn.init" and name == "_calculate_fan_in_and_fan_out":
            return Native(path, _fans)(arguments, named)
        if package == "torch.nn.init" and name in _INITIALISERS:
            return Native(path, _INITIALISERS[name])(arguments, named)
        if path in ("torch.nn.Parameter", "torch.nn.parameter.Parameter"):
            return Native(path, self._parameter)(arguments, named)
        if package != "torch.nn" or name not in KINDS:
            return None
        _require(is_literal((*arguments, *(x for key, x in named.items() if key not in ("dtype", "device")))))
        if name in _WITHOUT_PARAMETERS:
            _require(Native(path, _WITHOUT_PARAMETERS[name])(arguments, named))
            return Instance(None, _settings(name, arguments, named), kind=name)
        dtype = _real((), dtype=named.get("dtype"), device=named.get("device")).dtype
        settings = {key: value for key, value in named.items() if key not in ("dtype", "device")}
        attributes = Native(path, _LAYERS[name])(arguments, settings)
        for key, shape in attributes.items():
            if key in ("weight", "bias", "running_mean", "running_var") and shape is not None:
                role = "buffer" if key.startswith("running") else "parameter"
                attributes[key] = self.registered(Initial(_whole(*shape), dtype), role)
        return Instance(None, attributes, kind=name)

    def _parameter(self, data: Any, requires_grad: Any = True) -> Initial:
        made = self.registered(data, "parameter")
        _require(requires_grad is False or (requires_grad is True and made.dtype in _REAL))
        return made

    def registered(self, data: Any, role: str) -> Initial:
        if not isinstance(data, Initial) or data.is_shared:
            raise Unreadable(f"a {role} must be made from a new tensor")
        data.is_shared = True
        return Initial(data.shape, data.dtype, role, True, next(self._created))


def _settings(kind: str, arguments: Sequence[Any], named: Mapping[str, Any]) -> _Layer:
    """Of a layer without parameters."""
    given = inspect.signature(_WITHOUT_PARAMETERS[kind]).bind(*arguments, **named)
    given.apply_defaults()
    settings = dict(given.arguments)
    if "stride" in settings and settings["stride"] is None:
        settings["stride"] = settings["kernel_size"]
    for name in ("kernel_size", "stride", "padding") if kind == "AvgPool1d" else ():
        settings[name] = _each(1, settings[name])
    return settings


def member(x: Initial, name: str, is_without_grad: bool) -> Any:
    if name in _SET_VALUES and x.role == "parameter" and not is_without_grad:
        raise Unreadable("a parameter is changed in place outside `torch.no_grad()`")
    alias = Initial(x.shape, x.dtype, is_shared=True)
    methods: dict[str, Callable[..., Any]] = {
        "size": lambda dim=None: Shape(x.shape) if dim is None else _size(x, dim),
        "dim": lambda: len(x.shape),
        "numel": lambda: math.prod(x.shape),
        "detach": lambda: alias,
        **dict.fromkeys(("view", "reshape"), partial(_viewed, x)),
        "clone": lambda: Initial(x.shape, x.dtype),
        "zero_": lambda: x,
        "fill_": lambda value: _initialised(x, value),
        "uniform_": lambda a=0, b=1, /: _INITIALISERS["uniform_"](x, a, b),
        "normal_": partial(_INITIALISERS["normal_"], x),
    }
    facts = {"shape": Shape(x.shape), "ndim": len(x.shape), "dtype": torch_dtype(x.dtype), "data": alias}
    if name not in facts and name not in methods:
        raise Unreadable(f"a tensor's `{name}` is not modelled in a constructor")
    return facts[name] if name in facts else OtherMethod(name, methods[name])


def scaled(x: Initial, number: Any) -> Initial:
    """By one of `+ - * /`."""
    _require(x.dtype in _REAL and _are_numbers(number) and abs(number) < 2**63)
    return Initial(x.shape, x.dtype)


def with_own_memory(value: Any) -> list[Initial]:
    """A tensor that is new, or those of one of torch's layers."""
    if isinstance(value, Instance) and value.of is None:
        return [tensor for _, tensor in named_tensors(value, set())]
    return [value] if isinstance(value, Initial) and not value.is_shared else []


def modules_in(value: Any) -> set[Instance]:
    """It and those below it, if it is a module."""
    found: set[Instance] = set()
    if isinstance(value, Instance):
        list(named_tensors(value, found))
    return found


def named_tensors(instance: Instance, seen: set[Instance]) -> Iterator[tuple[str, Initial]]:
    """The parameters and buffers that a module holds, by dotted name."""
    seen.add(instance)
    for name, value in instance.attributes.items():
        if isinstance(value, Initial) and value.role:
            yield name, value
        elif isinstance(value, Instance) and value not in seen:
            yield from ((f"{name}.{inner}", tensor) for inner, tensor in named_tensors(value, seen))


def _require(fits: bool) -> None:
    if not fits:
        raise Unreadable("torch is not known to take these arguments in a constructor")


def _are_numbers(*values: Any) -> bool:
    return all(type(value) in (int, float) for value in values)


def _size(x: Initial, dim: Any) -> int:
    if type(dim) is not int or not -len(x.shape) <= dim < len(x.shape):
        raise Unreadable("a tensor has no such axis")
    return x.shape[dim]


def _viewed(x: Initial, *sizes: Any) -> Initial:
    """The view takes the tensor's place, so that no two parameters share their memory."""
    _require(bool(sizes) and x.role != "parameter")  # autograd would watch the view
    shape = _whole(*Tensor.of(Storage(None, x.shape, x.dtype)).inferred(spread(sizes)))
    view, x.is_shared = Initial(shape, x.dtype, is_shared=x.is_shared), True
    return view


def _whole(*sizes: Any) -> tuple[int, ...]:
    if not all(type(size) is int and size > 0 for size in sizes) or math.prod(sizes) > _MOST_ELEMENTS:
        raise Unreadable("the sizes of a parameter must be positive integers, and not absurd")
    return sizes


def _tensor(first: Any, /, *sizes: Any, dtype: Any = None, device: Any = None) -> Initial:
    if not (name := "f32" if dtype is None else dtype_of(dtype)):
        raise Unreadable("this is none of the dtypes of torch that are modelled")
    _require(device in (None, "cpu", "cuda") or isinstance(device, Device))
    return Initial(_whole(*spread((first, *sizes))), name)


def _real(first: Any, /, *sizes: Any, dtype: Any = None, device: Any = None) -> Initial:
    made = _tensor(first, *sizes, dtype=dtype, device=device)
    _require(made.dtype in _REAL)
    return made


def _scalar(data: Any, /, *, dtype: Any = None, device: Any = None) -> Initial:
    _require(type(data) is float)
    return _real((), dtype=dtype, device=device)


def _full(size: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Initial:
    if dtype is None and type(fill_value) is not float:
        raise Unreadable("`torch.full` needs its `dtype`, or a float")
    _require(isinstance(size, tuple) and isinstance(fill_value, int | float))
    made = _tensor(size, dtype=dtype, device=device)
    row = DTYPES[made.dtype]
    is_infinite = row.is_float and abs(fill_value) == math.inf
    _require(is_infinite or (-row.largest * row.is_float <= fill_value <= row.largest and abs(fill_value) < 2**63))
    return made


_FACTORIES: dict[str, Callable[..., Initial]] = {
    **dict.fromkeys(("torch.empty", "torch.zeros", "torch.ones"), _tensor),
    **dict.fromkeys(("torch.rand", "torch.randn"), _real),
    # To these, a list or a tuple is data.
    **dict.fromkeys(("torch.Tensor", "torch.FloatTensor"), lambda first, /, *sizes: _tensor((first, *sizes))),
    "torch.tensor": _scalar,
    "torch.full": _full,
}


def _initialised(tensor: Any, *numbers: Any, least_rank: int = 0, fits: Callable[[], bool] = lambda: True) -> Initial:
    """The values do not matter, but torch must take the call."""
    is_real = isinstance(tensor, Initial) and tensor.dtype in _REAL and len(tensor.shape) >= least_rank
    if not is_real or not all(type(x) in (int, float) and abs(x) < 2**15 for x in numbers) or not fits():
        raise Unreadable("a tensor is not known to be initialised by these arguments")
    return tensor  # type: ignore[no-any-return]


def _kaiming(tensor: Any, a: Any = 0, mode: Any = "fan_in", nonlinearity: Any = "leaky_relu") -> Initial:
    is_known = mode in ("fan_in", "fan_out") and nonlinearity in ("linear", "relu", "leaky_relu", "tanh", "sigmoid")
    return _initialised(tensor, a, least_rank=2, fits=lambda: is_known)


_INITIALISERS: dict[str, Callable[..., Initial]] = {
    **dict.fromkeys(("zeros_", "ones_"), lambda tensor: _initialised(tensor)),
    "constant_": lambda tensor, val: _initialised(tensor, val),
    "uniform_": lambda tensor, a=0, b=1: _initialised(tensor, a, b, fits=lambda: a <= b),
    "normal_": lambda tensor, mean=0, std=1: _initialised(tensor, mean, std, fits=lambda: std >= 0),
    **dict.fromkeys(("kaiming_uniform_", "kaiming_normal_"), _kaiming),
    **dict.fromkeys(
        ("xavier_uniform_", "xavier_normal_"),
        lambda tensor, gain=1: _initialised(tensor, gain, least_rank=2, fits=lambda: gain >= 0),
    ),
}


def _fans(tensor: Any) -> tuple[int, int]:
    if not isinstance(tensor, Initial) or len(tensor.shape) < 2:
        raise Unreadable("only a tensor with two axes or more has a fan")
    return math.prod(tensor.shape[1:]), tensor.shape[0] * math.prod(tensor.shape[2:])


def _if(flag: Any, shape: tuple[Any, ...]) -> tuple[Any, ...] | None:
    if not isinstance(flag, int | None):
        raise Unreadable("a layer's flag must be True or False")
    return shape if flag else None


def _each(rank: int, value: Any) -> tuple[int, ...]:
    numbers = tuple(value) if isinstance(value, tuple) else (value,) * rank
    _require(len(numbers) == rank and all(type(number) is int for number in numbers))
    return numbers


def _normalized(shape: Any) -> tuple[int, ...]:
    _require(shape != ())
    return _whole(*spread((shape,)))


def _linear(in_features: Any, out_features: Any, bias: Any = True) -> _Layer:
    sizes = {"in_features": in_features, "out_features": out_features}
    return sizes | {"weight": (out_features, in_features), "bias": _if(bias, (out_features,))}


def _conv(
    rank: int, /, in_channels: Any, out_channels: Any, kernel_size: Any, stride: Any = 1, padding: Any = 0,
    dilation: Any = 1, groups: Any = 1, bias: Any = True, padding_mode: Any = "zeros",
) -> _Layer:  # fmt: skip
    _whole(in_channels, out_channels, groups)
    _require(in_channels % groups == out_channels % groups == 0)
    _require(padding_mode in ("zeros", "reflect", "replicate", "circular"))
    is_named = padding == "valid" or (padding == "same" and set(_each(rank, stride)) == {1})
    windows = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    return {
        **{"in_channels": in_channels, "out_channels": out_channels, "groups": groups, "padding_mode": padding_mode},
        **{name: _each(rank, value) for name, value in windows.items()},
        "padding": padding if is_named else _each(rank, padding),
        "weight": (out_channels, in_channels // groups, *_each(rank, kernel_size)),
        "bias": _if(bias, (out_channels,)),
    }


def _transposed(
    rank: int, /, in_channels: Any, out_channels: Any, kernel_size: Any, stride: Any = 1, padding: Any = 0,
    output_padding: Any = 0, groups: Any = 1, bias: Any = True, dilation: Any = 1,
) -> _Layer:  # fmt: skip
    layer = _conv(rank, in_channels, out_channels, kernel_size, stride, _each(rank, padding), dilation, groups, bias)
    weight = (in_channels, out_channels // groups, *layer["kernel_size"])
    return layer | {"weight": weight, "output_padding": _each(rank, output_padding)}


def _layer_norm(normalized_shape: Any, eps: Any = 1e-5, elementwise_affine: Any = True, bias: Any = True) -> _Layer:
    weight = _if(elementwise_affine, shape := _normalized(normalized_shape))
    return {"normalized_shape": shape, "eps": eps, "weight": weight, "bias": weight and _if(bias, shape)}


def _rms_norm(normalized_shape: Any, eps: Any = None, elementwise_affine: Any = True) -> _Layer:
    shape = _normalized(normalized_shape)
    return {"normalized_shape": shape, "eps": eps, "weight": _if(elementwise_affine, shape)}


def _group_norm(num_groups: Any, num_channels: Any, eps: Any = 1e-5, affine: Any = True) -> _Layer:
    _whole(num_groups, num_channels)
    _require(num_channels % num_groups == 0)
    settings = {"num_groups": num_groups, "num_channels": num_channels, "eps": eps, "affine": affine}
    return settings | dict.fromkeys(("weight", "bias"), _if(affine, (num_channels,)))


def _batch_norm(
    num_features: Any, eps: Any = 1e-5, momentum: Any = 0.1, affine: Any = True, track_running_stats: Any = True
) -> _Layer:
    return {
        **{"num_features": num_features, "eps": eps, "momentum": momentum, "affine": affine},
        **dict.fromkeys(("weight", "bias"), _if(affine, (num_features,))),
        **dict.fromkeys(("running_mean", "running_var"), _if(track_running_stats, (num_features,))),
    }


def _instance_norm(
    num_features: Any, eps: Any = 1e-5, momentum: Any = 0.1, affine: Any = False, track_running_stats: Any = False
) -> _Layer:
    return _batch_norm(num_features, eps, momentum, affine, track_running_stats)


def _embedding(num_embeddings: Any, embedding_dim: Any) -> _Layer:
    return {"num_embeddings": num_embeddings, "embedding_dim": embedding_dim, "weight": (num_embeddings, embedding_dim)}


_LAYERS: dict[str, Callable[..., _Layer]] = {
    **{"Linear": _linear, "LayerNorm": _layer_norm, "RMSNorm": _rms_norm, "GroupNorm": _group_norm},
    **{f"Conv{rank}d": partial(_conv, rank) for rank in (1, 2, 3)},
    **{f"ConvTranspose{rank}d": partial(_transposed, rank) for rank in (1, 2, 3)},
    **{f"BatchNorm{rank}d": _batch_norm for rank in (1, 2, 3)},
    **{f"InstanceNorm{rank}d": _instance_norm for rank in (1, 2, 3)},
    "Embedding": _embedding,
}
KINDS = frozenset({*_LAYERS, *_WITHOUT_PARAMETERS})
