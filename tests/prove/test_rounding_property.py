"""The rounding analysis on random float programs: its bound holds between a run in 400 bits and emulated GPU runs.

The formula is empty, so no step is handed to the allowance, and the claim is the inequality of `Error` as it stands.
"""

import math
import random
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from functools import cache, reduce

import mpmath
import numpy as np
import pytest
from contracts import SPECS

from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import EXPONENT_ROUNDINGS, FLUSHED, LOG_ABSOLUTE, ROUNDINGS, SUBNORMAL, UNIT
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, TermOp, make, subterms
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.goal import Goal
from tfe_trl.verifier.prove.made import Made
from tfe_trl.verifier.prove.rounding import analysis, arithmetic
from tfe_trl.verifier.prove.rounding import error as errors
from tfe_trl.verifier.prove.rounding.allowance import Allowance
from tfe_trl.verifier.prove.rounding.error import NoBound
from tfe_trl.verifier.prove.rounding.formula import MOST_ROUNDINGS, Formula
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.workspace import Workspace

PROGRAMS, INPUTS, RUNS, WIDTH = 1200, 12, 24, 6
SECOND_ORDER = 1 + 2**-4  # the bound leaves out products of errors
RANGES = {"X": (-(10**7), 10**7), "R": (-8, 8), "W": (Fraction(1, 64), 64)}
CONSTANTS = [1, 1, 2, 3, 0.5, 0.1, 1e-6, 80, 1e4, 2**24, 1e-20, 1e20, 1e30, 1e-30, 2**-126, 1e-40]
LANE = t.var("lane", lo=0, hi=WIDTH - 1)
EVERYWHERE = Scope(t.TRUE)
_NORM = SPECS["add_norm"]
_INPUTS = {name: replace(_NORM.inputs[name], dtype="f32", lo=lo, hi=hi) for name, (lo, hi) in RANGES.items()}
GOAL = Goal(Candidate.plain(replace(_NORM, inputs=_INPUTS)))
mp = mpmath.mp.clone()
mp.prec = 400


def constant(rng):
    return t.real(Fraction(float(np.float32(rng.choice(CONSTANTS) * rng.choice([1, 1, -1])))))


def leaf(rng, index):
    name, column = rng.choice("XRRW"), rng.choice([index, index, t.integer(0), t.integer(1)])
    return constant(rng) if rng.random() < 0.2 else t.read(name, [column] if name == "W" else [0, column])


def program(rng, depth, index=LANE):
    if depth == 0:
        return leaf(rng, index)
    if rng.random() < 0.12:
        variable = t.var(f"r{depth}", lo=0, hi=WIDTH - 1)
        made = Made(rng.choice(["reduce", "loop"]))
        return t.binder(TermOp.SUM, variable, rng.randint(2, WIDTH), program(rng, depth - 1, variable), made)
    a, b, c = program(rng, depth - 1, index), program(rng, rng.randrange(depth), index), constant(rng)
    natural = rng.choice([t.mul(a, a), t.absolute(a), t.exp(a), t.maximum(a, 0)])
    positive = rng.choice([a, t.add(natural, t.real(abs(c.data))), t.add(1, natural)])
    mask = rng.choice([t.lt(index, 3), t.eq(t.mod(index, 2), 0), t.lt(t.read("R", [0, index]), 0)])
    return rng.choice([
        t.add(a, b), t.sub(a, b), t.sub(b, a), t.mul(a, b), t.mul(a, c), t.mul(a, a), t.neg(a), t.absolute(a),
        t.div(b, positive), t.div(a, c), t.sqrt(natural), t.sqrt(positive), t.log(positive), t.log(positive),
        t.exp(a), t.exp(t.neg(natural)), t.unary(TermOp.TANH, a), t.unary(TermOp.ERF, a),
        t.minimum(a, b), t.maximum(a, b), t.ite(mask, a, b), t.ite(mask, a, t.ZERO),
        make(TermOp.ROUND, Sort.REAL, (a,), "bf16"), make(TermOp.ROUND, Sort.REAL, (a,), "bf16"),
        t.sub(t.add(a, b), b), t.sub(t.add(a, c), c), t.sub(t.mul(a, b), t.mul(b, a)), t.div(t.mul(a, c), c),
        t.log(t.exp(a)), t.sub(t.exp(a), 1),
    ])  # fmt: skip


def hard_inputs(rng):
    """For each tensor, a row of nearly equal, nearly opposite, tiny or huge values."""

    def scalar(hi):
        tiny = 2.0 ** rng.uniform(-149, -120), 2.0 ** rng.uniform(-75, -55), 2.0 ** rng.uniform(-26, 0)
        return rng.choice([*tiny, 0, 1, hi, hi * rng.random(), rng.uniform(0, 8), rng.uniform(80, 105)])

    def row(lo, hi, shared):
        near = [shared * (1 + rng.randint(-3, 3) * 2.0 ** rng.choice([-23, -12])) for _ in range(WIDTH)]
        values = rng.choice([near, near, [scalar(hi) for _ in range(WIDTH)]])
        signs = rng.choice([[1], [-1], [1, -1]]) if lo < 0 else [1]
        return np.clip(np.float32([value * rng.choice(signs) for value in values]), lo, hi).astype(float)

    shared = scalar(8)
    return {name: row(float(lo), hi, rng.choice([shared, scalar(hi)])) for name, (lo, hi) in RANGES.items()}


def summands(total):
    return [substitute(total.body, {total.variable: t.integer(i)}) for i in range(total.count.data)]


def is_met(condition, data):
    if not condition.has_reals:
        return condition.data
    return data[condition.left.name][..., condition.left.indices[-1].data] < 0


EXACTLY = {
    TermOp.ADD: mp.fadd, TermOp.SUB: mp.fsub, TermOp.MUL: mp.fmul, TermOp.DIV: mp.fdiv, TermOp.NEG: mp.fneg,
    TermOp.ABS: abs, TermOp.SIZE: abs, TermOp.MIN: min, TermOp.MAX: max, TermOp.ROUND: mp.mpf, TermOp.SQRT: mp.sqrt,
    TermOp.LOG: mp.log, TermOp.TANH: mp.tanh, TermOp.ERF: lambda x: mp.erf(max(-20, min(x, 20))),
    TermOp.EXP: lambda x: mp.exp(max(-1e4, min(x, 1e4))),
}  # fmt: skip


def exact_run(data):
    @cache
    def value(term):
        match term.op:
            case TermOp.REAL:
                return mp.mpf(term.data.numerator) / term.data.denominator
            case TermOp.READ:
                return mp.mpf(data[term.name][term.indices[-1].data])
            case TermOp.ITE:
                test = term.condition
                holds = value(test.left) < value(test.right) if test.has_reals else test.data
                return value(term.then if holds else term.otherwise)
            case TermOp.SUM:
                return mp.fsum(map(value, summands(term)))
        return EXACTLY[term.op](*map(value, term.args))

    return value


ROUGHLY = {
    TermOp.DIV: lambda a, b: np.where(abs(b) > 2.0**126, 0 * a, a / b), TermOp.SQRT: np.sqrt, TermOp.EXP: np.exp,
    TermOp.LOG: np.log, TermOp.TANH: np.tanh, TermOp.ERF: np.vectorize(math.erf),
}  # fmt: skip
WITHOUT_ERROR = {TermOp.NEG: np.negative, TermOp.ABS: np.abs, TermOp.MIN: np.minimum, TermOp.MAX: np.maximum}


class Gpu:
    """Many fp32 runs at once. Each makes its own choice wherever the hardware or the compiler has one."""

    def __init__(self, data, flushes, seed):
        self.data, self.flushes, self.rng = data, flushes, np.random.default_rng(seed)
        self.value = cache(self._value)

    def either(self, a, b):
        return np.where(self.rng.random((RUNS, INPUTS)) < 0.5, a, b)

    def flushed(self, x, may_flush=True):
        return self.either(x, np.where(abs(x) < FLUSHED, 0, x)) if may_flush else x

    def rounded(self, x):
        return self.flushed(x.astype(np.float32).astype(float), self.flushes)

    def operand(self, term):
        return self.flushed(self.value(term), self.flushes)

    def addend(self, term):
        """A product may be fused into the sum that takes it."""
        if term.op is not TermOp.MUL:
            return self.operand(term)
        return self.either(self.operand(term), self.operand(term.left) * self.operand(term.right))

    def total(self, terms):
        """In sequence, backwards, pairwise or shuffled."""

        def add(a, b):
            return self.rounded(a + b)

        def pairwise(xs):
            return xs[0] if len(xs) == 1 else add(pairwise(xs[::2]), pairwise(xs[1::2]))

        xs = [self.addend(term) for term in terms]
        forwards, backwards, shuffled = (reduce(add, order) for order in (xs, xs[::-1], self.rng.permutation(xs)))
        return self.either(self.either(forwards, backwards), self.either(pairwise(xs), shuffled))

    def approximate(self, op, *operands):
        """As far off as it may be, with the last rounding."""
        roundings = ROUNDINGS[op] - 1 + (EXPONENT_ROUNDINGS * np.minimum(abs(operands[0]), 200) * (op is TermOp.EXP))
        result, sign = ROUGHLY[op](*map(self.flushed, operands)), self.either(-UNIT, UNIT)
        return self.flushed(self.rounded(result * (1 + sign * roundings) + sign * LOG_ABSOLUTE * (op is TermOp.LOG)))

    def _value(self, term):
        match term.op:
            case TermOp.REAL:
                return np.full((RUNS, INPUTS), float(term.data))
            case TermOp.READ:
                return np.tile(self.data[term.name][:, term.indices[-1].data], (RUNS, 1))
            case TermOp.ITE:
                return np.where(is_met(term.condition, self.data), *map(self.value, term.arms))
            case TermOp.SUM:
                return self.total(summands(term))
            case TermOp.ADD | TermOp.SUB:
                a, b = map(self.addend, term.args)
                return self.rounded(a + b if term.op is TermOp.ADD else a - b)
            case TermOp.MUL:
                return self.rounded(self.operand(term.left) * self.operand(term.right))
            case TermOp.ROUND:
                x = self.value(term.operand)
                spacing = np.ldexp(1.0, np.maximum(np.frexp(x)[1], -125) - 8)
                return self.rounded(np.rint(x / spacing) * spacing)
        operands = map(self.value, term.args)
        return WITHOUT_ERROR[term.op](*operands) if term.op in WITHOUT_ERROR else self.approximate(term.op, *operands)


class Trial:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.seed, self.flushes, self.lane = seed, seed % 2 == 1, t.integer(rng.randrange(WIDTH))
        self.term = program(rng, rng.choice([1, 2, 2, 3, 3, 4]))
        self.ranges = Workspace(GOAL, self.flushes).ranges
        self.runs = cache(self._runs)

    def bound(self):
        """If the ranges and the analysis give one that some formula could allow."""
        if self.ranges.trouble(self.term, EVERYWHERE, "f32"):
            return None
        steps = analysis.Analysis(self.ranges, Allowance(self.ranges, Formula(t.ZERO), "bf16"), self.flushes)
        try:
            error = steps.of(self.term, analysis.Where(EVERYWHERE))
            steps.check_presumed()
        except (NoBound, Unsupported):
            return None
        return error if error.relative + error.depth <= MOST_ROUNDINGS and error.underflow < math.inf else None

    def _runs(self):
        """For each input, the exact run and the GPU's results."""
        rng = random.Random(f"inputs {self.seed}")
        inputs = [hard_inputs(rng) for _ in range(INPUTS)]
        gpu = Gpu({name: np.array([data[name] for data in inputs]) for name in RANGES}, self.flushes, self.seed)
        with np.errstate(all="ignore"):
            results = gpu.value(substitute(self.term, {LANE: self.lane}))
        return [(data, exact_run(data), results[:, i]) for i, data in enumerate(inputs)]

    def breach(self, error):
        term, terms, size = (substitute(x, {LANE: self.lane}) for x in (self.term, error.terms, error.size))
        for data, exact, results in self.runs():
            value = exact(term)
            allowed = UNIT * (error.relative * abs(value) + error.depth * exact(terms) + error.offset)
            allowed += error.coarse * abs(value) + error.underflow
            gap = max(abs(mp.mpf(result) - value) for result in (results.min(), results.max()))
            is_sized = max(abs(value), exact(terms)) <= exact(size) * SECOND_ORDER + error.underflow
            if not (np.isfinite(results).all() and gap <= allowed * SECOND_ORDER + 2.0**-300 and is_sized):
                numbers = {"value": value, "gap": gap, "allowed": allowed, "size": exact(size)}
                return self.seed, term, {name: float(x) for name, x in numbers.items()}, data
        return None


trial = cache(Trial)


def bounded():
    return ((each, error) for each in map(trial, range(PROGRAMS)) if (error := each.bound()) is not None)


def breaches():
    return filter(None, (each.breach(error) for each, error in bounded()))


def test_no_run_is_further_off_than_the_bound():
    assert next(breaches(), None) is None


def test_enough_programs_of_every_kind_get_a_bound():
    found = list(bounded())
    ops = Counter(op for each, _ in found for op in {node.op for node in subterms(each.term)})
    parts = Counter(part for _, error in found for part in ("depth", "offset", "coarse") if getattr(error, part))
    assert len(found) > PROGRAMS / 2
    assert min(ops[op] for op in (*ROUNDINGS, *WITHOUT_ERROR, TermOp.ITE, TermOp.SUM, TermOp.ROUND)) >= 30, ops
    assert len(parts) == 3 and min(parts.values()) >= 20, parts


_product = errors.product
WEAKENED = {
    "nothing cancels": (errors, "cancelling_sum", errors.worse),
    "a product has only one factor's error": (errors, "product", lambda a, b: _product(a, b._replace(relative=0))),
    "a reduction is exact": (arithmetic, "roundings_of_sum", lambda total: 0),
    "a division is rounded correctly": (arithmetic, "ROUNDINGS", ROUNDINGS | {TermOp.DIV: 1}),
    "an exponent is not scaled": (analysis, "EXPONENT_ROUNDINGS", 0),
    "a logarithm has no absolute error": (analysis, "LOG_ABSOLUTE", 0),
    "nothing is flushed": (analysis, "FLUSHED", SUBNORMAL),
    "a coarse rounding may be amplified": (arithmetic, "refuse_stray", lambda rounding, follower: None),
}


@pytest.mark.parametrize("rule", WEAKENED)
def test_a_weakened_rule_is_caught(monkeypatch, rule):
    monkeypatch.setattr(*WEAKENED[rule])
    assert next(breaches(), None) is not None
