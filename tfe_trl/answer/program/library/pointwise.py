"""Arithmetic and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tfe_trl.answer.binding.tensors import Tensor
from tfe_trl.answer.program.library.call import Call, Functions
from tfe_trl.terms import build as t
from tfe_trl.terms.formulas import pointwise
from tfe_trl.terms.term import Term, TermOp

Formula = Callable[..., Term]

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _mapped(call: Call, formula: Formula, input: Any, *settings: Any, inplace: Any = False) -> Tensor:
    x = call.operand(input)
    numbers = [call.setting(each) for each in settings]
    made = call.result(x.shape, lambda index: formula(x.at(index), *numbers))
    return call.in_place(input, made) if call.flag(inplace) else made


def _function(formula: Formula) -> Callable[..., Tensor]:
    return lambda call, input, /: _mapped(call, formula, input)


def _activation(formula: Formula, *settings: float) -> Callable[..., Tensor]:
    return lambda call, /, input, inplace=False: _mapped(call, formula, input, *settings, inplace=inplace)


def _arithmetic(formula: Formula, call: Call, input: Any, other: Any, /) -> Tensor:
    a, b = call.operand_or_number(input), call.operand_or_number(other)
    call.require_known(isinstance(input, Tensor) or isinstance(other, Tensor))
    for number in (input, other)[: 1 if formula in (t.mul, t.div) else 2]:  # it takes a factor or a divisor in fp32
        if not isinstance(number, Tensor):
            call.require_held(number)
    return call.result(call.broadcast(a.shape, b.shape), lambda index: formula(a.broadcast(index), b.broadcast(index)))


def extremum(is_least: bool, call: Call, input: Any, other: Any, /) -> Tensor:
    call.require_known(isinstance(input, Tensor) and isinstance(other, Tensor))
    return _arithmetic(t.minimum if is_least else t.maximum, call, input, other)


def _clamp(call: Call, input: Any, /, min: Any = None, max: Any = None) -> Tensor:
    call.require_known(min is not None or max is not None)
    x, ends = call.operand(input), ((min, -math.inf), (max, math.inf))
    bounds = [None if end is None or end == open_end else call.setting(end) for end, open_end in ends]
    return call.result(x.shape, lambda index: pointwise.clamp(x.at(index), *bounds))


def _hardtanh(call: Call, /, input: Any, min_val: Any = -1.0, max_val: Any = 1.0, inplace: Any = False) -> Tensor:
    made = _mapped(call, pointwise.clamp, input, min_val, max_val, inplace=inplace)
    call.require_known(min_val <= max_val)
    return made


def _leaky_relu(call: Call, /, input: Any, negative_slope: Any = 0.01, inplace: Any = False) -> Tensor:
    return _mapped(call, pointwise.leaky_relu, input, negative_slope, inplace=inplace)


def _elu(call: Call, /, input: Any, alpha: Any = 1.0, inplace: Any = False) -> Tensor:
    return _mapped(call, pointwise.elu, input, alpha, inplace=inplace)


def _gelu(call: Call, input: Any, /, *, approximate: Any = "none") -> Tensor:
    call.require_known(approximate in ("none", "tanh"))
    return _mapped(call, partial(pointwise.gelu, approximate=approximate), input)


def _softplus(call: Call, input: Any, /, beta: Any = 1.0, threshold: Any = 20.0) -> Tensor:
    call.require_known(type(beta) in (int, float) and beta > 0)
    return _mapped(call, pointwise.softplus, input, beta, threshold)


def _power(call: Call, input: Any, exponent: Any, /) -> Tensor:
    made = _mapped(call, pointwise.power, input, exponent)
    if exponent not in (-1, -0.5, 0, 0.5, 1, 2):
        call.require_fp32()
    return made


def _softsign(call: Call, input: Any, /) -> Tensor:
    made = _mapped(call, lambda x: t.div(x, t.add(t.absolute(x), 1)), input)
    call.require_fp32()
    return made


def _ramp(x: Term) -> Term:
    """Specs get this and `F.softsign` from torch's own code, as calls that have a formula."""
    return pointwise.clamp(t.add(x, 3), t.ZERO, t.real(6))


FUNCTIONS: Functions = {
    **{f"torch.{f.__name__}": partial(_arithmetic, f) for f in (t.add, t.sub, t.mul, t.div)},
    **{f"torch.{name}": _function(partial(t.unary, name)) for name in "neg abs exp log sqrt tanh sigmoid erf".split()},
    **{f"torch.{f.__name__}": _function(f) for f in (pointwise.relu, pointwise.rsqrt, pointwise.reciprocal)},
    "torch.square": _function(lambda x: pointwise.power(x, t.real(2))),
    "torch.pow": _power,
    **dict.fromkeys(("torch.clamp", "torch.clip"), _clamp),
    "torch.maximum": partial(extremum, False),
    "torch.minimum": partial(extremum, True),
    **{f"F.{op}": _function(partial(t.unary, op)) for op in (TermOp.TANH, TermOp.SIGMOID)},
    **{f"F.{f.__name__}": _activation(f) for f in (pointwise.relu, pointwise.silu, pointwise.mish)},
    "F.relu6": _activation(pointwise.clamp, 0, 6),
    "F.selu": _activation(pointwise.elu, _SELU_ALPHA, _SELU_SCALE),
    "F.hardsigmoid": _activation(lambda x: t.div(_ramp(x), 6)),
    "F.hardswish": _activation(lambda x: t.div(t.mul(x, _ramp(x)), 6)),
    "F.softsign": _softsign,
    "F.hardtanh": _hardtanh,
    "F.leaky_relu": _leaky_relu,
    "F.elu": _elu,
    "F.gelu": _gelu,
    "F.softplus": _softplus,
}


def _in_place(function: Callable[..., Tensor], call: Call, target: Any, /, *others: Any, **named: Any) -> Tensor:
    """Torch refuses an operand that overlaps the target in part, or reads what it has just written."""
    call.require_known(isinstance(target, Tensor))
    call.require_known(all(x == target or x.storage is not target.storage for x in others if isinstance(x, Tensor)))
    return call.in_place(target, call.applied(function, [target, *others], named))


IN_PLACE_METHODS: Functions = {
    f"{path.removeprefix('torch.')}_": partial(_in_place, function)
    for path, function in FUNCTIONS.items()
    if path.startswith("torch.") and path not in ("torch.maximum", "torch.minimum")
}
