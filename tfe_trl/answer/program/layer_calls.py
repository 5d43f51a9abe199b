"""The function that each of torch's layers calls, and what it passes besides its input."""

from __future__ import annotations

import re
from typing import Any

from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.tensors import Tensor
from tfe_trl.answer.program.steps import invalid
from tfe_trl.answer.program.values import Instance

_OF_A_CONVOLUTION = "weight bias stride padding dilation groups"
_OF_A_TRACKING_NORM = "running_mean running_var weight bias eps"
# By its kind without the rank: a function of `torch.nn.functional`, and the attributes that it is passed by name.
_FUNCTIONS = {
    **{kind: (kind.lower(), "") for kind in ("Sigmoid", "Tanh", "Softsign")},
    **{kind: (kind.lower(), "inplace") for kind in "ReLU ReLU6 SELU SiLU Mish Hardswish Hardsigmoid".split()},
    "LeakyReLU": ("leaky_relu", "negative_slope inplace"),
    "ELU": ("elu", "alpha inplace"),
    "GELU": ("gelu", "approximate"),
    "Softplus": ("softplus", "beta threshold"),
    "Hardtanh": ("hardtanh", "min_val max_val inplace"),
    "Softmax": ("softmax", "dim"),
    "LogSoftmax": ("log_softmax", "dim"),
    "Dropout": ("dropout", "p inplace"),
    "Linear": ("linear", "weight bias"),
    "Conv": ("conv{}d", _OF_A_CONVOLUTION),
    "ConvTranspose": ("conv_transpose{}d", f"{_OF_A_CONVOLUTION} output_padding"),
    "MaxPool": ("max_pool{}d", "kernel_size stride padding dilation ceil_mode return_indices"),
    "AvgPool": ("avg_pool{}d", "kernel_size stride padding ceil_mode count_include_pad divisor_override"),
    "AdaptiveMaxPool": ("adaptive_max_pool{}d", "output_size return_indices"),
    "AdaptiveAvgPool": ("adaptive_avg_pool{}d", "output_size"),
    "LayerNorm": ("layer_norm", "normalized_shape weight bias eps"),
    "RMSNorm": ("rms_norm", "normalized_shape weight eps"),
    "GroupNorm": ("group_norm", "num_groups weight bias eps"),
    "BatchNorm": ("batch_norm", _OF_A_TRACKING_NORM),
    "InstanceNorm": ("instance_norm", _OF_A_TRACKING_NORM),
}
WITHOUT_ARITHMETIC = ("Identity", "Flatten", "Dropout")


def as_function(layer: Instance, x: Tensor, training: bool | None) -> tuple[str, dict[str, Any]]:
    """The function's name is empty if it is not modelled. `training` is None where the mode is not known."""
    family, own = re.sub(r"\dd$", "", layer.kind), layer.attributes
    if family not in _FUNCTIONS or own.get("padding_mode", "zeros") != "zeros":
        return "", {}
    (name, passed), rank = _FUNCTIONS[family], int(layer.kind[len(family) : -1] or 0)
    named = {key: own[key] for key in passed.split() if key in own}
    if family == "Dropout":
        named["training"] = own["p"] != 0 and _known(training)
    if family in ("BatchNorm", "InstanceNorm"):
        _check_rank(layer, rank, len(x.shape))
        is_by_input = own["running_mean"] is None or _known(training)
        named["training" if family == "BatchNorm" else "use_input_stats"] = is_by_input
        named["momentum"] = 0.0 if own["momentum"] is None else own["momentum"]
    return name.format(rank), named


def _known(training: bool | None) -> bool:
    if training is None:
        raise Unreadable(
            "a layer depends on whether it is training, and it is no submodule or the task has no one mode"
        )
    return training


def _check_rank(layer: Instance, rank: int, given: int) -> None:
    if layer.kind.startswith("Instance") and given == rank + 1:
        raise Unreadable(f"`nn.{layer.kind}` is modelled only for a batch")
    if given != rank + 2 and (layer.kind, given) != ("BatchNorm1d", 2):
        raise invalid(f"The host code would fail: `nn.{layer.kind}` is given a tensor of {given} axes.")
