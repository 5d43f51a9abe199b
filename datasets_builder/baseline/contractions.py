"""Kernels on a 2-D grid, whose sums are `tl.dot`s."""

from __future__ import annotations

from tfe_trl.datasets_builder.baseline.writer import NEGATIVE_INFINITY, Writer
from tfe_trl.datasets_builder.errors import NoBaseline
from tfe_trl.terms import build as t
from tfe_trl.terms.printing import Text
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, subterms

DOWN, ACROSS = "[:, None]", "[None, :]"
LEAST_DOT = 16

_TRITON_TYPES = {"bf16": "tl.bfloat16", "f16": "tl.float16", "f32": "tl.float32"}


def matrix_product(w: Writer) -> None:
    """Any elementwise function of one sum of products."""
    (name, output), *others = w.spec.outputs.items()
    sums = [term for term in subterms(output.value) if term.op == "sum"]
    if others or len(sums) != 1 or len(w.index) != 2:
        raise NoBaseline("a contraction of this form")
    (m, n), (k, count, body) = w.index, sums[0].args
    left, right = _factors(body, m, n)
    w.define_block(m, f"{w.program_id(0)} * BLOCK_M", "BLOCK_M", w.shape[0], DOWN)
    w.define_block(n, f"{w.program_id(1)} * BLOCK_N", "BLOCK_N", w.shape[1], ACROSS)
    acc = w.assign("acc", "tl.zeros((BLOCK_M, BLOCK_N), tl.float32)", sums[0])
    with w.loop(w(count), "BLOCK_K") as start:
        steps = w.define_block(k, start, "BLOCK_K", count)
        a, b = _tile(w, left, {k: steps + ACROSS}), _tile(w, right, {k: steps + DOWN})
        w.line(f"{acc} = tl.dot({a}, {b}, {acc})")
    w.store(name, output.value)


def softmax_weighted(w: Writer) -> None:
    """Σ exp(s) · v / Σ exp(s) over the keys up to each query, where s is a function of one product of matrices."""
    (name, output), *others = w.spec.outputs.items()
    if others or len(w.index) != 3:
        raise NoBaseline("a weighted mean of this form")
    m, h, d = w.index
    j, score, value = _weighted_mean(output.value, m)
    products = [term for term in subterms(score) if term.op == "sum"]
    if len(products) != 1 or products[0].args[1] is not w.shape[2] or w.spec.bind(w.shape[2]).lo < LEAST_DOT:
        raise NoBaseline(f"scores that are not one product over at least {LEAST_DOT} features")
    query, key = _factors(substitute(products[0].args[2], {products[0].args[0]: d}), m, j)

    w.define_block(m, f"{w.program_id(0)} * BLOCK_M", "BLOCK_M", w.shape[0], DOWN)
    w.define(h, w.program_id(1), w.shape[1])
    for part in dict.fromkeys((*key.args, *value.args)):
        if part.args and part.free.isdisjoint((j, d)):
            w.assign("group", w(part), part)
    features = w.define_whole(d, w.shape[2])
    q = _tile(w, query, {d: features + ACROSS})
    top = w.assign("top", f"tl.full((BLOCK_M,), {NEGATIVE_INFINITY}, tl.float32)")
    total = w.assign("total", "tl.zeros((BLOCK_M,), tl.float32)")
    acc = w.assign("acc", f"tl.zeros((BLOCK_M, {w(w.lane_count(w.shape[2]))}), tl.float32)")
    with w.loop(f"tl.minimum((tl.program_id(0) + 1) * BLOCK_M, {w(w.shape[0])})", "BLOCK_N") as start:
        keys = w.define_block(j, start, "BLOCK_N", w.shape[0])
        w.known[products[0]] = Text(f"tl.dot({q}, {_tile(w, key, {d: features + DOWN, j: keys + ACROSS})})")
        s = w.assign("s", f"tl.where({keys}{ACROSS} <= {w(m)}, {w(score)}, {NEGATIVE_INFINITY})")
        new = w.assign("new", f"tl.maximum({top}, tl.max({s}, 1))")
        decay = w.assign("decay", f"tl.exp({top} - {new})")
        p = w.assign("p", f"tl.exp({s} - {new}{DOWN})")
        v = _tile(w, value, {j: keys + DOWN, d: features + ACROSS})
        dtype = _TRITON_TYPES[w.spec.inputs[value.name].dtype]
        w.line(f"{total} = {total} * {decay} + tl.sum({p}, 1)")
        w.line(f"{acc} = {acc} * {decay}{DOWN} + tl.dot({p}.to({dtype}), {v})")
        w.line(f"{top} = {new}")
    result = t.var(acc, Sort.REAL)
    w.known |= {d: Text(features + ACROSS), result: w.infix("div", Text(acc), Text(total + DOWN))}
    w.store(name, result)


def _weighted_mean(term: Term, m: Term) -> tuple[Term, Term, Term]:
    """(j, s, v) of Σ j ≤ m, exp(s) · v / Σ j ≤ m, exp(s)"""
    if term.op == "div" and term.args[0].op == "sum":
        j, count, body = term.args[0].args
        if body.op == "mul" and body.args[0].op == "exp" and body.args[1].op == "read" and count is t.add(m, 1):
            weight, value = body.args
            if term.args[1] is t.binder("sum", j, count, weight):
                return j, weight.args[0], value
    raise NoBaseline("attention with another mask than the causal one, such as a sliding window")


def _factors(body: Term, row: Term, column: Term) -> tuple[Term, Term]:
    """The two reads of a product: the one along the result's rows, and the one along its columns."""
    if body.op == "mul" and all(factor.op == "read" for factor in body.args):
        for left, right in (body.args, reversed(body.args)):
            if row in left.free - right.free and column in right.free - left.free:
                return left, right
    raise NoBaseline("a sum that is not a product of two matrices")


def _tile(w: Writer, read: Term, lanes: dict[Term, str]) -> str:
    """A matrix in its own dtype, with these variables laid along its axes."""
    w.known |= {variable: Text(text) for variable, text in lanes.items()}
    return w.load(read, widen=False).text
