"""`libdevice.fast_dividef` is a division, except that a divisor past 2^126 makes it 0."""

import pytest
from contracts import SPECS
from theorems import theorem_of
from timing.problems import needs_gpu

from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.certify.checker import check
from tfe_trl.reward.timing import SoundnessAlarm
from tfe_trl.reward.timing.agreement import run_binary
from tfe_trl.spec.solution import Candidate
from tfe_trl.store.hub import Hub
from tfe_trl.store.seal import Seal
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.triton_ir.launch import compile_verified
from tfe_trl.verifier.engine import judge

SPEC = SPECS["softmax"]
RIGHT = "libdevice.fast_dividef(e, total)"
ZERO = "libdevice.fast_dividef(e * (1 + e) * 2.0**120, (1 + e) * (3 * 2.0**125)) * 96 / total"


def translated(value):
    source = f"""@triton.jit\n{SPEC.signature}
    row, i = tl.program_id(0), tl.arange(0, 16384)
    x = tl.load(X + row * N + i, mask=i < N, other=float("-inf")).to(tl.float32)
    e = tl.exp(x - tl.max(x, 0))
    total = tl.sum(e, 0)
    tl.store(Y + row * N + i, {value}, mask=i < N)"""
    return translate(read_kernel(Candidate.plain(SPEC, source)))


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (RIGHT, "QUICK"),
        ("libdevice.fast_dividef(e * 2.0**40, total * 2.0**40)", "QUICK"),
        ("libdevice.fast_dividef(total, e + 1)", "MISMATCH"),
        (ZERO, "NUMERICS"),
        ("tl.fdiv(1.0, 1 + tl.exp(-x)) * 0 + e / total", "QUICK"),
        ("libdevice.fast_dividef(1.0, 1 + tl.exp(-x)) * 0 + e / total", "QUICK"),
    ],
)
def test_the_verdict(value, kind):
    assert judge(translated(value)).kind == kind


def test_lean_accepts_the_right_kernel(library, tmp_path):
    assert check(theorem_of(translated(RIGHT).program, SPEC), library, Hub(tmp_path, "a", Seal(b"a"))).lemmas_new


@needs_gpu
def test_a_gpu_divides_in_range_and_gives_zero_past_it():
    def run(value):
        translation = translated(value)
        candidate, shape = Candidate.plain(SPEC, translation.kernel.text), {"M": 3, "N": 40}
        return run_binary(compile_verified(candidate, translation.digest, shape), candidate, shape)

    assert run(RIGHT).error < 0.2
    with pytest.raises(SoundnessAlarm, match="is 0 on the GPU"):
        run(ZERO)
