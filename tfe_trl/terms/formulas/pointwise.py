"""Powers and activations, of one element."""

from __future__ import annotations

from fractions import Fraction
from functools import reduce

from tfe_trl.terms import build as t
from tfe_trl.terms.formulas.operands import NoFormula
from tfe_trl.terms.term import Sort, Term, TermOp

MAX_POWER = 8
SOFTPLUS_THRESHOLD = 20


def reciprocal(x: Term) -> Term:
    return t.div(1, x)


def rsqrt(x: Term) -> Term:
    return reciprocal(t.sqrt(x))


def power(x: Term, exponent: Term) -> Term:
    value = exponent.data if exponent.op in (TermOp.INT, TermOp.REAL) else 0
    if value < 0:
        return reciprocal(power(x, t.real(-value)))
    if value == Fraction(1, 2):
        return t.sqrt(x)
    if value in range(1, MAX_POWER + 1):
        return reduce(t.mul, [x] * int(value))
    if not exponent.args and not exponent.free and not value:
        return t.integer(1)
    if value.denominator == 2 and value < MAX_POWER:
        return t.mul(power(x, t.integer(int(value))), t.sqrt(x))
    if exponent.sort is Sort.INT or (value and value.denominator == 1):  # which a negative number has too
        raise NoFormula("it uses a power that specs cannot express yet")
    return t.exp(t.mul(exponent, t.log(x)))


def clamp(x: Term, min: Term | None = None, max: Term | None = None) -> Term:
    x = x if min is None else t.maximum(x, min)
    return x if max is None else t.minimum(x, max)


def relu(x: Term) -> Term:
    return t.maximum(x, 0)


def leaky_relu(x: Term, slope: Term | None = None) -> Term:
    return t.add(relu(x), t.mul(t.minimum(x, 0), slope or t.real("0.01")))


def elu(x: Term, alpha: Term = t.ONE, scale: Term = t.ONE, input_scale: Term = t.ONE) -> Term:
    """The minimum keeps the arm that is not taken from overflowing."""
    below = t.mul(alpha, t.sub(t.exp(t.mul(t.minimum(x, 0), input_scale)), 1))
    return t.mul(scale, t.ite(t.lt(0, x), x, below))


def gelu(x: Term, approximate: str = "none") -> Term:
    if approximate == "tanh":
        cubic = t.add(x, t.mul(t.real("0.044715"), power(x, t.integer(3))))
        step = t.unary(TermOp.TANH, t.mul(t.sqrt(t.div(2, t.PI)), cubic))
    else:
        step = t.unary(TermOp.ERF, t.div(x, t.sqrt(2)))
    return t.mul(t.div(x, 2), t.add(1, step))


def silu(x: Term) -> Term:
    return t.mul(x, t.unary(TermOp.SIGMOID, x))


def softplus(x: Term, beta: Term | None = None, threshold: Term | None = None) -> Term:
    """In the form that cannot overflow. Past its threshold torch drops the second term, which is then under 3e-9."""
    if threshold is not None and threshold.data < SOFTPLUS_THRESHOLD:
        raise NoFormula("it uses a form of softplus that specs cannot express yet")
    if beta is not None and beta.data != 1:
        return t.div(softplus(t.mul(x, beta)), beta)
    return t.add(relu(x), t.log(t.add(1, t.exp(t.neg(t.absolute(x))))))


def mish(x: Term) -> Term:
    return t.mul(x, t.unary(TermOp.TANH, softplus(x)))
