"""Matrix products that visit their tiles in groups of rows, as Triton's tutorial does for the sake of the cache."""

import itertools
import textwrap

import pytest
from contracts import SPECS

from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.verifier.engine import judge
from tfe_trl.verifier.prove.numbering import place_in_groups
from tfe_trl.verifier.prove.prover import prove

BODY = """
rows, columns = tl.num_programs(0), tl.num_programs(1)
pid = {number}
GROUP: tl.constexpr = {group}
first, rest = pid // (GROUP * columns) * GROUP, pid % (GROUP * columns)
height = min(rows - first, GROUP)
row, column = {tile}
m, n = row * BLOCK_M + tl.arange(0, BLOCK_M)[:, None], column * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
k, total = tl.arange(0, BLOCK_K), tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
for start in range(0, K, BLOCK_K):
    x = tl.load(X + m * K + start + k[None, :], m < M, 0.0)
    total = tl.dot(x, tl.load(W + n * K + start + k[:, None]), total)
tl.store(Y + m * N + n, total, {mask})
"""
BY_COLUMNS, BY_ROWS = "tl.program_id(1) * rows + tl.program_id(0)", "tl.program_id(0) * columns + tl.program_id(1)"
GROUPED = "first + rest % height, rest // height"


def translated(group, tile=GROUPED, number=BY_COLUMNS, mask="m < M"):
    body = textwrap.indent(BODY.format(group=group, tile=tile, number=number, mask=mask), "    ")
    return translate(read_kernel(Candidate.plain(SPECS["matmul"], f"@triton.jit\n{SPECS['matmul'].signature}{body}")))


@pytest.mark.parametrize(("rows", "columns", "group"), list(itertools.product((1, 5, 11), (1, 5), (2, 3, 8))))
@pytest.mark.parametrize("is_rotated", [False, True])
def test_tiles_and_numbers_pair_off(rows, columns, group, is_rotated):
    tiles = itertools.product(range(rows), range(columns))
    places = [place_in_groups(*map(t.integer, (*tile, rows, columns)), group, is_rotated).data for tile in tiles]
    assert sorted(places) == list(range(rows * columns))


@pytest.mark.parametrize("number", [BY_COLUMNS, BY_ROWS])
@pytest.mark.parametrize(
    ("group", "tile"),
    [
        (6, GROUPED),
        (64, GROUPED),
        (16, "tl.swizzle2d(pid // columns, pid % columns, rows, columns, GROUP)"),
        (32, "first + pid % height, rest // height"),
    ],
)
def test_a_grouped_order_is_proved(group, tile, number):
    translation = translated(group, tile, number)
    attempt = prove(translation.program, translation.kernel.candidate)
    assert not attempt.leads and not attempt.unsupported


def test_a_kernel_with_another_use_for_the_number_is_proved():
    assert judge(translated(2, mask="(m < M) & (pid < rows * columns)")).kind == "QUICK"


@pytest.mark.parametrize(
    ("tile", "mask", "expected"),
    [
        (GROUPED, "m <= M", "UNSAFE"),
        ("first + pid % height, rest // height", "m < M - 1", "MISMATCH"),
        ("first + pid // 2 % height, rest // height", "m < M", "UNSAFE"),
        (GROUPED, "(m < M) & (pid != 3)", "MISMATCH"),
        ("first + rest % height, rest // height // 2", "m < M", "UNSAFE"),
        ("first + rest % height, (rest + 1) // height", "m < M", "UNSAFE"),
        ("first + rest % height + 1, rest // height", "m < M", "MISMATCH"),
    ],
)
def test_a_wrong_grouped_order_is_refuted(tile, mask, expected):
    assert judge(translated(4, tile, mask=mask)).kind == expected
