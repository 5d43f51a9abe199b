"""The one table of what a term can be: each operation, the names and sorts of its arguments, and its group."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple


class Sort(StrEnum):
    INT = "int"
    BOOL = "bool"
    REAL = "real"


class Group(NamedTuple):
    """Operations that take the same arguments. An interpreter may have one rule for them all."""

    name: str
    fields: tuple[str, ...] = ()  # the attributes of a term that hold its first arguments; any others are its `indices`
    takes: tuple[tuple[Sort, ...], ...] = ()  # the sorts that a spec file may apply it to
    in_specs: bool = True


_INT, _BOOL, _REAL = Sort
_ONE, _TWO, _BOUND = ("operand",), ("left", "right"), ("variable", "count", "body")
_NUMBERS = (_INT, _INT), (_REAL, _REAL)
_NAMED = Group("named")
_CONSTANT = Group("constant")
_POLYNOMIAL = Group("polynomial")
_ARITHMETIC = Group("arithmetic", _TWO, _NUMBERS)
_INTEGER_DIVISION = Group("integer_division", _TWO, ((_INT, _INT),))
_EXTREMUM = Group("extremum", _TWO, _NUMBERS)
_FUNCTION = Group("function", _ONE, ((_REAL,),))
_COMPARISON = Group("comparison", _TWO, _NUMBERS)
_CONNECTIVE = Group("connective", takes=((_BOOL, _BOOL),))
_BINDER = Group("binder", _BOUND, ((_INT, _INT, _REAL),))
_ROUNDING = Group("rounding", _ONE, in_specs=False)
_OPAQUE = Group("opaque", in_specs=False)


class TermOp(StrEnum):
    """A comment tells what a term's `data` holds. In a kernel, any step of arithmetic may have a `Made`."""

    group: Group

    def __new__(cls, text: str, group: Group = _OPAQUE) -> TermOp:
        op = str.__new__(cls, text)
        op._value_, op.group = text, group
        return op

    __repr__ = str.__repr__

    VAR = "var", _NAMED  # (name, lo, hi); the bounds are for integers
    READ = "read", _NAMED  # (tensor, lo, hi), with one index per axis
    INT = "int", _CONSTANT  # the value
    BOOL = "bool", _CONSTANT  # the value
    REAL = "real", _CONSTANT  # a Fraction
    PI = "pi", _CONSTANT._replace(takes=((),))
    LINEAR = "linear", _POLYNOMIAL  # (constant, coefficients) of its arguments, which are monomials
    PRODUCT = "product", _POLYNOMIAL
    FLOORDIV = "floordiv", _INTEGER_DIVISION  # by a positive number, as is the next
    MOD = "mod", _INTEGER_DIVISION
    ADD = "add", _ARITHMETIC  # of integers, these three become polynomials
    SUB = "sub", _ARITHMETIC
    MUL = "mul", _ARITHMETIC
    DIV = "div", _ARITHMETIC._replace(takes=((_REAL, _REAL),))
    MIN = "min", _EXTREMUM
    MAX = "max", _EXTREMUM
    NEG = "neg", _FUNCTION
    ABS = "abs", _FUNCTION
    EXP = "exp", _FUNCTION
    LOG = "log", _FUNCTION
    SQRT = "sqrt", _FUNCTION
    TANH = "tanh", _FUNCTION
    SIGMOID = "sigmoid", _FUNCTION
    ERF = "erf", _FUNCTION
    TO_REAL = "to_real", Group("to_real", _ONE, ((_INT,),))
    LT = "lt", _COMPARISON
    LE = "le", _COMPARISON
    EQ = "eq", _COMPARISON
    AND = "and", _CONNECTIVE  # of two or more, as is the next
    OR = "or", _CONNECTIVE
    NOT = "not", Group("negation", _ONE, ((_BOOL,),))
    ITE = "ite", Group("choice", ("condition", "then", "otherwise"), ((_BOOL, _INT, _INT), (_BOOL, _REAL, _REAL)))
    SUM = "sum", _BINDER  # the variable runs over 0..count-1
    MAXOF = "maxof", _BINDER
    PRODOF = "prodof", _BINDER
    EXISTS = "exists", _BINDER._replace(takes=((_INT, _INT, _BOOL),))

    # Only the prover makes these.
    INF = "inf", Group("inf", in_specs=False)  # the sign
    LITERAL = "literal", Group("literal", _ONE, in_specs=False)  # the float that is read as the operand
    POWER = "power", Group("power", _ONE, in_specs=False)  # the exponent, a Fraction
    ROUND = "round", _ROUNDING  # the dtype; the algebra looks through it
    ROUNDED = "rounded", _ROUNDING  # the dtype; the algebra does not
    MODELLED = "modelled", _ROUNDING  # the dtype; one that the model makes too, which the algebra keeps as an atom
    SIZE = "size", Group("size", _ONE, in_specs=False)  # a bound or None; at least the operand's absolute value
    APPROXIMATION = "approximation", Group("approximation", _TWO, in_specs=False)  # a `Gap`; computed, meant, subject
    GUESS = "guess", Group("guess", _ONE, in_specs=False)  # time; a comparison that rounding may decide either way
    LEAST = "least", _BINDER._replace(takes=(), in_specs=False)  # of integers; over none, any within the body's bounds
    BITWISE = "bitwise", _OPAQUE._replace(fields=_TWO)  # (operation, dtype)
    PACKED = "packed", _OPAQUE  # (dtype, count, time); the floats whose bits an integer holds, then indices
    UNDEFINED = "undefined", _OPAQUE  # (why, time)
    HOLE = "hole", _OPAQUE  # a name; what a loop carries, at its counters and lanes
    STEP = "step", _OPAQUE  # (operation, its data); how a value was computed, whatever its indices

    COMPLEX = "complex", _OPAQUE._replace(fields=_TWO)  # while a model is traced


def _members(group: Group) -> frozenset[TermOp]:
    return frozenset(op for op in TermOp if op.group.name == group.name)


ARITHMETIC = _members(_ARITHMETIC)
BINDERS = _members(_BINDER)
COMPARISONS = _members(_COMPARISON)
CONNECTIVES = _members(_CONNECTIVE)
EXTREMA = _members(_EXTREMUM)
FUNCTIONS = _members(_FUNCTION)
INTEGER_DIVISIONS = _members(_INTEGER_DIVISION)
POLYNOMIALS = _members(_POLYNOMIAL)
ROUNDINGS = _members(_ROUNDING)
DISCRETE = POLYNOMIALS | INTEGER_DIVISIONS | COMPARISONS | CONNECTIVES  # never a real
DISCRETE |= {TermOp.INT, TermOp.BOOL, TermOp.NOT, TermOp.EXISTS}
SPEC_OPS = frozenset(op for op in TermOp if op.group.in_specs)
