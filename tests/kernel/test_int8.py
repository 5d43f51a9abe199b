"""A task with an int8 input, from its spec string to its exported launcher."""

import importlib

import pytest
import torch
from contracts import H, M, at, h, m, ranged, spec
from theorems import program_of, theorem_of
from timing.problems import needs_gpu

from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.certify.checker import check
from tfe_trl.reward.timing import SoundnessAlarm
from tfe_trl.reward.timing.agreement import compare_all, draw_inputs, run_binary
from tfe_trl.runs.export import choosing, packages
from tfe_trl.runs.journal.records import Kernel
from tfe_trl.spec.encoding import dumps, loads
from tfe_trl.spec.problem import Input, Output
from tfe_trl.spec.solution import Candidate
from tfe_trl.store.hub import Hub
from tfe_trl.store.seal import Seal
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Sort
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.triton_ir.launch import compile_verified
from tfe_trl.verdicts import Kind
from tfe_trl.verifier.engine import judge
from tfe_trl.workers import Report

SHAPE = {"M": 37}
VALUE = t.mul(t.to_real(t.read("Q", [m, h], Sort.INT)), at("S", m))
INPUTS = {"Q": Input((M, H), "i8", -128, 127), "S": ranged(100, M)}
OUTPUTS = {"Y": Output((M, H), "bf16", (m, h), VALUE)}
SPEC = loads(dumps(spec("test/int8", "dequantise", "quant", "Q S Y H BLOCK", INPUTS, OUTPUTS, {"H": 96, "BLOCK": 128})))


def source(value="q.to(tl.float32) * s"):
    return f"""@triton.jit\n{SPEC.signature}
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    q, s = tl.load(Q + row * H + i, mask=i < H, other=0), tl.load(S + row).to(tl.float32)
    tl.store(Y + row * H + i, {value}, mask=i < H)"""


def translated(text):
    return translate(read_kernel(Candidate.plain(SPEC, text)))


@pytest.fixture
def exported(tmp_path, monkeypatch, request):
    text = translated(source()).kernel.text
    report = Report(Kind.PROVED, "")
    proved = choosing.Attempt(Kernel("", "", "", "", None, 1, text), text, report, [report])
    packages._write(tmp_path / request.node.name, packages._package(SPEC, proved))
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.import_module(request.node.name)


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ("q.to(tl.float32) * s", "QUICK"),
        ("q.to(tl.bfloat16) * s", "QUICK"),
        ("(q.to(tl.int32) * 2).to(tl.float32) * s / 2", "QUICK"),
        ("q.to(tl.uint8).to(tl.float32) * s", "MISMATCH"),
        ("(q * 2).to(tl.float32) * s / 2", "MISMATCH"),  # wraps round in 8 bits
        ("tl.maximum(q, -127).to(tl.float32) * s", "MISMATCH"),
        ("-(-q).to(tl.float32) * s", "MISMATCH"),  # at -128 alone
    ],
)
def test_the_verdict(value, kind):
    assert judge(translated(source(value))).kind == kind


def test_lean_accepts_the_right_kernel(library, tmp_path):
    assert check(theorem_of(program_of(source(), SPEC), SPEC), library, Hub(tmp_path, "a", Seal(b"a"))).lemmas_new


def test_the_timer_draws_the_whole_range_and_compares():
    inputs = draw_inputs(SPEC, SHAPE, torch.Generator().manual_seed(0))
    q, s = inputs["Q"], inputs["S"].float()[:, None]
    assert (q.dtype, q.min(), q.max()) == (torch.int8, -128, 127)
    assert compare_all(SPEC, SHAPE, inputs, {"Y": (q * s).bfloat16()}) < 0.2
    with pytest.raises(SoundnessAlarm):
        compare_all(SPEC, SHAPE, inputs, {"Y": (q.view(torch.uint8) * s).bfloat16()})


def test_the_exported_launcher_takes_int8_alone(exported):
    q, s = draw_inputs(SPEC, SHAPE, torch.Generator()).values()
    with pytest.raises(ValueError, match=r"Q must be torch\.int8"):
        exported.launch(q.int(), s)
    with pytest.raises(ValueError, match="on one GPU"):  # the last of its checks
        exported.launch(q, s)


@needs_gpu
def test_the_timed_and_the_exported_kernel_agree_on_a_gpu(exported):
    translation = translated(source())
    candidate = Candidate.plain(SPEC, translation.kernel.text)
    assert run_binary(compile_verified(candidate, translation.digest, SHAPE), candidate, SHAPE).error < 0.2
    inputs = draw_inputs(SPEC, SHAPE, torch.Generator("cuda"))
    assert compare_all(SPEC, SHAPE, inputs, {"Y": exported.launch(*inputs.values())}) < 0.2
