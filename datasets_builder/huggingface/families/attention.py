"""Softmax attention, with any window, chunks, sinks and gate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache

from tfe_trl.datasets_builder.huggingface.scopes import Family, Role, Scope, first, makers_of
from tfe_trl.datasets_builder.no_task import Absent
from tfe_trl.datasets_builder.pytorch.contract import ACTIVATION, LOGIT, Contract, within
from tfe_trl.datasets_builder.pytorch.dataflow import LAYOUT, SLICES, Site, Value, chain, cone, origin
from tfe_trl.datasets_builder.pytorch.naming import Named
from tfe_trl.datasets_builder.pytorch.simplify import ONE, bottom_up
from tfe_trl.spec.problem import Problem
from tfe_trl.terms import build as t
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.term import Term
from tfe_trl.terms.term_ops import Sort, TermOp

QUERY_OR_KEY, ATTENDED = 10**3, 10**4  # the greatest magnitudes of those, and of the values
COSTLY_TOKENS = 16384  # at four times as many, the GPU's float64 reference outlasts the timer's limit
M, D, DV, HEADS, KV_HEADS, BLOCK_M = map(t.var, "M D DV HEADS KV_HEADS BLOCK_M".split())


def _contract(site: Site, tokens: int) -> Contract:
    heads, kv_heads = (site.inputs[name].size // tokens // site.last_axis(name) for name in "QK")
    constexprs = {"HEADS": heads, "KV_HEADS": kv_heads, "D": site.last_axis("Q")}
    values = D if site.last_axis("V") == constexprs["D"] else DV
    constexprs |= {values.name: site.last_axis("V"), "BLOCK_M": 64, "BLOCK_N": 32}
    inputs = {
        "Q": within(QUERY_OR_KEY, M, HEADS, D),
        "K": within(QUERY_OR_KEY, M, KV_HEADS, D),
        "V": within(ATTENDED, M, KV_HEADS, values),
        "S": within(LOGIT, HEADS),
        "G": within(ACTIVATION, M, HEADS, values),
    }
    if "G" in site.inputs and site.inputs["G"].size // tokens == heads:
        inputs["G"] = within(ACTIVATION, M, HEADS)
    grid, written_as = (t.cdiv(M, BLOCK_M), HEADS), [D, t.floordiv(HEADS, KV_HEADS)]
    contract = Contract(inputs, (M, HEADS, values), "mhd", constexprs, written_as, grid, {"M": M})
    return replace(contract, name_numbers=_name_numbers, timed=_timed_past_span, is_fused=True)


def _name_scale(term: Term, named: Named) -> Term:
    """The constant factor of the innermost sum, which may be 1, becomes the run-time scalar `scale`."""

    @cache
    def visit(node: Term) -> Term:
        product, factor = node.args if node.op in (TermOp.MUL, TermOp.DIV) else (node, ONE)
        if product.op is TermOp.SUM and product.height == 1 and factor.op is TermOp.REAL and factor.data:
            value = Fraction(repr(float(1 / factor.data))) if node.op is TermOp.DIV else factor.data
            if named.setdefault("scale", value) == value:
                return t.mul(product, t.var("scale", Sort.REAL))
        return t.rebuild(node, [visit(arg) for arg in node.args])

    return visit(term)


def _name_numbers(term: Term, named: Named) -> Term:
    """The scale, and how far back the query m sees the keys j: `m - j < WINDOW`, or `j // CHUNK == m // CHUNK`."""
    m, j = t.var("m"), t.var("j")

    def rule(node: Term) -> Term | None:
        if node.op in (TermOp.LT, TermOp.LE) and node.left.sort is Sort.INT:
            constant, monomials = linear_parts(t.sub(*node.args))
            window = int(node.op is TermOp.LE) - constant
            if monomials == {m: 1, j: -1} and window > 0 and named.setdefault("WINDOW", window) == window:
                return t.lt(t.sub(m, j), t.var("WINDOW"))
        if node.op is TermOp.EQ and node.left.op is TermOp.FLOORDIV and (size := node.left.right).op is TermOp.INT:
            is_chunked = set(node.args) == {t.floordiv(m, size), t.floordiv(j, size)}
            if is_chunked and named.setdefault("CHUNK", size.data) == size.data:
                return t.eq(t.floordiv(j, t.var("CHUNK")), t.floordiv(m, t.var("CHUNK")))
        return None

    return bottom_up(_name_scale(term, named), rule)


def _timed_past_span(spec: Problem) -> Problem:
    """Timed where skipping the keys outside a window or chunk gains: over four it needs 44% of them."""
    span = min((spec.constexprs[name] for name in spec.constexprs.keys() & {"WINDOW", "CHUNK"}), default=0)
    tokens = spec.domains["M"]
    timing = max(tokens.timing, min(4 * span, COSTLY_TOKENS) if span < COSTLY_TOKENS else 0)
    return replace(spec, domains={**spec.domains, "M": replace(tokens, timing=timing)})


@dataclass(frozen=True)
class Attention:
    scores: Value
    weights: Value
    result: Value


def _is_between(value: Value) -> bool:
    return value.is_pointwise or value.kind in LAYOUT | SLICES | {"cat"}


def find_attention(values: list[Value]) -> Attention:
    """A softmax between two batched matrix products."""

    def between(value: Value) -> bool:
        return value.serial >= values[0].serial and _is_between(value)

    for result in values:
        if result.kind == "bmm" and (weights := origin(result.inputs[0], LAYOUT | SLICES)).kind == "_softmax":
            for scores in cone(weights.inputs[0], between):
                if scores.kind in ("bmm", "baddbmm"):
                    return Attention(scores, weights, result)
    raise Absent("the layer has no softmax between two batched matrix products")


def before_repeats(operand: Value, tokens: int) -> Value:
    """The operand of a batched product as it was with one axis each for heads, tokens and features."""
    width = first((n for n in operand.shape[1:] if n != tokens), "the attention has no feature axis")
    shapes = [value for value in chain(operand) if value.shape[-1] == width and tokens in value.shape]
    return first(sorted(reversed(shapes), key=lambda value: value.size), "its products are not over tokens")


def core(scope: Scope) -> Site:
    found = find_attention(scope.values)
    operands = (*found.scores.inputs[-2:], found.result.inputs[1])
    inputs = {name: before_repeats(x, scope.run.tokens) for name, x in zip("QKV", operands, strict=True)}
    beside_scores = cone(found.weights.inputs[0], _is_between)
    learned = [value for value in beside_scores if value.kind == "parameter"]
    inputs |= dict(zip("S", learned, strict=False))  # a sink for each head
    return Site("attn.core", "attention", (found.result.module,), inputs, {"O": found.result})


def _gated_attention(scope: Scope, gate: Site, found: list[Site]) -> Iterator[Site]:
    core = makers_of(found).get(origin(gate.inputs["U"])) if gate.inputs.keys() == {"G", "U"} else None
    if core and core.family == "attention":
        inputs = core.inputs | {"G": gate.inputs["G"]}
        yield Site("attn.gated_core", "attention", core.modules + gate.modules, inputs, {"O": gate.result})


FAMILY = Family(_contract, [Role(50, "attn.core", core)], fusions={"activation": [_gated_attention]}, mixes_tokens=True)
