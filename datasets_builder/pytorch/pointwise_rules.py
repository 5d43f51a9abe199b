"""Rules for the aten operations that work element by element, and those that make a tensor from nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from typing import Any

from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import Value
from tfe_trl.datasets_builder.pytorch.elements import (
    MASKED,
    UNWRITTEN,
    Index,
    Interpreter,
    Rules,
    check_arguments,
    number,
    numeric,
)
from tfe_trl.datasets_builder.pytorch.rounding_marks import rounded
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term, make
from tfe_trl.terms.term_ops import FUNCTIONS, Sort, TermOp

MAX_POWER = 8
SOFTPLUS_THRESHOLD = 20


def _scaled(x: Term, alpha: Term | None) -> Term:
    return numeric(x) if alpha is None else t.mul(numeric(x), alpha)


def _rsqrt(x: Term) -> Term:
    return t.div(1, t.unary(TermOp.SQRT, x))


def _power(x: Term, exponent: Term) -> Term:
    value = exponent.data if exponent.op in (TermOp.INT, TermOp.REAL) else 0
    if value < 0:
        return t.div(1, _power(x, t.real(-value)))
    if value == Fraction(1, 2):
        return t.unary(TermOp.SQRT, x)
    if value in range(1, MAX_POWER + 1):
        return reduce(t.mul, [x] * int(value))
    if not exponent.args and not exponent.free and not value:
        return t.integer(1)
    if value.denominator == 2 and value < MAX_POWER:
        return t.mul(_power(x, t.integer(int(value))), t.sqrt(x))
    if exponent.sort is Sort.INT or (value and value.denominator == 1):  # which a negative number has too
        raise Untraceable("it uses a power that specs cannot express yet")
    return t.exp(t.mul(exponent, t.log(x)))


def _absolute(x: Term) -> Term:
    """The 0 shows in an integer's bounds."""
    return t.maximum(t.maximum(x, t.neg(x)), 0) if x.sort is Sort.INT else t.absolute(x)


def _log_add_exp(a: Term, b: Term) -> Term:
    return t.log(t.add(t.exp(a), t.exp(b)))


def _gelu(x: Term, approximate: str = "none") -> Term:
    if approximate == "tanh":
        cubic = t.add(x, t.mul(t.real("0.044715"), _power(x, t.integer(3))))
        step = t.unary(TermOp.TANH, t.mul(t.unary(TermOp.SQRT, t.div(2, t.PI)), cubic))
    else:
        step = t.unary(TermOp.ERF, t.div(x, t.unary(TermOp.SQRT, 2)))
    return t.mul(t.div(x, 2), t.add(1, step))


def _softplus(x: Term, beta: Term | None = None, threshold: Term | None = None) -> Term:
    """In the form that cannot overflow. Past its threshold torch drops the second term, which is then under 3e-9."""
    if threshold is not None and threshold.data < SOFTPLUS_THRESHOLD:
        raise Untraceable("it uses a form of softplus that specs cannot express yet")
    if beta is not None and beta.data != 1:
        return t.div(_softplus(t.mul(x, beta)), beta)
    return t.add(t.maximum(x, 0), t.unary(TermOp.LOG, t.add(1, t.unary(TermOp.EXP, t.neg(t.unary(TermOp.ABS, x))))))


def _elu(x: Term, alpha: Term = t.ONE, scale: Term = t.ONE, input_scale: Term = t.ONE) -> Term:
    """The minimum keeps the arm that is not taken from overflowing."""
    below = t.mul(alpha, t.sub(t.exp(t.mul(t.minimum(x, 0), input_scale)), 1))
    return t.mul(scale, t.ite(t.lt(0, x), x, below))


def _divided(a: Term, b: Term, *, rounding_mode: str | None = None) -> Term:
    if rounding_mode is None:
        return t.div(numeric(a), numeric(b))
    if rounding_mode != "floor" and a.lo < 0:
        raise Untraceable("it rounds a quotient in a way that specs cannot express yet")
    return _on_integers(t.floordiv)(a, b)


def _never(x: Term) -> Term:
    """Whether it is NaN or infinite. A task's ranges keep it finite."""
    if MASKED in x.free:
        raise Untraceable("it tests for the −∞ of a mask")
    return t.FALSE


def _on_integers(function: Callable[[Term, Term], Term]) -> Callable[[Term, Term], Term]:
    def by_a_size(a: Term, b: Term) -> Term:
        if a.sort is not Sort.INT or b.sort is not Sort.INT or b.lo <= 0 or b.uses(TermOp.READ):
            raise Untraceable("it rounds a quotient in a way that specs cannot express yet")
        return function(a, b)

    return by_a_size


def _clamp(x: Term, min: Term | None = None, max: Term | None = None) -> Term:
    x = x if min is None else t.maximum(x, min)
    return x if max is None else t.minimum(x, max)


def _logical(connect: Callable[..., Term]) -> Callable[..., Term]:
    def on_booleans(*operands: Term) -> Term:
        if any(operand.sort is not Sort.BOOL for operand in operands):
            raise Untraceable("it uses bit operations, which specs cannot express yet")
        return connect(*operands)

    return on_booleans


_FUNCTIONS: Rules = {
    **{name: partial(t.unary, name) for name in FUNCTIONS},
    "neg": t.neg,
    "abs": _absolute,
    "sinh": lambda x: t.div(t.sub(t.exp(x), t.exp(t.neg(t.to_real(x)))), 2),
    "cosh": lambda x: t.div(t.add(t.exp(x), t.exp(t.neg(t.to_real(x)))), 2),
    "erfc": lambda x: t.sub(1, t.unary(TermOp.ERF, x)),
    "hypot": lambda a, b: t.sqrt(t.add(t.mul(a, a), t.mul(b, b))),
    "logaddexp": _log_add_exp,
    "add": lambda a, b, *, alpha=None: t.add(numeric(a), _scaled(b, alpha)),
    "sub": lambda a, b, *, alpha=None: t.sub(numeric(a), _scaled(b, alpha)),
    "rsub": lambda a, b, alpha=None: t.sub(numeric(b), _scaled(a, alpha)),
    "mul": lambda a, b: t.mul(numeric(a), numeric(b)),
    "div": _divided,
    "reciprocal": lambda x: t.div(1, x),
    "rsqrt": _rsqrt,
    "pow": _power,
    "silu": lambda x: t.mul(x, t.unary(TermOp.SIGMOID, x)),
    "gelu": _gelu,
    "relu": lambda x: t.maximum(x, 0),
    "leaky_relu": lambda x, slope=None: t.add(t.maximum(x, 0), t.mul(t.minimum(x, 0), slope or t.real("0.01"))),
    "softplus": _softplus,
    "mish": lambda x: t.mul(x, t.unary(TermOp.TANH, _softplus(x))),
    "elu": _elu,
    "xlogy": lambda x, y: t.ite(t.eq(x, 0), 0, t.mul(x, t.log(y))),
    "sign": lambda x: t.ite(t.lt(0, x), 1, t.ite(t.lt(x, 0), -1, 0)),
    "exp2": lambda x: t.exp(t.mul(x, t.log(2))),
    "log2": lambda x: t.div(t.log(x), t.log(2)),
    "log10": lambda x: t.div(t.log(x), t.log(10)),
    "isnan": _never,
    "isinf": _never,
    "expm1": lambda x: t.sub(t.unary(TermOp.EXP, x), 1),
    "log1p": lambda x: t.unary(TermOp.LOG, t.add(1, x)),
    "floor_divide": _on_integers(t.floordiv),
    "remainder": _on_integers(t.mod),
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "clamp": _clamp,
    "clamp_min": t.maximum,
    "clamp_max": t.minimum,
    **dict.fromkeys(("maximum", "fmax"), t.maximum),
    **dict.fromkeys(("minimum", "fmin"), t.minimum),
    "where": t.ite,
    "masked_fill": lambda x, mask, value: t.ite(mask, value, x),
    "lt": t.lt,
    "le": t.le,
    "gt": lambda a, b: t.lt(b, a),
    "ge": lambda a, b: t.le(b, a),
    "eq": lambda a, b: t.eq(numeric(a), numeric(b)),
    "ne": lambda a, b: t.not_(t.eq(numeric(a), numeric(b))),
    **dict.fromkeys(("bitwise_and", "logical_and"), _logical(t.and_)),
    **dict.fromkeys(("bitwise_or", "logical_or"), _logical(t.or_)),
    **dict.fromkeys(("bitwise_xor", "logical_xor"), _logical(lambda a, b: t.ite(a, t.not_(b), b))),
    **dict.fromkeys(("bitwise_not", "logical_not"), _logical(t.not_)),
}


def _pointwise(it: Interpreter, out: Value, index: Index, *args: Any, **kwargs: Any) -> Term:
    def element(operand: Any) -> Any:
        if out.kind == "clamp" and isinstance(operand, float) and math.isinf(operand):
            return None
        return operand if isinstance(operand, str | None) else it.broadcast(operand, index)

    function = _FUNCTIONS[out.kind]
    check_arguments(function, out, *args, **kwargs)
    if out.kind.startswith("logical"):
        return function(*(x if x.sort is Sort.BOOL else t.not_(t.eq(x, 0)) for x in map(element, args)))
    return function(*map(element, args), **{name: element(operand) for name, operand in kwargs.items()})


def _raised(it: Interpreter, out: Value, index: Index, x: Any, exponent: Any) -> Term:
    """Torch computes a cube as two products in the tensor's own dtype."""
    if out.is_narrow and exponent == 3:
        base = it.broadcast(x, index)
        return t.mul(rounded(t.mul(base, base)), base)
    return _pointwise(it, out, index, x, exponent)


def _filled(it: Interpreter, out: Value, index: Index, *args: Any, **_: Any) -> Term:
    return it.broadcast(0 if "zeros" in out.kind else 1 if "ones" in out.kind else args[-1], index)


def _arange(it: Interpreter, out: Value, index: Index, *args: Any, **_: Any) -> Term:
    start, step = args[0] if len(args) > 1 else 0, args[2] if len(args) > 2 else 1
    return t.add(number(start), t.mul(number(step), index[0]))


def _triangle(it: Interpreter, out: Value, index: Index, x: Value, diagonal: int = 0) -> Term:
    gap = t.sub(index[-1], index[-2])
    kept, element = t.le(gap, diagonal) if out.kind == "tril" else t.le(diagonal, gap), it.at(x, index)
    return t.ite(kept, element, t.FALSE if element.sort is Sort.BOOL else 0)


def _pair(real: Term, imaginary: Term) -> Term:
    """Some models rotate pairs of features as complex numbers. None of those reaches a spec."""
    return make(TermOp.COMPLEX, Sort.REAL, (real, imaginary))


def _parts(number: Term) -> tuple[Term, ...]:
    if number.op is not TermOp.COMPLEX:
        raise Untraceable("it uses complex numbers in a way that specs cannot express yet")
    return number.args


def _complex(it: Interpreter, out: Value, index: Index, real: Value, imaginary: Value) -> Term:
    return _pair(it.broadcast(real, index), it.broadcast(imaginary, index))


def _as_complex(it: Interpreter, out: Value, index: Index, x: Value) -> Term:
    return _pair(*(it.at(x, (*index, t.integer(part))) for part in range(2)))


def _as_real(it: Interpreter, out: Value, index: Index, x: Value) -> Term:
    return t.ite(t.eq(index[-1], 0), *_parts(it.at(x, index[:-1])))


def _multiply(it: Interpreter, out: Value, index: Index, *operands: Any) -> Term:
    if not out.data.is_complex():
        return _pointwise(it, out, index, *operands)
    number, other = sorted((it.broadcast(x, index) for x in operands), key=lambda x: x.op is not TermOp.COMPLEX)
    a, b = _parts(number)
    if TermOp.COMPLEX not in other.ops:
        return _pair(t.mul(a, other), t.mul(b, other))
    c, d = _parts(other)
    return _pair(t.sub(t.mul(a, c), t.mul(b, d)), t.add(t.mul(a, d), t.mul(b, c)))


_FILLS = "zeros ones full scalar_tensor zeros_like ones_like full_like new_zeros new_ones new_full fill"

RULES: Rules = {
    **dict.fromkeys(_FUNCTIONS, _pointwise),
    **dict.fromkeys(_FILLS.split(), _filled),
    **dict.fromkeys(("empty", "empty_like", "empty_strided", "new_empty"), lambda *_, **__: UNWRITTEN),
    "mul": _multiply,
    "pow": _raised,
    "complex": _complex,
    "view_as_complex": _as_complex,
    "view_as_real": _as_real,
    "arange": _arange,
    "tril": _triangle,
    "triu": _triangle,
}
