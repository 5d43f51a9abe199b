"""Operators and library functions, on constants and on integers that vary with the shape."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.shapes import fixed, settled
from tfe_trl.answer.kernel import constants
from tfe_trl.answer.kernel.refusals import InvalidKernel
from tfe_trl.answer.known_values import is_literal
from tfe_trl.spec import limits
from tfe_trl.terms import build as t
from tfe_trl.terms.integers import factors_of, linear_parts
from tfe_trl.terms.term import Term


@dataclass(frozen=True)
class Quotient:
    """A float that varies with the shape, as `1.0 / n` does. For any other use than these, the shape is fixed."""

    dividend: Term | int | float
    divisor: Term | int  # positive

    def rounded(self, path: str) -> Term | int | None:
        """By `math.ceil`, `math.floor` or `int`, where Python's float is too near the exact quotient to differ."""
        if isinstance(self.dividend, float) or not 0 <= (whole := t.lift(self.dividend)).lo <= whole.hi < 2**52:
            return None
        return simplest(_quotient(whole, self.divisor, t.cdiv if path == "math.ceil" else t.floordiv))


def simplest(term: Term) -> Term | int:
    if max(-term.lo, term.hi) >= 2**limits.MAX_INTEGER_BITS:
        raise Unreadable(f"an integer has more than {limits.MAX_INTEGER_BITS} bits")
    return int(term.lo) if term.lo == term.hi else term


def _divisor(value: Term | int) -> int:
    if (divisor := fixed(value)) <= 0:
        raise Unreadable("a size is divided by a number that is not positive")
    return divisor


def _quotient(a: Term | int, b: Term | int, inexact: Callable[[Term | int, int], Term] = t.floordiv) -> Term:
    """`M * N // M` is `N`. A guess counts only if it multiplies back."""
    if isinstance(b, Term) and b.lo > 0:
        divisor, coefficient = next(iter(linear_parts(b)[1].items()))
        for monomial, times in linear_parts(t.lift(a))[1].items():
            rest = Counter(factors_of(monomial)) - Counter(factors_of(divisor))
            if t.mul(ratio := reduce(t.mul, rest.elements(), t.integer(times // coefficient)), b) is a:
                return ratio
    return inexact(a, _divisor(b))


_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Term]] = {
    ast.Add: t.add,
    ast.Sub: t.sub,
    ast.Mult: t.mul,
    ast.FloorDiv: _quotient,
    ast.Mod: lambda a, b: t.mod(a, _divisor(b)),
}
_FUNCTIONS: dict[str, Callable[[Any, Any], Term]] = {
    "min": t.minimum,
    "max": t.maximum,
    "triton.cdiv": lambda a, b: _quotient(a, b, t.cdiv),
}


def _vary(values: Sequence[Any]) -> bool:
    return any(isinstance(x, Term) for x in values) and all(isinstance(x, Term | int) for x in values)


def _constant(value: Any) -> ast.Constant:
    if isinstance(value, Quotient):
        value = constant(value.dividend) / fixed(value.divisor)
    value = fixed(value) if isinstance(value, Term) else value
    if not is_literal(value):
        raise Unreadable("only numbers can be computed with")
    return ast.Constant(value)


def _folded(node: ast.expr) -> Any:
    """By the evaluator of a kernel's own constants, with its limits. A name in `node` is a library's path."""
    evaluator = constants.Evaluator(lambda _: None, lambda part: part.id if isinstance(part, ast.Name) else None)
    try:
        return evaluator.evaluate(ast.fix_missing_locations(node))
    except InvalidKernel as error:
        message = str(error).rstrip(".")
        if message.startswith("Only"):
            message = f"`{ast.unparse(node)}` cannot be computed here"
        raise Unreadable(message[0].lower() + message[1:]) from None


def unary(op: ast.unaryop, value: Any) -> Any:
    if isinstance(op, ast.Not):
        return not truth(value)
    if isinstance(value, Term) and isinstance(op, ast.USub):
        return t.neg(value)
    return _folded(ast.UnaryOp(op, _constant(value)))


def binary(op: ast.operator, a: Any, b: Any) -> Any:
    if _vary([a, b]) and type(op) in _OPERATORS:
        return simplest(_OPERATORS[type(op)](*(int(x) if isinstance(x, bool) else x for x in (a, b))))
    is_positive = (isinstance(b, Term) or type(b) is int) and t.lift(b).lo > 0
    if isinstance(op, ast.Div) and is_positive and (_vary([a, b]) or (type(a) is float and isinstance(b, Term))):
        return Quotient(a, b)
    return _folded(ast.BinOp(_constant(a), op, _constant(b)))


def compare(op: ast.cmpop, a: Any, b: Any) -> bool:
    if _vary([a, b]):
        gap = t.sub(a, b)
        if isinstance(op, ast.Eq | ast.NotEq):
            return compare(op, settled(gap, _sign), 0)
        return settled(gap, lambda number: compare(op, number, 0))
    return bool(_folded(ast.Compare(_constant(a), [op], [_constant(b)])))


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)


def truth(value: Any) -> bool:
    return bool(settled(value, _sign) if isinstance(value, Term) else _constant(value).value)


def call(path: str, arguments: Sequence[Any]) -> Any:
    def on_constants(*values: Any) -> Any:
        return _folded(ast.Call(ast.Name(path), list(map(_constant, values)), []))

    if _vary(arguments) and path in _FUNCTIONS and (len(arguments) == 2 or (len(arguments) > 2 and "." not in path)):
        return simplest(reduce(_FUNCTIONS[path], arguments))
    if _vary(arguments) and path == "triton.next_power_of_2" and len(arguments) == 1:
        return settled(arguments[0], on_constants)
    match path, arguments:
        case "float", [Term() as whole]:
            return Quotient(whole, 1)
        case "math.ceil" | "math.floor" | "int", [Quotient() as x] if (rounded := x.rounded(path)) is not None:
            return rounded
    return on_constants(*arguments)


def constant(value: Any) -> Any:
    """With any size that varies fixed."""
    return _constant(value).value if isinstance(value, Term | Quotient) else value
