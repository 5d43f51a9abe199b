"""Layer, RMS, group, batch and instance norms."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from tfe_trl.answer.binding.tensors import Size, Tensor, positive_sizes, product
from tfe_trl.answer.program import views
from tfe_trl.answer.program.library.call import Call, Functions, at_least
from tfe_trl.answer.program.steps import invalid
from tfe_trl.terms.formulas import norms
from tfe_trl.terms.formulas.operands import Element, Index, Operand
from tfe_trl.terms.term import Term


def _epsilon(call: Call, eps: Any) -> Term:
    number = call.setting(eps)
    call.require_known(eps > 0)
    # Torch's own code for an RMS norm rounds it to fp32, so a spec has it rounded too.
    return call.setting(*struct.unpack("f", struct.pack("f", eps))) if call.name == "rms_norm" else number


def _check_several(call: Call, extents: Sequence[Size]) -> None:
    """Torch refuses to take the statistics of one element."""
    call.require_known(not views.same(product(extents), 1))


def _over_last_axes(call: Call, input: Any, shape: Any, weight: Any, bias: Any, eps: Any, is_centred: bool) -> Tensor:
    call.require_known(isinstance(shape, tuple) and bool(shape))
    x, rank = call.operand(input, at_least(len(shape))), len(positive_sizes(shape))
    call.require(all(map(views.same, shape, input.shape[-rank:])))
    w, b, epsilon = call.optional(weight, shape), call.optional(bias, shape), _epsilon(call, eps)

    def value(index: Index) -> Term:
        return norms.affine(norms.layer_norm(call.over, x, index, rank, epsilon, is_centred), index, w, b)

    return call.result(x.shape, value)


def _layer_norm(
    call: Call, /, input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Tensor:
    return _over_last_axes(call, input, normalized_shape, weight, bias, eps, is_centred=True)


def _rms_norm(call: Call, /, input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Tensor:
    return _over_last_axes(call, input, normalized_shape, weight, None, eps, is_centred=False)


def _by_channel(call: Call, x: Operand, weight: Any, bias: Any, normalised: Element) -> Tensor:
    w, b = (call.optional(each, x.shape[1:2]) for each in (weight, bias))
    return call.result(x.shape, lambda index: norms.affine(normalised(index), index[1:2], w, b))


def _group_norm(
    call: Call, /, input: Any, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Tensor:
    x, epsilon = call.operand(input, at_least(2)), _epsilon(call, eps)
    batch, channels, *lengths = input.shape
    call.require_known(type(num_groups) is type(channels) is int and num_groups > 0)
    call.require_known(weight is not None or bias is None)  # torch does not take a bias alone everywhere
    call.require(channels % num_groups == 0)
    _check_several(call, [batch, channels // num_groups, *lengths])
    return _by_channel(call, x, weight, bias, lambda index: norms.group_norm(call.over, x, index, num_groups, epsilon))


def _track(call: Call, x: Operand, mean: Any, variance: Any) -> None:
    if mean is not None or variance is not None:
        call.updates(mean, x.shape[1])
        call.updates(variance, x.shape[1])


def _batch_norm(
    call: Call, /, input: Any, running_mean: Any, running_var: Any, weight: Any = None, bias: Any = None,
    training: Any = False, momentum: Any = 0.1, eps: Any = 1e-5,
) -> Tensor:  # fmt: skip
    x, epsilon = call.operand(input, at_least(2)), _epsilon(call, eps)
    call.setting(momentum)
    if call.flag(training):
        _check_several(call, [x.shape[0], *x.shape[2:]])
        _track(call, x, running_mean, running_var)
        return _by_channel(call, x, weight, bias, lambda index: norms.batch_norm(call.over, x, index, epsilon))
    mean, variance = (call.optional(each, x.shape[1:2]) for each in (running_mean, running_var))
    if mean is None or variance is None:
        raise invalid("The host code would fail: `batch_norm` needs running statistics, unless it is training.")
    return _by_channel(call, x, weight, bias, lambda at: norms.by_running_statistics(x, at, mean, variance, epsilon))


def _instance_norm(
    call: Call, /, input: Any, running_mean: Any = None, running_var: Any = None, weight: Any = None, bias: Any = None,
    use_input_stats: Any = True, momentum: Any = 0.1, eps: Any = 1e-5,
) -> Tensor:  # fmt: skip
    """Only by the input's statistics: torch rewrites the running ones even when it normalises by them."""
    x, epsilon = call.operand(input, at_least(3)), _epsilon(call, eps)
    call.setting(momentum)
    call.require_known(use_input_stats is True)
    _check_several(call, lengths := x.shape[2:])
    _track(call, x, running_mean, running_var)
    return _by_channel(call, x, weight, bias, lambda at: norms.layer_norm(call.over, x, at, len(lengths), epsilon))


FUNCTIONS: Functions = {
    "F.layer_norm": _layer_norm,
    "F.rms_norm": _rms_norm,
    "F.group_norm": _group_norm,
    "F.batch_norm": _batch_norm,
    "F.instance_norm": _instance_norm,
}
