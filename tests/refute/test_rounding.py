"""Kernels that are right over the reals, or harmlessly close, and the inputs that show which of them round badly."""

import json

import pytest
from contracts import (
    ACTIVATION,
    CORPUS,
    MATRIX,
    SPECS,
    VECTOR,
    H,
    M,
    at,
    h,
    k,
    m,
    ranged,
    restated,
    row,
    spec,
    stored,
)
from node_contracts import MODEL, NODES, TAPS, C, add_layer_norm, attention, c, capped, softplus

from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.verifier.leads import Attempt, Site
from tfe_trl.verifier.refute.aims import at_sites
from tfe_trl.verifier.refute.bench import Bench
from tfe_trl.verifier.refute.numerics import find_inaccuracy
from tfe_trl.verifier.refute.recipes import Recipes
from tfe_trl.verifier.refute.search import refute


def decay():
    value = t.neg(t.mul(t.unary("exp", at("W", h)), softplus(t.add(row(h), at("B", h)))))
    inputs = {"X": ranged(ACTIVATION, M, H), "W": ranged(50, H), "B": ranged(VECTOR, H)}
    outputs = {"Y": stored((M, H), (m, h), value)}
    return spec(MODEL, "softplus", "activation", "X W B Y H BLOCK", inputs, outputs, {"H": 48, "BLOCK": 64})


def plain_conv():
    source = t.sub(t.add(m, k), t.sub(TAPS, 1))
    total = t.binder("sum", k, TAPS, t.ite(t.le(0, source), t.mul(at("X", source, c), at("W", c, k)), 0))
    inputs = {"X": ranged(ACTIVATION, M, C), "W": ranged(MATRIX, C, TAPS)}
    parameters = tuple(name for name in NODES["conv"].offered.parameters if name != "B")
    return restated(NODES["conv"], parameters=parameters, inputs=inputs, outputs={"Y": stored((M, C), (m, c), total)})


TASKS = SPECS | {
    "add_layer_norm": add_layer_norm(),
    "softplus": decay(),
    "conv": plain_conv(),
    "capped_attention": attention(score=lambda s: capped(s, 50), D=256, HEADS=8, KV_HEADS=4),
}
LABELS = {
    f"{index.parent.parent.name}/{case['file']}": case["label"]
    for index in sorted([*CORPUS.glob("rounding/*/index.jsonl"), *CORPUS.glob("reported/c*/index.jsonl")])
    for case in map(json.loads, index.read_text().splitlines())
}
CONFIGS = {"rounding/layer_norm/one_pass_block_32.py": {"BLOCK": 32}}


def case(file):
    return TASKS[file.split("/")[-2]], (CORPUS / file).read_text(), CONFIGS.get(file)


@pytest.mark.parametrize("file", [file for file, label in LABELS.items() if label != "right"])
def test_a_witness_is_found(unbounded, file):
    outcome = unbounded(*case(file))
    found = outcome.counterexample
    assert outcome.kind == ("MISMATCH" if LABELS[file] == "mismatch" else "NUMERICS")
    assert not abs(float(found["actual"]) - found["expected"]) <= float(found["tolerance"])


@pytest.mark.parametrize(
    "file", [*(file for file, label in LABELS.items() if label == "right"), "softmax/denominator_eps.py"]
)
def test_the_models_rounding_and_harmless_gaps_need_no_proof_to_be_spared(file):
    kernel = read_kernel(Candidate.plain(*case(file)))
    assert refute(translate(kernel).program, kernel.candidate, Attempt(unsupported="no proof was tried")) is None


@pytest.mark.parametrize(
    ("file", "is_wrong"),
    [
        ("rounding/matmul/bf16_partials.py", True),
        ("reported/conv/conv_bf16_products.py", True),
        ("matmul/plain.py", False),
    ],
)
def test_with_opposed_channels_a_rounded_product_loses_the_whole_result(file, is_wrong):
    kernel = read_kernel(Candidate.plain(*case(file)))
    bench = Bench(translate(kernel).program, kernel.candidate, Attempt(), 10**6)
    *_, aim = at_sites(bench, [Site({"M": 7})])
    finding = find_inaccuracy(bench, [(aim, recipe) for recipe in Recipes(bench, aim).opposed()])
    assert (finding and (finding.actual, finding.expected)) == ((0, 16) if is_wrong else None)
