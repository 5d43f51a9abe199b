"""Constant expressions, evaluated here within bounds so that Python never evaluates them."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tfe_trl.answer.kernel.refusals import InvalidKernel
from tfe_trl.answer.known_values import Dtype, library_constant
from tfe_trl.spec import allowed, limits

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert, ast.Not: operator.not_,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}  # fmt: skip


def _next_power_of_2(n: int) -> int:
    if operator.index(n) > 2**64:
        raise ValueError("`triton.next_power_of_2` is right only up to 2**64")
    return 1 << (n - 1).bit_length() if n > 0 else 0


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{path: getattr(math, path.removeprefix("math.")) for path in allowed.MATH_FUNCTIONS},
    **{function.__name__: function for function in (float, int, bool, abs, len, min, max)},
    "tl.constexpr": lambda value: value,
    "triton.cdiv": lambda a, b: (operator.index(a) + b - 1) // b,
    "triton.next_power_of_2": _next_power_of_2,
}


def check_size(value: object, line: int | None) -> None:
    if isinstance(value, int) and value.bit_length() > limits.MAX_INTEGER_BITS:
        raise InvalidKernel(f"A constant has more than {limits.MAX_INTEGER_BITS} bits.", line)
    if isinstance(value, str | tuple) and _length(value) > limits.MAX_SEQUENCE_LENGTH:
        raise InvalidKernel(f"A string or tuple has more than {limits.MAX_SEQUENCE_LENGTH} items.", line)


def _length(value: object) -> int:
    if isinstance(value, tuple):
        return len(value) + sum(map(_length, value))
    return len(value) if isinstance(value, str) else 0


def check_operation(op: ast.operator, left: object, right: object, line: int | None) -> None:
    """Refuse beforehand what would take too long or too much memory to compute, even from small operands."""
    if isinstance(op, ast.Pow | ast.LShift) and isinstance(left, int) and isinstance(right, int):
        grows = abs(left) > 1 if isinstance(op, ast.Pow) else left != 0
        if grows and right > limits.MAX_INTEGER_BITS:
            raise InvalidKernel(f"A constant has more than {limits.MAX_INTEGER_BITS} bits.", line)
    if isinstance(left, str) or isinstance(right, str):
        raise InvalidKernel("Arithmetic on strings is not allowed in a kernel.", line)
    for items, count in ((left, right), (right, left)):
        if isinstance(items, tuple) and isinstance(count, int) and len(items) * count > limits.MAX_SEQUENCE_LENGTH:
            raise InvalidKernel(f"A string or tuple has more than {limits.MAX_SEQUENCE_LENGTH} items.", line)


@dataclass(frozen=True)
class Evaluator:
    constant: Callable[[ast.Name], Any]  # the value of a module-level name
    path: Callable[[ast.expr], str | None]  # the library name that an expression spells, if any

    def evaluate(self, node: ast.expr) -> Any:
        try:
            value = self._compute(node)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise InvalidKernel(f"A constant cannot be computed: {error}.", node.lineno) from None
        if not isinstance(value, int | float | str | tuple | Dtype | None):
            raise InvalidKernel("A constant must be a number, a string, a dtype or a tuple of those.", node.lineno)
        check_size(value, node.lineno)
        return value

    def _compute(self, node: ast.expr) -> Any:
        if (known := library_constant(self.path(node))) is not None:
            return known
        match node:
            case ast.Constant(value):
                return value
            case ast.Name():
                return self.constant(node)
            case ast.Attribute(constexpr, "value"):
                return self.evaluate(constexpr)
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self.evaluate, items))
            case ast.Subscript(sequence, index):
                return self.evaluate(sequence)[self.evaluate(index)]
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self.evaluate(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                a, b = self.evaluate(left), self.evaluate(right)
                check_operation(op, a, b, node.lineno)
                return _OPERATORS[type(op)](a, b)
            case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.evaluate(left), self.evaluate(right))
            case ast.IfExp(test, then, otherwise):
                return self.evaluate(then if self.evaluate(test) else otherwise)
            case ast.Call(function, arguments, []) if (name := self.path(function)) in _FUNCTIONS:
                return _FUNCTIONS[name](*map(self.evaluate, arguments))
        raise InvalidKernel("Only a constant expression can stand here.", node.lineno)
