"""Terms as text: a formula for people, a Python expression, or Lean."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import ClassVar, NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import factors_of, linear, linear_parts
from tfe_trl.terms.interpreting import TermInterpreter
from tfe_trl.terms.term import Sort, Term, TermOp
from tfe_trl.terms.term_ops import COMPARISONS

# How tightly a piece of text binds.
CHOICE, OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGN, CALL, ATOM = range(10)

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NEGATED = {"lt": "ge", "le": "gt", "eq": "ne"}


class Text(NamedTuple):
    text: str
    level: int = ATOM

    def within(self, level: int) -> str:
        """As an operand that must bind at least this tightly."""
        return self.text if self.level >= level else f"({self.text})"


def decimal(value: Fraction) -> str | None:
    """The exact decimal, where a float prints as it."""
    if value.denominator == 1:
        return str(value)
    text = repr(float(value))
    return text.replace("e-0", "e-") if Fraction(Decimal(text)) == value else None


class Printer(TermInterpreter):
    """Python's notation. A dialect overrides the symbols and the pieces that it writes otherwise."""

    symbols: ClassVar[Mapping[str, str]] = {
        "add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%", "and": "and", "or": "or",
        "not": "not ", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=", "pi": "pi",
    }  # fmt: skip

    def __call__(self, term: Term) -> str:
        return self.show(term).text

    def show(self, term: Term) -> Text:
        return self.rules[term.op](self, term)

    def on_constant(self, term: Term) -> Text:
        if term.sort is not Sort.REAL:
            return Text(str(term.data), SIGN if term.data < 0 else ATOM)
        return Text(self.symbols[term.op]) if term is t.PI else self.number(term.data)

    def on_arithmetic(self, term: Term) -> Text:
        return self.infix(term.op, self.show(term.left), self.show(term.right))

    def on_comparison(self, term: Term) -> Text:
        return self.comparison(term.op, term.left, term.right)

    def on_not(self, term: Term) -> Text:
        if term.operand.op in COMPARISONS:
            return self.comparison(_NEGATED[term.operand.op], term.operand.left, term.operand.right)
        return Text(self.symbols[term.op] + self.show(term.operand).within(CALL), NOT)

    def on_function(self, term: Term) -> Text:
        return Text("-" + self.show(term.operand).within(CALL), SIGN) if term.op is TermOp.NEG else self.call(term)

    on_integer_division, on_extremum = on_arithmetic, on_function

    def infix(self, op: str, left: Text, right: Text) -> Text:
        level = SUM if op in (TermOp.ADD, TermOp.SUB) else PRODUCT
        return Text(f"{left.within(level)} {self.symbols[op]} {right.within(level + 1)}", level)

    def on_polynomial(self, term: Term) -> Text:
        constant, monomials = linear_parts(term)
        parts = []
        for monomial, coefficient in monomials.items():
            factors = sorted(map(self.show, factors_of(monomial)), key=_indices_first)
            product, *rest = [Text(str(abs(coefficient)))] * (abs(coefficient) != 1) + factors
            for factor in rest:
                product = self.infix("mul", product, factor)
            parts.append((coefficient < 0, product))
        parts.sort(key=lambda part: (part[0], _indices_first(part[1])))
        if constant:
            parts.insert(0 if constant > 0 and parts[0][0] else len(parts), (constant < 0, Text(str(abs(constant)))))
        negative, total = parts[0]
        if negative:
            total = Text("-" + total.within(CALL), SIGN)
        for negative, part in parts[1:]:
            total = self.infix("sub" if negative else "add", total, part)
        return total

    def comparison(self, op: str, left: Term, right: Term) -> Text:
        if left.sort is Sort.INT:
            op, left, right = _balanced(op, left, right)
        return Text(f"{self.show(left).within(SUM)} {self.symbols[op]} {self.show(right).within(SUM)}", COMPARISON)

    def on_connective(self, term: Term) -> Text:
        parts = sorted(self.show(arg).within(NOT) for arg in term.args)
        return Text(f" {self.symbols[term.op]} ".join(parts), AND if term.op is TermOp.AND else OR)

    def on_var(self, term: Term) -> Text:
        return Text(term.name)

    def number(self, value: Fraction) -> Text:
        text = decimal(value)
        if text is None:
            return Text(f"{value.numerator} / {value.denominator}", PRODUCT)
        return Text(text, SIGN if value < 0 else ATOM)

    def on_to_real(self, term: Term) -> Text:
        return self.show(term.operand)

    def on_ite(self, term: Term) -> Text:
        condition, then, otherwise = map(self.show, term.args)
        return Text(f"{then.within(OR)} if {condition.within(OR)} else {otherwise.text}", CHOICE)

    def on_read(self, term: Term) -> Text:
        return Text(f"{term.name}[{', '.join(map(self, term.indices))}]")

    def call(self, term: Term) -> Text:
        return Text(f"{term.op}({', '.join(map(self, term.args))})")

    def on_binder(self, term: Term) -> Text:
        variable, count, body = map(self, term.args)
        function = {TermOp.SUM: "sum", TermOp.MAXOF: "max", TermOp.PRODOF: "prod", TermOp.EXISTS: "any"}[term.op]
        return Text(f"{function}({body} for {variable} in range({count}))")


def _indices_first(part: Text) -> tuple[bool, str]:
    return not part.text[0].islower(), part.text


def _balanced(op: str, left: Term, right: Term) -> tuple[str, Term, Term]:
    """The same comparison of integers with no negative coefficient, and any constant on the right."""
    constant, monomials = linear_parts(t.sub(left, right))
    above = {m: c for m, c in monomials.items() if c > 0}
    below = {m: -c for m, c in monomials.items() if c < 0}
    if not above:
        return _MIRRORED[op], linear(0, below), t.integer(constant)
    return op, linear(0, above), linear(-constant, below)


class _WithoutBuiltins(Printer):
    def show(self, term: Term) -> Text:
        if term.sort is Sort.REAL or term.op in (TermOp.READ, TermOp.EXISTS):
            raise ValueError(f"{term.op} has no place in an expression over dimensions")
        return super().show(term)

    def call(self, term: Term) -> Text:
        a, b = sorted(self.show(arg).within(SUM) for arg in term.args)
        return Text(f"{a} if {a} {'<' if term.op is TermOp.MIN else '>'} {b} else {b}", CHOICE)


class _Lean(Printer):
    symbols: ClassVar[Mapping[str, str]] = {
        **Printer.symbols,
        "floordiv": "/", "and": "∧", "or": "∨", "not": "¬", "le": "≤", "ge": "≥", "eq": "=", "ne": "≠", "pi": "π",
    }  # fmt: skip

    def on_var(self, term: Term) -> Text:
        return Text(lean_name(term.name))

    def comparison(self, op: str, left: Term, right: Term) -> Text:
        if left.sort is Sort.INT:
            return super().comparison(op, left, right)
        # Without the ascription Lean would compare two literals as natural numbers.
        return Text(f"({self(left)} : ℝ) {self.symbols[op]} {self.show(right).within(SUM)}", COMPARISON)

    def on_to_real(self, term: Term) -> Text:
        # Lean pushes a coercion to the leaves, which would turn a floor division into a real one.
        inner = self(term.operand)
        return Text(f"↑{inner}" if term.operand.op is TermOp.VAR else f"↑({inner} : ℤ)", CALL)

    def on_ite(self, term: Term) -> Text:
        condition, then, otherwise = map(self.show, term.args)
        return Text(f"if {condition.text} then {then.within(OR)} else {otherwise.text}", CHOICE)

    def on_read(self, term: Term) -> Text:
        return self.apply(lean_name(term.name), term)

    def call(self, term: Term) -> Text:
        return self.apply(term.op, term)

    def apply(self, function: str, term: Term) -> Text:
        return Text(" ".join([function, *(self.show(arg).within(ATOM) for arg in term.args)]), CALL)

    def on_binder(self, term: Term) -> Text:
        variable, count, body = map(self.show, term.args)
        if term.op is TermOp.PRODOF:
            factors = f"(indices {count.within(ATOM)}).map fun {variable.text} => ({body.text} : ℝ)"
            return Text(f"({factors}).foldl (· * ·) 1", CALL)
        symbol = {TermOp.SUM: "∑", TermOp.MAXOF: "⨆", TermOp.EXISTS: "⋁"}[term.op]
        return Text(f"{symbol} {variable.text} < {count.within(SUM)}, {body.text}", CHOICE)


def lean_name(name: str) -> str:
    """Quoted unless it cannot be one of Lean's keywords."""
    plain = len(name) == 1 or name.isupper() or name in ("eps", "scale")
    return name if plain else f"«{name}»"


def formula(term: Term) -> str:
    """In Python's notation, with the usual names of functions."""
    return Printer()(term)


def python_expression(term: Term) -> str:
    """An integer or boolean term that `eval` accepts with no builtins, such as `M % 2 == 1`."""
    return _WithoutBuiltins()(term)


def lean(term: Term) -> str:
    """Against the Lean package `Tfe`, with integers in ℤ and reals in ℝ."""
    return _Lean()(term)
