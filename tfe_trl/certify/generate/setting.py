"""The spec and the launch as formulas, just as `statement` has Lean read them."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from fractions import Fraction
from functools import reduce

from tfe_trl.certify.generate import lean_terms as f
from tfe_trl.certify.generate import linear_forms
from tfe_trl.certify.generate.lean_terms import INT, REAL, Formula, apply, eq, le, number
from tfe_trl.certify.statement.syntax import NoProof, fraction
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import printing
from tfe_trl.terms.term import Sort, Term
from tfe_trl.terms.term_ops import EXTREMA, FUNCTIONS, TermOp

_ARITHMETIC = {TermOp.ADD: "+", TermOp.SUB: "-", TermOp.MUL: "*", TermOp.DIV: "/"}
_NAMES = _ARITHMETIC | {TermOp.TO_REAL: "cast", TermOp.ITE: "if"} | {op: str(op) for op in FUNCTIONS | EXTREMA}
_OPERATORS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "/", ast.Mod: "%"}
_OPERATORS |= {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
_Names = Mapping[str, Formula]


class Setting:
    def __init__(self, candidate: Candidate) -> None:
        self.candidate = candidate
        self.tensors = list(candidate.tensors)
        self.dimensions = {
            name: f.variable(f"size{n}", f.DIMENSION_AGE + n) for n, name in enumerate(candidate.domains)
        }
        self._names = self.dimensions | {name: number(value) for name, value in candidate.constexprs.items()}
        self._names |= {name: self.mirror(fraction(value), {}) for name, value in candidate.scalars.items()}
        self.shapes = [tuple(map(self.size, tensor.shape)) for tensor in candidate.tensors.values()]
        self.grid = tuple(map(self.size, candidate.launch.grid))

    def size(self, term: Term) -> Formula:
        return self.mirror(self.candidate.bind(term), self._names)

    def scalar(self, name: str) -> Formula:
        return self._names[name]

    def element(self, tensor: int, index: tuple[Formula, ...]) -> Formula:
        """What an output must hold."""
        output = self.candidate.outputs[self.tensors[tensor]]
        return self.mirror(output.value, self._names | {v.name: i for v, i in zip(output.index, index, strict=True)})

    def read(self, tensor: int, offset: Formula) -> Formula:
        if self.tensors[tensor] not in self.candidate.inputs:
            raise NoProof(f"the kernel reads its output {self.tensors[tensor]}, which the Lean semantics forbids")
        sort = INT if self.candidate.inputs[self.tensors[tensor]].sort is Sort.INT else REAL
        return f.make("read", sort, (offset,), tensor)

    def offset(self, tensor: int, index: tuple[Formula, ...]) -> Formula:
        offset = index[0] if index else number(0)
        for extent, i in zip(self.shapes[tensor][1:], index[1:], strict=True):
            offset = offset * extent + i
        return offset

    def in_range(self, element: Formula) -> Formula:
        tensor = self.candidate.inputs[self.tensors[element.data]]
        lo, hi, *also = (
            number(int(value)) if element.sort == INT else self.mirror(fraction(Fraction(value)), {})
            for value in (tensor.lo, tensor.hi, *tensor.also)
        )
        return f.any_of(le(lo, element) & le(element, hi), *(eq(element, value) for value in also))

    def mirror(self, term: Term, names: _Names) -> Formula:
        op = term.op
        if op is TermOp.READ:
            tensor = self.tensors.index(term.name)
            return self.read(tensor, self.offset(tensor, tuple(self.mirror(arg, names) for arg in term.indices)))
        if term.sort is Sort.INT or not term.has_reals:
            return self._parsed(ast.parse(printing.formula(term), mode="eval").body, names)
        if op is TermOp.VAR:
            return names[term.name]
        if op is TermOp.REAL:
            return _number(printing.lean(term))
        if op is TermOp.PI:
            return f.make("π", REAL)
        if op is TermOp.SUM:
            index = f.variable(f"spec{term.height}")
            body = self.mirror(term.body, {**names, term.variable.name: index})
            return f.total(index, self.mirror(term.count, names), body)
        if op not in _NAMES:
            raise NoProof(f"the generator has no rule for the spec's `{op}`")
        return apply(_NAMES[op], *(self.mirror(arg, names) for arg in term.args))

    def _parsed(self, node: ast.expr, names: _Names) -> Formula:
        """The printer chooses the order of an integer's terms, so its text is read back."""
        args = [self._parsed(child, names) for child in _operands(node)]
        match node:
            case ast.Constant(value=int(value)):
                return number(value)
            case ast.Name(id=name):
                return names[name]
            case ast.BinOp() | ast.UnaryOp(op=ast.USub()):
                result = apply(_OPERATORS.get(type(node.op), "neg"), *args)
                return result if result.free else linear_forms.canonical(result)
            case ast.UnaryOp(op=ast.Not()):
                return ~args[0]
            case ast.BoolOp():
                return f.all_of(*args) if isinstance(node.op, ast.And) else f.any_of(*args)
            case ast.Compare(ops=[comparison]):
                return f.compared(_OPERATORS[type(comparison)], *args)
            case ast.Subscript(value=ast.Name(id=name)):
                tensor = self.tensors.index(name)
                return self.read(tensor, self.offset(tensor, tuple(args)))
            case ast.Call(func=ast.Name(id="min" | "max" as name)):
                return reduce(lambda a, b: apply(name, a, b), args)
        raise NoProof(f"the generator has no rule for the spec's `{ast.unparse(node)}`")


def _operands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Subscript):
        return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    if isinstance(node, ast.Call):
        return node.args
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def _number(text: str) -> Formula:
    if "/" in text:
        numerator, denominator = text.split(" / ")
        return _number(numerator) / _number(denominator)
    if text.startswith("-"):
        return -_number(text[1:])
    return number(int(text), REAL) if text.isdigit() else f.make("decimal", REAL, data=text)
