"""Rules for the aten operations that work element by element, and those that make a tensor from nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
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
from tfe_trl.terms.formulas import pointwise
from tfe_trl.terms.term import Term, make
from tfe_trl.terms.term_ops import FUNCTIONS, Sort, TermOp


def _scaled(x: Term, alpha: Term | None) -> Term:
    return numeric(x) if alpha is None else t.mul(numeric(x), alpha)


def _absolute(x: Term) -> Term:
    """The 0 shows in an integer's bounds."""
    return t.maximum(t.maximum(x, t.neg(x)), 0) if x.sort is Sort.INT else t.absolute(x)


def _log_add_exp(a: Term, b: Term) -> Term:
    return t.log(t.add(t.exp(a), t.exp(b)))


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


def _logical(connect: Callable[..., Term]) -> Callable[..., Term]:
    def on_booleans(*operands: Term) -> Term:
        if any(operand.sort is not Sort.BOOL for operand in operands):
            raise Untraceable("it uses bit operations, which specs cannot express yet")
        return connect(*operands)

    return on_booleans


_SHARED = "reciprocal rsqrt clamp relu leaky_relu elu gelu silu softplus mish"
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
    **{name: getattr(pointwise, name) for name in _SHARED.split()},
    "pow": pointwise.power,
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
    "hardtanh": lambda x, low=-1, high=1: pointwise.clamp(x, low, high),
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
