"""A loaded integer with few values may be converted to a float, summed and scaled, as weights are."""

from dataclasses import replace

import pytest
from contracts import H, M, at, k, m, ranged, spec
from theorems import program_of, theorem_of

from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.certify.checker import check
from tfe_trl.spec.problem import Input, Output
from tfe_trl.spec.solution import Candidate
from tfe_trl.store.hub import Hub
from tfe_trl.store.seal import Seal
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Sort
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.verifier.engine import judge

VALUE = t.binder("sum", k, H, t.mul(t.sub(t.to_real(t.read("Q", [m, k], Sort.INT)), 8), at("X", k)))
INPUTS = {"Q": Input((M, H), "i32", 0, 15), "X": ranged(100, H)}
OUTPUTS = {"Y": Output((M,), "bf16", (m,), VALUE)}
SPEC = spec("test/quantised", "linear", "quant", "Q X Y H BLOCK", INPUTS, OUTPUTS, {"H": 1000, "BLOCK": 128})
RIGHT = "q.to(tl.float32) - 8"


def source(weight):
    return f"""@triton.jit\n{SPEC.signature}
    row, total = tl.program_id(0), tl.zeros([BLOCK], tl.float32)
    for start in range(0, H, BLOCK):
        i = start + tl.arange(0, BLOCK)
        q = tl.load(Q + row * H + i, mask=i < H, other=0)
        total += ({weight}) * tl.load(X + i, mask=i < H, other=0.0).to(tl.float32)
    tl.store(Y + row, tl.sum(total, 0))"""


def kind(weight, problem=SPEC):
    return judge(translate(read_kernel(Candidate.plain(problem, source(weight))))).kind


@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        (RIGHT, "QUICK"),
        ("(q - 8).to(tl.float32)", "QUICK"),
        ("(q - 7).to(tl.float32)", "MISMATCH"),
        ("(tl.where(q == 13, 12, q) - 8).to(tl.float32)", "MISMATCH"),
        ("(tl.load(Q + row * H + i // 2 * 2, mask=i < H, other=0) - 8).to(tl.float32)", "MISMATCH"),
        ("q.to(tl.float32) * 1e7 + q.to(tl.float32) - 8 - q.to(tl.float32) * 1e7", "NUMERICS"),
    ],
)
def test_the_verdict(weight, expected):
    assert kind(weight) == expected


def test_an_integer_with_many_values_is_proved_and_one_wrong_value_is_not():
    wide = replace(SPEC, inputs=INPUTS | {"Q": replace(INPUTS["Q"], hi=256)})
    assert kind(RIGHT, wide) == "QUICK"
    assert kind("(tl.where(q == 213, 212, q) - 8).to(tl.float32)", wide).verdict != "PASS"


def test_lean_accepts_the_right_kernel(library, tmp_path):
    assert check(theorem_of(program_of(source(RIGHT), SPEC), SPEC), library, Hub(tmp_path, "a", Seal(b"a"))).lemmas_new
