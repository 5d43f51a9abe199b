"""What fast kernels often hold: each idiom in a right kernel, and in its wrong twins."""

import textwrap

import numpy as np
import pytest
import triton
from contracts import SPECS

from tfe_trl.answer.kernel.refusals import InvalidKernel
from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.spec.solution import Candidate
from tfe_trl.triton_ir import compiler
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.verifier.engine import judge
from tfe_trl.verifier.prove.prover import prove

TRITON = tuple(map(int, triton.__version__.split(".")[:2]))


def read(task, body, top=""):
    source = f"{top}\n@triton.jit\n{SPECS[task].signature}\n{textwrap.indent(textwrap.dedent(body), '    ')}"
    return read_kernel(Candidate.plain(SPECS[task], source))


def kind(task, body, top=""):
    return judge(translate(read(task, body, top))).kind


def ptx(kernel):
    module, (stages, facts) = compiler.front_end(kernel)[1], compiler.back_end(kernel.candidate.launch)
    with compiler.without_line_tables():
        for name in ("ttir", "ttgir", "llir", "ptx"):
            module = stages[name](module, facts)
    return module


LOSS = """
row, i = tl.program_id(0).to(tl.int64), tl.arange(0, 1024)
top, total = float("-inf"), 0.0
for start in range(0, V, 1024):
    x = tl.load(X + row * V + start + i, start + i < V, float("-inf")).to(tl.float32)
    new = tl.maximum(top, tl.max(x))
    total = total * tl.exp(top - new) + tl.sum(libdevice.fast_expf(x - new))
    top = new
target = tl.load(T + row)
picked = tl.load(X + row * V + target, target >= 0, 0.0).to(tl.float32)
tl.store(Y + row, tl.where(target >= 0, top - picked + {}, 0.0))"""
NORM = """
at, inside = tl.program_id(0) * H + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < H
x = tl.load(X + at, inside, 0.0).to(tl.float32)
mean = tl.sum(x * x) / H + eps
tl.store(Y + at, {} * tl.load(W + tl.arange(0, BLOCK), inside).to(tl.float32), inside)"""


@pytest.mark.parametrize(
    ("task", "value", "expected"),
    [
        ("loss", "libdevice.fast_logf(total)", "QUICK"),
        ("loss", "libdevice.fast_log2f(total) * 0.6931471805599453", "QUICK"),
        ("loss", "libdevice.fast_log2f(total)", "MISMATCH"),
        ("loss", "libdevice.fast_log10f(total)", "MISMATCH"),
        ("smol_norm", "x * libdevice.fast_powf(mean, -0.5)", "QUICK"),
        ("smol_norm", "x * libdevice.fast_powf(mean, -1.0)", "MISMATCH"),
        ("smol_norm", "x * tl.rsqrt(tl.sum(libdevice.pow(x, 2.0)) / H + eps)", "QUICK"),
        ("smol_norm", "x * tl.rsqrt(tl.sum(libdevice.fast_powf(x, 2.0)) / H + eps)", "NUMERICS"),
    ],
)
def test_a_fast_function(task, value, expected):
    assert kind(task, (LOSS if task == "loss" else NORM).format(value)) == expected


@pytest.mark.parametrize(("name", "opcodes"), [("fast_exp10f", ["mulf", "exp2"]), ("fast_log10f", ["log2", "mulf"])])
def test_a_fast_function_of_ten_has_the_factor_that_the_gpu_uses(name, opcodes):
    kernel = read("gelu", f"tl.store(Y, libdevice.{name}(tl.load(X).to(tl.float32)))")
    ops = list(translate(kernel).program.walk())
    (factor,) = (op.attrs["value"] for op in ops if op.is_float_literal)
    assert [op.name for op in ops if op.attrs.get("libdevice")] == opcodes
    assert f"0f{np.float32(factor).view(np.uint32):08X}" in ptx(kernel)


@pytest.mark.skipif(TRITON < (3, 9), reason="`approx` is new")
@pytest.mark.parametrize(("scale", "expected"), [("1.0", "QUICK"), ("2.0**104", "NUMERICS")])
def test_an_approximate_fdiv_is_a_fast_division(scale, expected):
    value = f"tl.fdiv(x * {scale}, tl.sqrt(mean) * {scale}, approx=True)"
    assert kind("smol_norm", NORM.format(value)) == expected


def test_max_num_imprecise_acc_changes_nothing_without_fp8():
    body = "i = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)\nx = tl.load(X + i)\ntl.store(Y + i, tl.dot(x, x{}))"
    plain, limited = (read("gelu", body.format(option)) for option in ("", ", max_num_imprecise_acc=16"))
    assert ptx(plain) == ptx(limited)
    assert "dot" in [op.name for op in translate(limited).program.walk()]


@pytest.mark.parametrize(
    ("top", "prefix"),
    [("", "tl.extra.cuda."), ("from triton.language.extra.cuda.gdc import gdc_wait, gdc_launch_dependents", "")],
)
def test_waiting_for_the_previous_launch_does_nothing_and_is_no_barrier(top, prefix):
    right = NORM.format("x * tl.rsqrt(mean)")
    assert kind("smol_norm", f"{prefix}gdc_wait(){right}\n{prefix}gdc_launch_dependents()", top) == "QUICK"
    twice = right.replace("tl.store(", "tl.store(Y + at, x, inside); {}; tl.store(")
    assert kind("smol_norm", twice.format("tl.debug_barrier()"), top) == "QUICK"
    assert kind("smol_norm", twice.format(f"{prefix}gdc_wait()"), top) == "UNSAFE"


BOTH = """
i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
side = tl.arange(0, 2)[None, :]
pointers = tl.where(side == 0, G + i, U + i)
g, u = tl.split(tl.load(pointers, i < N).to(tl.float32))
tl.store(Y + i, (g * tl.sigmoid(g) * u)[:, None], i < N)"""
CHOSEN = "tl.where(side == 0, G + i, U + i)"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", "QUICK"),
        (CHOSEN, "tl.where(side == 0, G, U) + i", "QUICK"),
        (CHOSEN, "tl.trans(tl.where(side.T == 0, G, U) + i.T)", "QUICK"),
        (CHOSEN, f"{CHOSEN} - 99\nfor _ in range(99): pointers += 1", "QUICK"),
        (CHOSEN, f"{CHOSEN}\nfor k in range(99): pointers = tl.where(side + k == 98, G + i, U + i)", "QUICK"),
        (CHOSEN, f"{CHOSEN}\nfor k in range(99): pointers = tl.where(side + k == 99, G + i, U + i)", "MISMATCH"),
        ("side == 0", "side == 1", "MISMATCH"),
        ("U + i)", "U + i + 1)", "UNSAFE"),
        ("side == 0", "side == tl.load(G + i, i < 0).to(tl.int16, bitcast=True)", "UNSAFE"),
        ("store(Y + i", "store(tl.where(i < N, Y, G) + i", "QUICK"),
        ("store(Y + i", "store(tl.where(i < N - 1, Y, G) + i", "UNSAFE"),
        (CHOSEN, f"tl.max_constancy({CHOSEN}, [1, 2])", "UNSAFE"),
    ],
)
def test_pointers_into_either_of_two_tensors(old, new, expected):
    assert kind("act_mul", BOTH.replace(old, new)) == expected


def test_a_branch_for_one_width_may_write_that_width_as_a_number():
    body = """
    i = tl.arange(0, 16384)
    at = tl.program_id(0) * N + i
    if N == 4096:
        row(X, Y, tl.program_id(0) * {} + i, i < N)
    else:
        row(X, Y, at, i < N)"""
    top = """@triton.jit\ndef row(X, Y, at, inside):
    x = tl.load(X + at, inside, float("-inf")).to(tl.float32)
    e = tl.exp(x - tl.max(x))
    tl.store(Y + at, e / tl.sum(e), inside)"""
    assert [kind("softmax", body.format(width), top) for width in (4096, 4097)] == ["QUICK", "UNSAFE"]


UNKNOWN_NAMES = "import torch\nLATE = torch.cuda.is_available()\n@triton.jit\ndef raw(x):\n    return tl.math.tanh(x)"


@pytest.mark.parametrize("use", ["tl.math.tanh(x)", "nowhere", "x.handle", "open('ran', 'w')", "x * LATE", "raw(x)"])
@pytest.mark.parametrize("form", ["if {}:\n    x = {}", "x = x if not {} else {}", "{} and {}"])
def test_an_unknown_name_matters_only_if_triton_gets_there(form, use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def kernel(condition):
        return read("gelu", f"x = tl.load(X).to(tl.float32)\n{form.format(condition, use)}", UNKNOWN_NAMES)

    dead = kernel("BLOCK < 0")
    translate(dead)
    assert read_kernel(dead.candidate.rewritten(dead.text)).text == dead.text
    for condition in ("BLOCK > 0", "N < 0"):
        with pytest.raises(InvalidKernel, match=r"not allowed|cannot be used") as refusal:
            translate(kernel(condition))
        assert refusal.value.line in (5, 9, 10)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("trips", "leads"), [("2", []), ("tl.where(pid == 40000, 1, 2)", ["unwritten"])])
def test_a_choice_in_a_loops_bound_is_not_forgotten_when_the_address_has_one(trips, leads):
    body = f"""
    pid = tl.program_id(0)
    if pid % 2 == 0:
        for turn in range({trips}):
            i = tl.where(turn == 0, pid // 2 * 2, pid // 2 * 2 + 1) * BLOCK + tl.arange(0, BLOCK)
            g, u = tl.load(G + i, i < N).to(tl.float32), tl.load(U + i, i < N).to(tl.float32)
            tl.store(Y + i, g * tl.sigmoid(g) * u, i < N)"""
    kernel = read("act_mul", body)
    attempt = prove(translate(kernel).program, kernel.candidate)
    assert not attempt.unsupported and [lead.message.split()[-1] for lead in attempt.leads] == leads


PAIRS = """
i = tl.program_id(0) * (BLOCK // 2) + tl.arange(0, BLOCK // 2)
pair = tl.load(X.to(tl.pointer_type(tl.{})) + i, 2 * i < N{})
x = tl.interleave(({}).to(tl.float32, bitcast=True), ({}).to(tl.float32, bitcast=True))
at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
tl.store(Y + at, 0.5 * x * (1 + libdevice.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))), at < N)"""


@pytest.mark.parametrize(
    ("word", "other", "first", "second", "is_right"),
    [
        ("uint32", "", "pair << 16", "pair & 0xFFFF0000", True),
        ("int32", ", 0", "pair << 16", "-65536 & pair", True),
        ("uint32", "", "pair & 0xFFFF0000", "pair << 16", False),
        ("uint32", "", "pair << 15", "pair & 0xFFFF0000", False),
        ("uint32", "", "pair << 16", "pair & 0x7FFF0000", False),
        ("uint32", "", "pair << 16", "pair", False),
        ("uint32", " - 2", "pair << 16", "pair & 0xFFFF0000", False),
    ],
)
def test_pairs_of_bf16_widened_by_their_bits(word, other, first, second, is_right):
    assert (kind("gelu", PAIRS.format(word, other, first, second)) == "QUICK") == is_right
