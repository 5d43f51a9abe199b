"""The float64 evaluation of a spec agrees with mpmath over the whole value range."""

import math
import operator

import mpmath
import numpy as np
import pytest
from contracts import SPECS, at, i, k, restated

from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.terms.evaluate import evaluate, harmless_shifts, operation_count
from tfe_trl.terms.term import Sort, TermOp, make
from tfe_trl.verifier.refute.formats import round_to
from tfe_trl.verifier.refute.instance import Inputs, Instance, normal

SMALL = {"H": 12, "K": 9, "V": 20, "D": 8, "R": 4, "HEADS": 4, "KV_HEADS": 2, "N": 5}
FUNCTIONS = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv, "neg": operator.neg,
    "abs": abs, "exp": mpmath.exp, "log": mpmath.log, "sqrt": mpmath.sqrt, "tanh": mpmath.tanh, "erf": mpmath.erf,
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)), "min": min, "max": max, "lt": operator.lt, "le": operator.le,
    "eq": operator.eq, "not": operator.not_, "floordiv": operator.floordiv, "mod": operator.mod, "to_real": mpmath.mpf,
    "ite": lambda condition, a, b: a if condition else b, "pi": lambda: +mpmath.pi,
    "product": lambda *factors: math.prod(factors), "and": lambda *parts: all(parts), "or": lambda *parts: any(parts),
}  # fmt: skip


def precisely(term, values, read):
    if term.op in ("sum", "maxof", "exists"):
        variable, count, body = term.args
        terms = [precisely(body, values | {variable: step}, read) for step in range(precisely(count, values, read))]
        return {"sum": sum, "maxof": max, "exists": any}[term.op](terms)
    args = [precisely(arg, values, read) for arg in term.args]
    match term.op:
        case "var":
            return values[term]
        case "int" | "bool":
            return term.data
        case "real":
            return mpmath.mpf(term.data.numerator) / term.data.denominator
        case "read":
            value = read(term.name, tuple(args)).item()
            return value if isinstance(value, int) else mpmath.mpf(value)
        case "linear":
            return term.data[0] + sum(map(operator.mul, term.data[1], args))
    return FUNCTIONS[term.op](*args)


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(50):
        yield


@pytest.mark.parametrize("scale", [1e-4, 1, 30, 1e4])
@pytest.mark.parametrize("task", SPECS)
def test_specs_agree_with_mpmath(task, scale):
    spec = SPECS[task]
    spec = restated(spec, constexprs={name: SMALL.get(name, value) for name, value in spec.constexprs.items()})
    instance = Instance(Candidate.plain(spec), {"M": 4, "N": 6})
    floats = [name for name, tensor in spec.inputs.items() if tensor.dtype == "bf16"]
    recipe = instance.ordinary.drawing({name: normal(scale) for name in floats}).poking(("T", 1, -100))
    inputs, random = Inputs(instance, recipe), np.random.default_rng(0)
    for tensor in instance.outputs:
        variables, formula = spec.outputs[tensor.name].index, instance.formulas[tensor.name]
        axes = [np.sort(random.permutation(extent)[:4]) for extent in tensor.shape]
        values, errors = evaluate(formula, dict(zip(variables, np.ix_(*axes), strict=True)), inputs.read)
        for place in np.ndindex(values.shape):
            index = {variable: int(axis[p]) for variable, axis, p in zip(variables, axes, place, strict=True)}
            gap = abs(values[place] - precisely(formula, index, inputs.read))
            assert gap <= errors[place] * 2**-24 + 1e-300


X, EXP = at("X", k), t.unary("exp", at("X", k))


@pytest.mark.parametrize(
    "term",
    [
        t.binder("maxof", k, t.add(i, 1), X),
        t.unary("log", t.add(t.binder("sum", k, i, EXP), t.unary("exp", t.neg(at("X", i))))),
        t.unary("log", t.unary("sqrt", t.maximum(t.binder("sum", k, 6, EXP), 1))),
        t.div(t.binder("sum", k, 6, t.ite(t.le(k, i), EXP, 0)), t.binder("sum", k, t.add(i, 1), EXP)),
        t.ite(t.binder("exists", k, i, t.lt(at("X", i), X)), t.unary("erf", t.div(at("X", i), 9000)), t.to_real(i)),
        t.binder("sum", k, 3, at("X", i)),
    ],
)
def test_binders_and_huge_exponentials_agree_with_mpmath(term):
    table = np.array([-9000.0, 3.0, -9001.0, 9984.0, 9983.5, 0.0])

    def read(_, index):
        return table[index[0]]

    values, _ = evaluate(term, {i: np.arange(6)}, read)
    assert list(values) == pytest.approx([float(precisely(term, {i: step}, read)) for step in range(6)], rel=1e-11)


def rounded(term):
    return make(TermOp.ROUND, Sort.REAL, (term,), "bf16")


def test_the_error_bound_covers_a_bf16_evaluation_and_is_not_far_above_it():
    x = round_to(np.random.default_rng(0).normal(size=4000), "bf16")
    square = rounded(t.mul(at("X", i), at("X", i)))
    term = rounded(t.mul(square, rounded(t.add(square, 1))))
    value, error = evaluate(term, {i: np.arange(4000)}, lambda _, at: x[at[0]])
    computed = round_to(round_to(x * x, "bf16") * round_to(round_to(x * x, "bf16") + 1, "bf16"), "bf16")
    assert 0.5 < (abs(computed - value) / error).max() <= 1


@pytest.mark.parametrize(("other", "is_charged"), [(0.0, False), (-99.5, False), (0.125, True)])
def test_a_sum_of_inputs_is_charged_a_rounding_only_if_it_needs_one(other, is_charged):
    term = rounded(t.add(at("X", i), at("R", i)))
    value, error = evaluate(term, {i: np.int64(0)}, lambda name, _: 100.0 if name == "X" else other)
    assert (error > 2**-9 * value) == is_charged


def test_the_error_covers_a_long_sum_in_fp32():
    terms = np.full(60000, 0.7, np.float32)
    value, error = evaluate(t.binder("sum", k, 60000, X), {}, lambda _, at: terms[at[0]], 2**-24)
    assert 0.1 < abs(terms.cumsum()[-1] - value) / error <= 1


def test_a_gap_in_the_largest_score_hardly_moves_a_weighted_mean():
    data = {"X": np.array([1e7, 9e6, -1e7]), "V": np.array([3.0, 5.0, 7.0])}
    mean = t.div(t.binder("sum", k, 3, t.mul(EXP, at("V", k))), t.binder("sum", k, 3, EXP))
    assert max(harmless_shifts(mean, {}, lambda name, at: data[name][at[0]])) == pytest.approx(3 * 2**-17, rel=1e-3)


def test_a_statistic_is_counted_once_per_row():
    spec = SPECS["smol_norm"]
    output = spec.outputs["Y"]
    count = operation_count(spec.bind(output.value), dict(zip(output.index, (10, 576), strict=True)))
    assert 3 * 5760 < count < 8 * 5760
