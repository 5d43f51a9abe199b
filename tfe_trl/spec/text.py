"""A spec's parts as text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms import printing
from tfe_trl.terms.term import Term, subterms
from tfe_trl.terms.term_ops import Sort, TermOp

_LONGEST_REPEATED = 30  # characters


def equation(name: str, index: tuple[Term, ...], value: Term) -> str:
    return f"{name}[{listed(index)}] = {printing.formula(value)}"


class _WithParts(printing.Printer):
    def __init__(self, parts: Mapping[Term, str]) -> None:
        self._parts = parts

    def show(self, term: Term) -> printing.Text:
        return printing.Text(self._parts[term]) if term in self._parts else super().show(term)


def equations(outputs: Mapping[str, tuple[tuple[Term, ...], Term]]) -> str:
    """A line for each long part that is used more than once, and then one for each output."""
    uses: Counter[Term] = Counter(value for _, value in outputs.values())
    uses.update(arg for node in {x for value in list(uses) for x in subterms(value)} for arg in node.args)
    parts: dict[Term, str] = {}
    printer, lines = _WithParts(parts), []

    @cache
    def visit(node: Term) -> None:
        for arg in node.args:
            visit(arg)
        is_part = uses[node] > 1 and node.has_reals and node.op is not TermOp.READ
        if is_part and len(written := printer(node)) > _LONGEST_REPEATED:
            parts[node] = f"t{len(parts) + 1}({', '.join(sorted(x.name for x in node.free))})"
            lines.append(f"{parts[node]} = {written}")

    for name, (index, value) in outputs.items():
        visit(value)
        lines.append(f"{name}[{listed(index)}] = {printer(value)}")
    return "\n".join(lines)


class _WithRoundings(printing.Printer):
    def show(self, term: Term) -> printing.Text:
        return printing.Text(f"{term.data}({self(term.operand)})") if term.op is TermOp.ROUND else super().show(term)


def with_roundings(value: Term) -> str:
    """Such as `bf16(bf16(G[i] * sigmoid(G[i])) * U[i])`."""
    return _WithRoundings()(value)


def listed(terms: tuple[Term, ...]) -> str:
    return ", ".join(map(printing.formula, terms))


def grid(axes: Sequence[Term], sizes: Mapping[str, Term]) -> str:
    return f"({', '.join(_grid_axis(axis, sizes) for axis in axes)}{',' * (len(axes) == 1)})"


def _grid_axis(axis: Term, sizes: Mapping[str, Term]) -> str:
    """As Triton's users write it: cdiv(N, BLOCK)."""
    if axis.op is not TermOp.FLOORDIV:
        return printing.formula(axis)
    count = t.add(t.sub(axis.left, axis.right), 1)
    name = next((name for name, size in sizes.items() if size is count), printing.formula(count))
    return f"cdiv({name}, {printing.formula(axis.right)})"


class Definition(NamedTuple):
    """An output in Lean."""

    name: str  # such as `input_norm.Y`
    parameters: list[tuple[str, str]]  # with their types
    value: Term

    def __str__(self) -> str:
        runs = groupby(self.parameters, lambda parameter: parameter[1])
        groups = " ".join(f"({' '.join(printing.lean_name(n) for n, _ in run)} : {kind})" for kind, run in runs)
        return f"def {self.name} {groups} : {_lean_type(self.value.sort)} :=\n  {printing.lean(self.value)}"


def definition(key: str, output: str, ranks: Mapping[str, int], index: Sequence[Term], value: Term) -> Definition:
    """Its parameters are its index and the names that it uses, with their declared `ranks`, for Lean to check."""
    node = re.sub(r"\W", "_", key.rpartition(":")[2].removeprefix("layers").rpartition("].")[2], flags=re.ASCII)
    used = (*(term for term in subterms(value) if term.op is TermOp.READ), *value.free.difference(index))
    types = {term.name: _lean_type(term.sort) for term in used}
    typed = [(n, "ℤ → " * rank + types[n]) for n, rank in ranks.items() if n in types] + [(x.name, "ℤ") for x in index]
    return Definition(f"{node if node[:1].isalpha() else f'node_{node}'}.{output}", typed, value)


def lean(definitions: Iterable[Definition]) -> str:
    """All of a file but its import."""
    return "\n".join(["open Tfe", "variable {ℝ : Type} [Reals ℝ]", *map(str, definitions)])


def _lean_type(sort: Sort) -> str:
    return "ℤ" if sort is Sort.INT else "ℝ"
