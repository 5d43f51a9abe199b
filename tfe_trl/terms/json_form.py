"""Terms as JSON data, in plain arithmetic that does not depend on the normal form.

An integer is a number, a variable is its name, and the rest is `[op, argument, ...]`, as in
`["mul", ["read", "X", "i"], ["real", "1/2"]]`.
"""

from __future__ import annotations

import json
import keyword
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import reduce
from typing import Any

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import factors_of, linear_parts
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp
from tfe_trl.terms.term_ops import CONNECTIVES, EXTREMA, INTEGER_DIVISIONS, POLYNOMIALS, SPEC_OPS

MAX_DEPTH = 64
MAX_NODES = 10_000
MAX_INTEGER = 2**63 - 1
MAX_DEGREE = 8  # products of integer sums are multiplied out, so they could grow without end

_APPLIED = {str(op): op for op in TermOp if op.group.takes and op not in BINDERS}


def is_name(value: Any) -> bool:
    """Safe to write as an identifier in Python, Lean and a prompt."""
    if not isinstance(value, str) or keyword.iskeyword(value):
        return False
    return re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,31}", value) is not None


def decode_fraction(data: Any) -> Fraction:
    if not isinstance(data, str) or not re.fullmatch(r"-?[0-9]{1,60}(/[1-9][0-9]{0,59})?", data):
        raise ValueError(f"{brief(data)} is not a fraction such as '1/16'")
    return Fraction(data)


def brief(data: Any) -> str:
    """Untrusted data, short enough for a message."""
    if isinstance(data, list | dict):
        return "a list" if isinstance(data, list) else "an object"
    text = repr(data)
    return text if len(text) <= 40 else text[:39] + "…"


def encode(term: Term) -> Any:
    return encode_over(term, encode)


def encode_over(term: Term, encode: Callable[[Term], Any]) -> Any:
    """Its outermost operation, on what `encode` makes of the arguments."""

    def unordered(terms: tuple[Term, ...]) -> list[Any]:
        return sorted(map(encode, terms), key=json.dumps)

    op = term.op
    if op is TermOp.VAR:
        return term.name
    if op in (TermOp.INT, TermOp.BOOL):
        return term.data
    if op is TermOp.REAL:
        return [op.value, str(term.data)]
    if op is TermOp.READ:
        return [op.value, term.name, *map(encode, term.indices)]
    if op in POLYNOMIALS:
        constant, monomials = linear_parts(term)
        parts = [_chain(TermOp.MUL, [c] * (c != 1) + unordered(factors_of(m))) for m, c in monomials.items()]
        return _chain(TermOp.ADD, sorted(parts, key=json.dumps) + [constant] * (constant != 0))
    if op in CONNECTIVES or (op in EXTREMA and term.sort is Sort.INT):
        return _chain(op, unordered(term.args))
    if op.group.takes:
        return [op.value, *map(encode, term.args)]
    raise ValueError(f"a spec cannot hold the operation {op}")


def _chain(op: TermOp, parts: list[Any]) -> Any:
    return reduce(lambda left, right: [op.value, left, right], parts)


def places(data: Any) -> list[Any]:
    """Each list in an encoded term, in the order in which they open. A subterm is named by its number here."""
    return [data, *(place for part in data for place in places(part))] if isinstance(data, list) else []


def decode(data: Any, variables: Mapping[str, Sort], tensors: Mapping[str, tuple[Sort, int]]) -> Term:
    """The term over these variables and tensors, each with its sort and rank. Raises ValueError on anything else."""
    return Decoder(tensors).term(data, variables, 0)


def decode_places(data: Any, variables: Mapping[str, Sort], tensors: Mapping[str, tuple[Sort, int]]) -> list[Term]:
    """The term at each of its `places`."""
    decoder = Decoder(tensors)
    decoder.term(data, variables, 0)
    return [decoder.decoded[id(place)] for place in places(data)]


class Decoder:
    def __init__(self, tensors: Mapping[str, tuple[Sort, int]]) -> None:
        self.tensors = tensors
        self.nodes = 0
        self.decoded: dict[int, Term] = {}  # by the identity of the data

    def term(self, data: Any, scope: Mapping[str, Sort], depth: int) -> Term:
        term = self.decoded[id(data)] = self._term(data, scope, depth)
        return term

    def _term(self, data: Any, scope: Mapping[str, Sort], depth: int) -> Term:
        self.nodes += 1
        if depth > MAX_DEPTH or self.nodes > MAX_NODES:
            raise ValueError(f"a term is deeper than {MAX_DEPTH} or larger than {MAX_NODES} nodes")
        match data:
            case bool():
                return t.TRUE if data else t.FALSE
            case int() if abs(data) <= MAX_INTEGER:
                return t.integer(data)
            case str() if data in scope:
                return t.var(data, scope[data])
            case ["real", value]:
                return t.real(decode_fraction(value))
            case ["read", str(tensor), *index] if tensor in self.tensors:
                sort, rank = self.tensors[tensor]
                args = [self.term(arg, scope, depth + 1) for arg in index]
                _expect(f"a read of {tensor}", args, ((Sort.INT,) * rank,))
                return t.read(tensor, args, sort)
            case [str(op), name, count, body] if op in BINDERS & SPEC_OPS:
                if not is_name(name) or name in scope or name in self.tensors:
                    raise ValueError(f"{brief(name)} cannot name the variable of a {op}")
                args = [self.term(count, scope, depth + 1), self.term(body, {**scope, name: Sort.INT}, depth + 1)]
                _expect(op, args, tuple(sorts[1:] for sorts in TermOp(op).group.takes))
                return t.binder(TermOp(op), t.var(name), *args)
            case [str(op), *rest] if op in _APPLIED:
                return _apply(_APPLIED[op], [self.term(arg, scope, depth + 1) for arg in rest])
            case ["read", tensor, *_]:
                raise ValueError(f"{brief(tensor)} is not an input tensor")
            case [op, *_]:
                raise ValueError(f"{brief(op)} is not an operation")
        raise ValueError(f"{brief(data)} is not a known name, an integer or an operation")


def _apply(op: TermOp, args: list[Term]) -> Term:
    _expect(op, args, op.group.takes)
    if op in INTEGER_DIVISIONS and args[1].hi <= 0:
        raise ValueError(f"the divisor of a {op} must be positive")
    term = t.CONSTRUCTORS[op](*args)
    if op is TermOp.MUL and term.sort is Sort.INT:
        constant, monomials = linear_parts(term)
        too_long = len(monomials) > MAX_DEPTH or any(len(factors_of(m)) > MAX_DEGREE for m in monomials)
        if too_long or any(abs(c) > MAX_INTEGER for c in (constant, *monomials.values())):
            raise ValueError("a product of integers is too large")
    return term


def _expect(what: str, args: list[Term], signatures: tuple[tuple[Sort, ...], ...]) -> None:
    if tuple(arg.sort for arg in args) not in signatures:
        wanted = " or ".join(f"({', '.join(sorts)})" for sorts in signatures)
        raise ValueError(f"{what} takes {wanted}, not ({', '.join(arg.sort for arg in args[:8])})")
