"""The rewrite rules for reals, against evaluation in 60 digits."""

import random
from fractions import Fraction

import numpy as np
import pytest
from contracts import SPECS
from prove.exact import close, mp, value

from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.terms.build import MINUS_INFINITY, ZERO
from tfe_trl.verifier import intervals
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.execution.accumulators import Accumulators
from tfe_trl.verifier.prove.execution.floats import single
from tfe_trl.verifier.prove.execution.literals import Readings
from tfe_trl.verifier.prove.goal import Goal
from tfe_trl.verifier.prove.scope import Scope, by_cases
from tfe_trl.verifier.prove.values.algebra import to_term
from tfe_trl.verifier.prove.values.equality import Equality
from tfe_trl.verifier.prove.workspace import Workspace

LENGTH, LANE, TRIP = t.var("n", lo=1, hi=12), t.var("lane", lo=0, hi=3), t.var("trip", lo=0, hi=2)
X, Y = t.read("X", [0, 0]), t.read("X", [0, 1])
EVERYWHERE = Scope(t.TRUE)
SEEDS = range(40)


def workspace(goal="softmax"):
    return Workspace(Goal(Candidate.plain(SPECS[goal])))


def data(seed, scale=2):
    return lambda tensor, index: mp.mpf(random.Random(f"{seed}{tensor}{index}").uniform(-scale, scale))


def exp(x):
    return t.unary("exp", x)


def real(rng, depth, leaves):
    """A random term that is defined everywhere."""
    if depth == 0:
        return rng.choice([*leaves, *leaves, t.real(Fraction(rng.randint(-9, 9), rng.randint(1, 6))), t.PI])
    a, b = real(rng, depth - 1, leaves), real(rng, rng.randrange(depth), leaves)
    positive = rng.choice([t.add(t.mul(b, b), Fraction(3, 4)), t.mul(12, exp(t.unary("tanh", b))), t.add(exp(b), 1)])
    return rng.choice([
        t.add(a, b), t.sub(a, b), t.mul(a, b), t.neg(a), t.div(a, positive), t.mul(a, t.unary("sqrt", positive)),
        t.unary("sqrt", t.mul(a, a)), t.unary("log", positive), exp(t.div(t.unary("log", positive), 2)),
        t.unary(rng.choice(["tanh", "sigmoid", "erf", "abs"]), a), t.maximum(a, b), t.minimum(a, b),
        t.ite(rng.choice([t.lt, t.le])(rng.choice(leaves), rng.choice([0, 1])), a, b),
    ])  # fmt: skip


def tiled(rng, op, padding, element):
    """A reduction over trips and lanes, with a random tiling, order and mask."""
    column = rng.choice(
        [t.add(t.mul(TRIP, 4), LANE), t.add(t.mul(LANE, 3), TRIP), t.add(t.mul(t.sub(2, TRIP), 3), LANE)]
    )
    mask = rng.choice([t.lt(column, LENGTH), t.le(LENGTH, column), t.eq(t.mod(column, 2), 0), t.eq(column, LENGTH)])
    read = t.read("X", [0, rng.choice([column, column, t.minimum(column, 7), t.floordiv(column, 2)])])
    return t.binder(op, TRIP, 3, t.binder(op, LANE, 4, t.ite(mask, element(read), padding)))


def assert_normal_form_keeps_value(term, seed):
    space = workspace()
    cases = list(by_cases(space.solver, EVERYWHERE, lambda case: space.normal.of(term, case)))
    for n in (1, 5, 12):
        point, read = {LENGTH: n}, data(seed + n)
        (normal,) = [p for case, p in cases if value(case.facts, point, read)]
        assert close(value(to_term(normal), point, read), value(term, point, read))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_normal_form_keeps_the_value(seed):
    assert_normal_form_keeps_value(real(random.Random(seed), 3, [X, Y]), seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_reindexing_merging_and_counting_sums_keeps_the_value(seed):
    rng = random.Random(seed)
    element = rng.choice([lambda x: x, lambda x: t.mul(t.sub(x, Y), t.sub(x, Y)), lambda x: exp(t.sub(x, Y))])
    a, b, c = (tiled(rng, "sum", rng.choice([ZERO, ZERO, Y]), element) for _ in range(3))
    term = rng.choice([t.add(a, b), t.sub(t.add(a, b), c), t.sub(t.mul(a, b), t.mul(c, c)), t.add(a, element(X))])
    assert_normal_form_keeps_value(term, seed)


def proves(a, b):
    return not list(Equality(workspace().normal, a, b).differences(EVERYWHERE))


SIGMOID = t.div(1, t.add(1, exp(t.neg(X))))
SQUARES = t.add(t.mul(X, X), 2)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (t.unary("tanh", X), t.div(t.sub(exp(X), exp(t.neg(X))), t.add(exp(X), exp(t.neg(X))))),
        (SIGMOID, t.div(exp(t.minimum(X, 0)), t.add(1, exp(t.neg(t.unary("abs", X)))))),
        (t.unary("log", t.add(1, exp(X))), t.add(X, t.unary("log", t.add(1, exp(t.neg(X)))))),
        (t.unary("sqrt", t.div(SQUARES, 12)), t.div(t.unary("sqrt", t.mul(SQUARES, 3)), 6)),
        (t.unary("erf", t.neg(X)), t.neg(t.unary("erf", X))),
        (t.ite(t.eq(X, 3), t.mul(3, Y), t.mul(X, Y)), t.mul(X, Y)),
        (t.add(t.maximum(X, Y), t.minimum(X, Y)), t.add(X, Y)),
    ],
)
def test_a_law_is_proved_and_a_near_miss_is_not(a, b):
    assert proves(a, b)
    assert not proves(t.mul(a, Fraction(10**12 + 1, 10**12)), b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (t.unary("sqrt", t.mul(X, X)), X),
        (t.unary("sqrt", t.mul(t.mul(X, X), SQUARES)), t.mul(X, t.unary("sqrt", SQUARES))),
        (t.unary("abs", t.mul(X, Y)), t.mul(X, t.unary("abs", Y))),
        (t.ite(t.lt(X, 0), 0, t.real(1)), t.ite(t.le(X, 0), 0, t.real(1))),
        (t.ite(t.lt(t.mul(t.mul(X, X), Y), 0), 0, t.real(1)), t.ite(t.lt(Y, 0), 0, t.real(1))),
    ],
)
def test_a_law_is_not_used_outside_its_side_condition(a, b):
    assert not proves(a, b)


@pytest.mark.parametrize("seed", SEEDS)
def test_ranges_enclose_the_value(seed):
    rng, space = random.Random(seed), workspace()
    term = real(rng, 3, [X, Y])
    for interval in (space.ranges.anywhere(term), space.ranges.within(term, EVERYWHERE)):
        for scale in (1e-3, 1, 30) if not interval.trouble else ():
            assert interval.lo <= value(term, {}, data(seed, scale)) <= interval.hi


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
def test_an_interval_without_trouble_encloses_what_fp32_computes(name):
    rng, checked = random.Random(name), 0
    apply = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}[name]
    for _ in range(3000):
        ends = [rng.choice([-1, 1]) * rng.choice([0, 1e-44, 1e-30, 0.3, 7, 1e25, 3e38, np.inf]) for _ in range(4)]
        a, b = (intervals.Interval(*sorted(map(single, pair))) for pair in (ends[:2], ends[2:]))
        result = intervals.OPERATIONS[name](a, b)
        for x, y in zip(a[:2] * 2, (*b[:2], *b[1::-1]), strict=True) if not result.trouble else ():
            with np.errstate(all="ignore"):
                assert result.lo <= float(apply(np.float32(x), np.float32(y))) <= result.hi
            checked += 1
    assert checked > 1000


@pytest.mark.parametrize("seed", SEEDS)
def test_a_bound_from_a_maximum_holds(seed):
    rng, space = random.Random(seed), workspace()
    state = rng.getstate()
    top = t.maximum(tiled(rng, "maxof", MINUS_INFINITY, lambda x: x), t.real(-(10**30)))
    if seed % 2:
        rng.setstate(state)  # the same tiling, for which there is a bound
    top = space.extended.of(top, EVERYWHERE).value
    total = tiled(rng, "sum", ZERO, lambda x: exp(t.sub(x, top)))
    interval = space.ranges.within(total, EVERYWHERE)
    assert interval.is_finite or not seed % 2
    for n in (1, 5, 12) if interval.is_finite else ():
        assert value(total, {LENGTH: n}, data(seed + n, 1e4)) <= interval.hi


@pytest.mark.parametrize("seed", SEEDS)
def test_infinities_separate_as_ieee_has_them(seed):
    rng = random.Random(seed)

    def extended(depth):
        if depth == 0:
            return rng.choice(
                [
                    X,
                    t.ite(t.lt(LENGTH, rng.randint(2, 9)), MINUS_INFINITY, Y),
                    tiled(rng, "maxof", MINUS_INFINITY, t.neg),
                ]
            )
        a, b = extended(depth - 1), extended(depth - 1)
        return rng.choice([t.add(a, b), t.sub(a, b), t.neg(a), t.mul(a, -3), t.maximum(a, b), t.minimum(a, b),
                           t.ite(t.le(a, MINUS_INFINITY), X, b), exp(t.minimum(a, 1))])  # fmt: skip

    term = extended(2)
    number = workspace().extended.of(term, EVERYWHERE)
    for n in range(1, 13):
        actual, minus, plus, nan = (value(x, {LENGTH: n}, data(seed)) for x in (term, *number[1:4]))
        if not nan:
            assert (actual == mp.ninf, actual == mp.inf) == (minus and not plus, plus)
            assert minus or plus or close(actual, value(number.value, {LENGTH: n}, data(seed)))


def online(factor, floor):
    """The closed forms of m' = max(m, x) and l' = l · factor(m, m') + exp(x − m'), after n trips."""
    trip = t.var("trip", lo=0, hi=11)
    loop, x = Accumulators(workspace(), (trip,)), t.read("X", [0, trip])
    m, total = loop.carry(0, (), floor), loop.carry(1, (), t.real(2))
    ahead = loop.name(0, t.maximum(m, x))
    loop.solve({0: ahead, 1: t.add(t.mul(total, factor(m, ahead)), exp(t.sub(x, ahead)))})
    return loop.after(1, LENGTH)


@pytest.mark.parametrize("floor", [MINUS_INFINITY, ZERO, X])
@pytest.mark.parametrize("rate", [1, 3, Fraction(1, 2)])
def test_a_rescaled_sum_has_its_closed_form(floor, rate):
    closed = online(lambda m, ahead: exp(t.mul(t.sub(m, ahead), rate)), floor)
    for n in (1, 2, 12):
        read = data(n)
        m, total = value(floor, {}, read), mp.mpf(2)
        for x in (read("X", (0, i)) for i in range(n)):
            total, m = total * mp.exp((m - max(m, x)) * value(t.real(rate), {})) + mp.exp(x - max(m, x)), max(m, x)
        assert close(value(closed, {LENGTH: n}, read), total)


@pytest.mark.parametrize(
    "factor",
    [
        lambda m, ahead: exp(t.sub(m, t.mul(2, ahead))),
        lambda m, ahead: t.mul(2, exp(t.sub(m, ahead))),
        lambda m, ahead: exp(t.sub(ahead, m)),
        lambda m, ahead: t.unary("sigmoid", t.sub(m, ahead)),
    ],
)
def test_a_factor_that_does_not_compose_has_no_closed_form(factor):
    with pytest.raises(Unsupported):
        online(factor, MINUS_INFINITY)


@pytest.mark.parametrize("goal", ["gelu", "qwen_norm", "attention"])
def test_a_reading_is_a_harmless_approximation(goal):
    readings, rng = Readings(workspace(goal).goal), random.Random(goal)
    constants = [1 / 5120, 5120**-0.5, 1e-6, 0.044715, (2 / np.pi) ** 0.5, 1.4426950408889634, 1 / 3]
    for constant in constants:
        for ulps in range(-200, 200, 7):
            readings.read(single(constant * (1 + ulps * 2.0**-24) * 2 ** rng.randint(-3, 3)))
    assert readings.used
    for literal, (meaning, _) in readings.used.items():
        assert abs(value(meaning, {}) - literal) <= 2.0**-17 * abs(literal) * 1.001
