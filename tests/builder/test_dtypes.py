"""Tasks in fp16 and fp32, and over other domains: a right kernel exists, and a sloppy one is still not paid."""

import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from contracts import CORPUS, SPECS, VECTOR, H, at, h, k, m, restated

from tfe_trl.datasets_builder.adaptation import in_dtype, over_domains
from tfe_trl.datasets_builder.baseline import baseline
from tfe_trl.datasets_builder.formula_traits import difficulty
from tfe_trl.datasets_builder.input_ranges import narrowed, with_ranges
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.spec import encoding
from tfe_trl.spec.problem import Dimension
from tfe_trl.spec.settings import Range, Span
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.terms.evaluate import evaluate
from tfe_trl.verifier.magnitude import magnitude
from tfe_trl.workers import verify_all


@pytest.fixture(scope="module")
def verdict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    return lambda source, spec: verify_all([Candidate.plain(spec, source)], folder=folder)[0]


def task(name, dtype):
    return narrowed(in_dtype(SPECS[name], dtype))


def limits(spec):
    return {name: tensor.hi for name, tensor in spec.inputs.items()}


def norm_of(value):
    spec = SPECS["smol_norm"]
    return replace(spec, outputs={"Y": replace(spec.outputs["Y"], value=value)})


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, "fp16") for name in SPECS), ("layer_norm", "fp32"), ("attention", "fp32")]
)
def test_a_right_kernel_exists(verdict, name, dtype):
    spec = task(name, dtype)
    report = verdict(baseline(spec), spec)
    assert report.verdict == "PASS", report.message


@pytest.mark.parametrize("name", SPECS)
def test_bf16_is_the_traced_spec(name):
    assert task(name, "bf16") == SPECS[name]


def test_only_ranges_that_would_overflow_fp16_are_narrowed():
    assert all(limits(task(name, "fp16")) == limits(SPECS[name]) for name in ("embed", "softmax", "loss", "attention"))
    assert {name: limits(task(name, "fp16")) for name in ("gelu", "smol_norm", "add_norm", "act_mul", "matmul")} == {
        "gelu": {"X": 60_000},
        "smol_norm": {"X": 60_000, "W": 2000},
        "add_norm": {"X": 30_000, "R": 30_000, "W": 500},
        "act_mul": {"G": 300, "U": 200},
        "matmul": {"X": 3, "W": 1},
    }
    assert [tensor.dtype for tensor in task("loss", "fp16").tensors.values()] == ["f16", "i64", "f32"]


def test_without_narrowing_no_kernel_would_pass(verdict):
    spec = with_ranges(task("act_mul", "fp16"), dict.fromkeys("GU", Range(-1000, 1000)))
    assert verdict(baseline(spec), spec).verdict != "PASS"


def test_queries_and_keys_are_narrowed_until_fp32_tells_the_scores_apart(verdict):
    spec = narrowed(replace(SPECS["attention"], scalars={"scale": Fraction(1)}))
    assert limits(spec) == {"Q": 300, "K": 200, "V": 10_000}
    assert verdict(baseline(spec), spec).verdict == "PASS"


def test_a_result_that_cannot_fit_fp16_has_no_task():
    spec = SPECS["matmul"]
    with pytest.raises(Untraceable, match="overflow fp16"):
        narrowed(in_dtype(restated(spec, constexprs=spec.constexprs | {"K": 65536}), "fp16"))


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        ("fp16", "(g * tl.sigmoid(g) * u).to(tl.bfloat16)"),
        ("fp16", "tl.where(tl.abs(g) < 0.001, 0.0, g * tl.sigmoid(g) * u)"),
        ("fp16", "g * tl.sigmoid(g) * u + 2e-7"),
        ("fp32", "(g * tl.sigmoid(g) * u).to(tl.bfloat16)"),
        ("fp32", "g * tl.sigmoid(g).to(tl.float16) * u"),
    ],
)
def test_a_coarser_result_is_not_paid(verdict, dtype, result):
    source = (CORPUS / "act_mul/plain.py").read_text().replace("tl.bfloat16", "Y.dtype.element_ty")
    spec = task("act_mul", dtype)
    assert verdict(source, spec).verdict == "PASS"
    assert verdict(source.replace("g * tl.sigmoid(g) * u", result), spec).verdict != "PASS"


def test_tf32_is_too_coarse_for_fp32(verdict):
    spec = task("matmul", "fp32")
    source = (CORPUS / "matmul/plain.py").read_text().replace("tl.bfloat16", "tl.float32")
    assert verdict(source, spec).kind == "NUMERICS"
    assert verdict(source.replace("tl.dot(x, w)", 'tl.dot(x, w, input_precision="tf32x3")'), spec).verdict == "PASS"


ROW_SQUARES = t.binder("sum", k, H, t.mul(at("X", m, k), at("X", m, k)))
SMALL = {
    **{name: SPECS[name] for name in ("smol_norm", "layer_norm")},
    "another row's norm": norm_of(t.div(at("X", 0, h), t.unary("sqrt", t.add(ROW_SQUARES, t.real("1/4"))))),
    "part of a row's norm": norm_of(
        t.div(at("X", m, h), t.unary("sqrt", t.add(t.binder("sum", k, t.integer(2), ROW_SQUARES.args[2]), 1)))
    ),
}


@pytest.mark.parametrize("name", SMALL)
def test_no_result_at_a_corner_of_the_ranges_is_past_its_bound(name):
    spec = restated(SMALL[name], constexprs={"H": 3, "BLOCK": 4}, domains={"M": Dimension(1, 2, 2)})
    index = dict(zip((m, h), np.ix_(range(2), range(3)), strict=True))
    formula, x = spec.bind(spec.outputs["Y"].value), spec.inputs["X"]
    largest = 0.0
    for row in itertools.product((x.lo, 0, x.hi), repeat=3):
        data = {"X": np.array([row, (0, 0, 0)]), "W": np.full(3, VECTOR), "B": np.full(3, VECTOR)}
        largest = max(largest, abs(evaluate(formula, index, lambda n, at: data[n][at])[0]).max())  # noqa: B023
    assert magnitude(spec, "Y") / 2 < largest <= magnitude(spec, "Y")


def test_a_domain_is_set_and_timed_within_itself():
    spec = over_domains(SPECS["softmax"], {"M": Span(8, 512), "N": Span(1, 100_000, (50_000,))})
    assert spec.domains == {"M": Dimension(8, 512, 512), "N": Dimension(1, 100_000, 50_000)}
    assert over_domains(SPECS["gelu"], {"N": Span(1, 2)}) == SPECS["gelu"]


def test_a_domain_ends_where_no_kernel_could_be_launched():
    spec = over_domains(SPECS["act_mul"], {"M": Span(1, 10**6)})
    assert 2**31 - 2**25 < spec.domains["M"].hi * 17408 < 2**31
    assert encoding.loads(encoding.dumps(spec)) == spec
    with pytest.raises(Untraceable, match="N is too large for int32"):
        over_domains(SPECS["act_mul"], {"M": Span(10**6, 10**6)})


def test_a_larger_domain_needs_wider_offsets(verdict):
    spec = over_domains(SPECS["qwen_norm"], {"M": Span(1, 10**6)})
    assert verdict(baseline(spec), spec).verdict == "PASS"
    assert verdict(baseline(SPECS["qwen_norm"]), spec).kind == "UNSAFE"


def test_difficulty_follows_the_formula():
    levels = {level: {name for name in SPECS if difficulty(SPECS[name]) == level} for level in ("easy", "hard")}
    assert levels == {"easy": {"act_mul", "gelu", "rope", "embed"}, "hard": {"matmul", "attention"}}
