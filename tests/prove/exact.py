"""A slow evaluator of terms in 60 digits, which shares nothing with the prover's rules."""

import math
import operator
from functools import reduce

import mpmath

mp = mpmath.mp.clone()
mp.dps = 60
LONGEST_RANGE = 40  # a canonical sum runs over 2^40 coordinates, of which a test's domain has only the first few

FUNCTIONS = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv, "neg": operator.neg,
    "floordiv": operator.floordiv, "mod": operator.mod, "min": min, "max": max, "abs": abs,
    "lt": operator.lt, "le": operator.le, "eq": operator.eq, "not": operator.not_,
    "and": lambda *parts: all(parts), "or": lambda *parts: any(parts), "product": lambda *parts: math.prod(parts),
    "exp": mp.exp, "log": mp.log, "sqrt": mp.sqrt, "tanh": mp.tanh, "erf": mp.erf, "sigmoid": mp.sigmoid,
    "to_real": mp.mpf, "round": lambda x: x, "literal": lambda x: x,
}  # fmt: skip


def number(fraction):
    return mp.mpf(fraction.numerator) / fraction.denominator


def value(term, values, read=None):
    """`values` maps variables to numbers, and `read(tensor, index)` gives an element."""
    done = {}

    def visit(node):
        if node not in done:
            done[node] = compute(node)
        return done[node]

    def compute(node):
        op, args = node.op, node.args
        if op in FUNCTIONS:
            return FUNCTIONS[op](*map(visit, args))
        if op in ("sum", "maxof", "exists"):
            count = min(visit(args[1]), LONGEST_RANGE)
            elements = [value(args[2], {**values, args[0]: i}, read) for i in range(count)]
            if op == "maxof":
                return reduce(lambda a, b: b if mp.isnan(b) else max(a, b), elements, mp.ninf)
            return any(elements) if op == "exists" else sum(elements, mp.zero)
        return {
            "int": lambda: node.data,
            "bool": lambda: node.data,
            "real": lambda: number(node.data),
            "pi": lambda: +mp.pi,
            "inf": lambda: mp.inf * node.data,
            "var": lambda: values[node],
            "read": lambda: read(node.name, tuple(map(visit, args))),
            "linear": lambda: node.data[0] + sum(c * visit(arg) for c, arg in zip(node.data[1], args, strict=True)),
            "ite": lambda: visit(args[1] if visit(args[0]) else args[2]),
            "power": lambda: visit(args[0]) ** (int(node.data) if node.data.denominator == 1 else number(node.data)),
        }[op]()

    return visit(term)


def close(a, b):
    return abs(a - b) <= mp.mpf(10) ** -35 * (1 + abs(a) + abs(b))
