"""Integer terms and the solver, against Python's own arithmetic and brute force."""

import itertools
import operator
import random

import pytest
from prove.exact import value

from tfe_trl.terms import build as t
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.substitute import substitute
from tfe_trl.triton_ir.program import Op, Type, Value
from tfe_trl.verifier.prove.budgets import OutOfBudget
from tfe_trl.verifier.prove.execution.addresses import split_offset
from tfe_trl.verifier.prove.execution.machine import Machine
from tfe_trl.verifier.prove.execution.nonlinear import Nonlinear
from tfe_trl.verifier.prove.goal import for_some
from tfe_trl.verifier.prove.regions import describe
from tfe_trl.verifier.prove.solver import Solver

A, B, C = t.var("a", lo=0, hi=7), t.var("b", lo=-3, hi=4), t.var("c", lo=1, hi=3)
POINTS = [dict(zip((A, B, C), p, strict=True)) for p in itertools.product(range(8), range(-3, 5), range(1, 4))]
SEEDS = range(30)
BINARY = [(t.add, operator.add), (t.sub, operator.sub), (t.minimum, min), (t.maximum, max)]


def integer(rng, depth, affine=True):
    """A random term, and the function that it should denote."""
    if depth == 0:
        leaf = rng.choice([A, B, C, rng.randint(-9, 9)])
        return t.lift(leaf), lambda point: point.get(leaf, leaf)
    (x, f), (y, g), k = integer(rng, depth - 1, affine), integer(rng, depth - 1, affine), rng.randint(1, 6)
    match rng.randrange(6):
        case 0:
            return (t.mul(x, k), lambda p: f(p) * k) if affine else (t.mul(x, y), lambda p: f(p) * g(p))
        case 1:
            return t.floordiv(x, k), lambda p: f(p) // k
        case 2:
            return t.mod(x, k), lambda p: f(p) % k
        case 3:
            return t.ite(t.lt(x, k), x, y), lambda p: f(p) if f(p) < k else g(p)
    build, apply = rng.choice(BINARY)
    return build(x, y), lambda p: apply(f(p), g(p))


def formula(rng, affine=True):
    atoms = [rng.choice([t.lt, t.le, t.eq])(integer(rng, 2, affine)[0], integer(rng, 1)[0]) for _ in range(3)]
    return rng.choice([t.and_, t.or_])(t.and_(atoms[0], t.not_(atoms[1])), atoms[2])


@pytest.mark.parametrize("seed", SEEDS)
def test_constructors_keep_the_value_and_bound_it(seed):
    term, meaning = integer(random.Random(seed), 4, affine=False)
    for point in POINTS:
        assert term.lo <= meaning(point) == value(term, point) <= term.hi
    assert substitute(term, {v: t.integer(n) for v, n in POINTS[seed].items()}) is t.integer(meaning(POINTS[seed]))


def test_substitution_does_not_capture():
    total = t.binder("sum", A, 3, t.to_real(t.mul(A, C)))
    assert value(substitute(total, {C: A}), {A: 2}) == (0 + 1 + 2) * 2


@pytest.mark.parametrize("seed", SEEDS)
def test_the_solver_is_exact_on_affine_formulas(seed):
    rng, solver = random.Random(seed), Solver({})
    claim, (term, meaning) = formula(rng), integer(rng, 2)
    models = [point for point in POINTS if value(claim, point)]
    assert solver.possible(claim) == bool(models)
    if models:
        assert solver.highest(claim, term) == max(map(meaning, models))
        assert solver.count((A, B, C), claim) == len(models)
        assert solver.point(claim, (A, B, C)) == models[0]
    eliminated = solver.eliminate(t.TRUE, [A], claim)
    for point in POINTS:
        assert value(eliminated, point) == any(value(claim, point | {A: a}) for a in range(8))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_solver_never_rules_out_what_can_happen_with_products_and_quantifiers(seed):
    rng, solver = random.Random(seed), Solver({})
    inner = for_some([A], formula(rng, affine=False))
    for claim in (inner, t.not_(inner), t.not_(for_some([C], t.not_(inner)))):
        for b in range(-3, 5):
            if any(value(claim, {B: b, C: c}) for c in (1, 2, 3)):
                assert solver.possible(t.eq(B, b), claim)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_region_is_python_for_the_same_shapes(seed):
    rng, size = random.Random(seed), t.var("M", lo=1, hi=60)
    claim = t.eq(t.add(t.mul(rng.randint(1, 9), A), rng.randint(0, 5)), t.floordiv(t.mul(size, 3), rng.randint(1, 6)))
    region = describe(Solver({}).shadow(claim, [size]))
    for m in range(1, 61):
        assert eval(region, {"M": m}) == any(value(claim, {A: a, size: m}) for a in range(8))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_dividend_written_with_its_divisor_keeps_its_value(seed):
    rng = random.Random(seed)
    x, rest = (integer(rng, 1)[0] for _ in range(2))
    divisor, other = (t.maximum(integer(rng, 1)[0], 1) for _ in range(2))
    part = rng.choice([t.mul, t.mod])(t.maximum(x, 0), rng.choice([divisor, divisor, other]))
    dividend = t.add(t.mul(rng.choice([1, 2, -1]), part), rng.choice([rest, t.maximum(rest, 0)]))
    nonlinear = Nonlinear(Solver({}), t.le(0, dividend), frozenset())
    terms = nonlinear.quotient(dividend, divisor), nonlinear.remainder(dividend, divisor)
    for point in POINTS:
        if (a := value(dividend, point)) >= 0:
            assert tuple(value(term, point) for term in terms) == divmod(a, value(divisor, point))


@pytest.mark.parametrize("seed", SEEDS)
def test_products_and_quotients_by_cases_keep_their_value(seed):
    rng = random.Random(seed)
    x, y = t.maximum(t.mul(7, integer(rng, 2)[0]), 0), t.maximum(t.mul(rng.choice([1, 9]), integer(rng, 2)[0]), 1)
    nonlinear = Nonlinear(Solver({}), t.TRUE, frozenset())
    terms = nonlinear.product(x, y), nonlinear.quotient(x, y), nonlinear.remainder(x, y)
    for point in POINTS:
        a, b = value(x, point), value(y, point)
        assert tuple(value(term, point) for term in terms) == (a * b, a // b, a % b)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_offset_splits_into_its_index(seed):
    rng = random.Random(seed)
    guard, offset, inner = formula(rng), t.add(t.mul(A, 12), integer(rng, 2)[0]), rng.choice([3, 4, 6])
    index = split_offset(Solver({}), guard, offset, [t.integer(n) for n in (9, 2, inner)])
    for point in filter(lambda p: value(guard, p), POINTS):
        flat = value(offset, point)
        assert [value(i, point) for i in index] == [flat // (2 * inner), flat // inner % 2, flat % inner]


def truncated(a, b):
    return abs(a) // b * (1 if a >= 0 else -1)


MACHINE = {
    "addi": operator.add, "subi": operator.sub, "muli": operator.mul, "minsi": min, "maxsi": max,
    "andi": operator.and_, "ori": operator.or_, "xori": operator.xor, "shli": operator.lshift, "shrsi": operator.rshift,
    "divsi": truncated, "remsi": lambda a, b: a - b * truncated(a, b), "divui": lambda a, b: a % 256 // b,
    "remui": lambda a, b: a % 256 % b, "shrui": lambda a, b: a % 256 >> b, "minui": lambda a, b: min(a % 256, b),
}  # fmt: skip


@pytest.mark.parametrize("shape", [(), (4,)])
@pytest.mark.parametrize("name", MACHINE)
def test_a_machine_op_is_right_or_undefined(name, shape):
    kind, defined = Value(0, Type("i8", shape)), 0
    machine = Machine(
        Op(Opcode(name), (kind, kind), (kind,)), Nonlinear(Solver({}), t.TRUE, frozenset()), lambda *_: None, False
    )
    left = t.add(t.mul(B, 30), A)
    for right in (t.add(C, 2), t.integer(6), *([t.integer(-6)] if name in ("andi", "ori", "xori") else [])):
        term = machine.evaluate([left, right])
        for point in POINTS:
            a, b = value(left, point), value(right, point)
            result, expected = substitute(term, {v: t.integer(n) for v, n in point.items()}), MACHINE[name](a, b)
            if result.op == "int":
                assert result.data == expected
                assert -128 <= expected < 128
                assert not (shape and a < 0 and name in ("divsi", "remsi")), "Triton vectorises these wrongly"
                defined += 1
            else:
                assert a < 0 or not -128 <= expected < 128
    assert defined


@pytest.mark.parametrize(("tile", "region"), [(2048, "M % 4 != 0"), (1024, "M % 2 == 1"), (512, "False")])
def test_a_region_reads_as_a_person_would_write_it(tile, region):
    size = t.var("M", lo=1, hi=60)
    assert describe(Solver({}).shadow(t.lt(0, t.mod(t.mul(size, 1536), tile)), [size])) == region


def test_a_solver_stops_at_its_budget_of_queries():
    solver, x = Solver({}, queries=2), t.var("x", lo=0, hi=9)
    assert solver.possible(t.lt(x, 3)) and solver.possible(t.lt(x, 4))
    with pytest.raises(OutOfBudget):
        solver.possible(t.lt(x, 5))
