"""The numerics of fp16 and fp32 tasks: each may round as its own dtype does, and no more coarsely."""

import re

import pytest
from contracts import CORPUS, SPECS

from tfe_trl.datasets_builder.adaptation import in_dtype
from tfe_trl.datasets_builder.input_ranges import narrowed

ACT, SILU = "act_mul/plain.py", "g * tl.sigmoid(g)"
NORM, SQUARES = "qwen_norm/single_tile.py", "tl.sum(x * x, axis=0)"
FLASH, SCORES, MIXED = "attention/flash.py", "tl.dot(q, k)", "tl.dot(p.to(tl.bfloat16), v)"


def through(expression, dtype):
    return f"({expression}).to(tl.{dtype}).to(tl.float32)"


def precisions(first, second):
    return {SCORES: f"tl.dot(q, k, input_precision={first!r})", MIXED: f"tl.dot(p, v, input_precision={second!r})"}


@pytest.mark.parametrize(
    ("dtype", "file", "changes", "is_fair"),
    [
        ("fp16", ACT, {SILU: through(SILU, "float16")}, True),  # subnormal where g is tiny or very negative
        ("fp16", ACT, {SILU: through(f"{SILU} / 64", "float16") + " * 64"}, False),
        ("fp16", ACT, {SILU: through(SILU, "bfloat16")}, False),
        ("fp16", NORM, {SQUARES: f"tl.sum({through('x * x', 'float16')}, axis=0)"}, False),
        ("fp16", FLASH, {MIXED: "tl.dot(p.to(tl.float16), v)"}, True),
        ("fp32", ACT, {SILU: "g / (1 + tl.exp2(-1.4426950408889634 * g))"}, True),
        ("fp32", ACT, {SILU: through(SILU, "float16")}, False),
        ("fp32", FLASH, precisions("ieee", "tf32x3"), True),
        ("fp32", FLASH, precisions("tf32", "ieee"), False),
        ("fp32", FLASH, precisions("ieee", "tf32"), False),
    ],
)
def test_rounding_is_judged_by_the_tasks_dtype(unbounded, dtype, file, changes, is_fair):
    spec = narrowed(in_dtype(SPECS[file.split("/")[0]], dtype))
    source = (CORPUS / file).read_text()
    for old, new in changes.items():
        assert old in source
        source = source.replace(old, new)
    source = re.sub(r"(tl\.store\(.*)\.to\(tl\.bfloat16\)", r"\1", source)  # a store rounds by itself
    outcome = unbounded(spec, source)
    assert (outcome and outcome.kind) == (None if is_fair else "NUMERICS")
