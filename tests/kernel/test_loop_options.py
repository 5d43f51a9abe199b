"""`flatten` and `warp_specialize` pass in the forms that Triton compiles rightly, and in no other."""

import re

import pytest
from contracts import SPECS, restated
from timing.problems import needs_gpu

from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.reward.timing.agreement import run_binary
from tfe_trl.spec.solution import Candidate
from tfe_trl.triton_ir import compiler
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.triton_ir.launch import compile_verified
from tfe_trl.verifier.engine import judge

SPEC = restated(SPECS["matmul"], constexprs={**SPECS["matmul"].offered.tiles, "N": 1024, "K": 512})
HEAD = f"""@triton.jit\n{SPEC.signature}
    xs = tl.make_tensor_descriptor(X, [M, K], [K, 1], [BLOCK_M, BLOCK_K])
    ws = tl.make_tensor_descriptor(W, [N, K], [K, 1], [BLOCK_N, BLOCK_K])
    ys = tl.make_tensor_descriptor(Y, [M, N], [N, 1], [BLOCK_M, BLOCK_N])"""
STORE = "ys.store([m, n], total.to(tl.bfloat16))"
ONE_TILE = f"""{HEAD}
    m, n = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for k in tl.range(0, K, BLOCK_K, warp_specialize=True):
        total = tl.dot(xs.load([m, k]), ws.load([n, k]).T, total)
    {STORE}"""
PERSISTENT = f"""{HEAD}
    first = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    if first < 132:
        behind = first - 132
        for tile in tl.range(first, tl.num_programs(0) * (N // BLOCK_N), 132, flatten=True):
            m, n = tile // (N // BLOCK_N) * BLOCK_M, tile % (N // BLOCK_N) * BLOCK_N
            total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
            for k in range(0, K, BLOCK_K):
                total = tl.dot(xs.load([m, k]), ws.load([n, k]).T, total)
            {STORE}"""
NEXT_LINE = "\n" + " " * 12


def changed(source, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


ROWS = "(m + tl.arange(0, BLOCK_M))[:, None]"
BY_POINTERS = changed(ONE_TILE, STORE, f"tl.store(Y + {ROWS} * N + n + tl.arange(0, BLOCK_N), total, {ROWS} < M)")
SPLIT = changed(PERSISTENT, "flatten", "warp_specialize")
AGAIN = "m, n = behind // (N // BLOCK_N) * BLOCK_M, behind % (N // BLOCK_N) * BLOCK_N"
A_ROW = "total += 0 * tl.load(W + n + tl.arange(0, BLOCK_N)).to(tl.float32)[None, :]"
RIGHT = {
    "split": (ONE_TILE, {}),
    "split with a row": (changed(ONE_TILE, STORE, f"{A_ROW}; {STORE}"), {}),
    "split and persistent": (SPLIT, {}),
    "ignored with 8 warps": (BY_POINTERS, {"num_warps": 8}),
    "fused": (PERSISTENT, {}),
    "fused with a counter": (changed(PERSISTENT, STORE, f"behind += 132; {AGAIN}; {STORE}"), {}),
    "fused and so not split": (changed(PERSISTENT, "flatten=True", "flatten=True, warp_specialize=True"), {}),
}


def translated(source, config):
    return translate(read_kernel(Candidate.plain(SPEC, source, config)))


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_passes(name):
    outcome = judge(translated(*RIGHT[name]))
    assert outcome.kind == "QUICK", outcome.message


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        (changed(ONE_TILE, "range(0, K", "range(BLOCK_K, K"), "MISMATCH"),
        (changed(PERSISTENT, ", 132,", ", 131,"), "UNSAFE"),
    ],
    ids=["split", "fused"],
)
def test_a_wrong_twin_fails(source, kind):
    assert judge(translated(source, {})).kind == kind


EARLY = "behind += 132; m += tl.minimum(behind - tile, 0)"
SQUARE = "tl.make_tensor_descriptor(X, [M, K], [K, 1], [BLOCK_M, BLOCK_N]).load([m, m]).to(tl.float32)"
ANOTHER_DOT = " + 0 * tl.dot(xs.load([m, 0]), ws.load([n, k]).T)"
UNTRUSTED = {
    "pointers": (BY_POINTERS, {}, "plain product"),
    "few rows": (ONE_TILE, {"BLOCK_M": 64, "BLOCK_N": 256}, "plain product"),
    "a mask": (changed(ONE_TILE, STORE, f"total = tl.where({ROWS} < M, total, 0); {STORE}"), {}, "plain product"),
    "libdevice": (changed(ONE_TILE, STORE, f"total += 0 * libdevice.abs(total); {STORE}"), {}, "plain product"),
    "two dots": (changed(ONE_TILE, "total)", f"total){ANOTHER_DOT}"), {}, "plain product"),
    "a return": (changed(SPLIT, "if first < 132:", "if first >= 132:\n        return\n    if True:"), {}, "plain"),
    "rows as columns": (changed(ONE_TILE, STORE, f"total += 0 * {SQUARE}; {STORE}"), {}, "plain product"),
    "run-time bounds": (changed(PERSISTENT, "range(0, K,", "range(tl.minimum(M, 0), K,"), {}, "constant bounds"),
    "early counter": (changed(PERSISTENT, "total = tl.zeros", f"{EARLY}{NEXT_LINE}total = tl.zeros"), {}, "advances"),
    "a far start": (f"{PERSISTENT}\n    for _ in tl.range(M + 2**30, 0, flatten=True): pass", {}, "overflow"),
}


@pytest.mark.parametrize("name", UNTRUSTED)
def test_a_right_kernel_that_triton_may_miscompile_is_unsupported(name):
    source, config, said = UNTRUSTED[name]
    outcome = judge(translated(source, config))
    assert outcome.kind == "UNSUPPORTED" and said in outcome.message, outcome.message


def test_triton_does_move_the_second_half_of_a_pointers_rows_twice():
    candidate = Candidate.plain(SPEC, BY_POINTERS)
    module, (stages, facts) = compiler.front_end(read_kernel(candidate))[1], compiler.back_end(candidate.launch)
    second = stages["ttgir"](stages["ttir"](module, facts), facts).str_nodebug().partition("partition1")[2]
    moved = re.search(r"(%\w+) = arith.addi %\w+, %c64_i32", second)[1]
    assert f"tt.splat {moved} " in second and "start = 64" in second


@needs_gpu
@pytest.mark.parametrize("name", RIGHT)
def test_a_gpu_agrees(name):
    translation = translated(*RIGHT[name])
    candidate = translation.kernel.candidate.rewritten(translation.kernel.text)
    for shape in ({"M": 1}, {"M": 5000}):
        assert run_binary(compile_verified(candidate, translation.digest, shape), candidate, shape).error < 1
