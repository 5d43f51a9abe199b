"""The tolerance accepts what a model's own bf16 code does, and rejects what loses more."""

import pytest
from contracts import CORPUS, SPECS


def narrow(expression):
    return f"({expression}).to(tl.bfloat16).to(tl.float32)"


SILU, NORM, GELU = (
    "g * tl.sigmoid(g) * u",
    "x * tl.rsqrt(ms + eps) * (1.0 + w)",
    "0.5 * x * (1.0 + libdevice.tanh(inner))",
)
VARIANCE, CENTRED = "var = tl.sum(d * d, axis=0) / H", "xhat = d * tl.rsqrt(var + eps)"
SCORES, TURNED = "s = tl.dot(q, k) * scale", "x1 * c1 - x2 * s1"

ACCEPTED = [
    ("act_mul/plain.py", SILU, narrow(f"g * {narrow('tl.sigmoid(g)')}") + " * u"),
    ("act_mul/plain.py", SILU, "g * (0.5 + 0.5 * libdevice.tanh(0.5 * g)) * u"),
    ("act_mul/plain.py", SILU, "(g - g / (1.0 + tl.exp(g))) * u"),
    ("gelu/plain.py", GELU, f"0.5 * x * {narrow('1.0 + ' + narrow('libdevice.tanh(' + narrow('inner') + ')'))}"),
    ("qwen_norm/single_tile.py", NORM, narrow(f"x * {narrow('tl.rsqrt(ms + eps)')}") + f" * {narrow('1.0 + w')}"),
    ("qwen_norm/single_tile.py", "tl.sum(x * x, axis=0)", f"tl.sum({narrow('x * x')}, axis=0)"),
    ("qwen_norm/single_tile.py", NORM, "x * tl.exp(-0.5 * tl.log(ms + eps)) * (1.0 + w)"),
    ("add_norm/single_tile.py", "s = x + r", f"s = {narrow('x + r')}"),
    ("layer_norm/single_tile.py", CENTRED, "xhat = x * tl.rsqrt(var + eps) - mean * tl.rsqrt(var + eps)"),
    ("layer_norm/single_tile.py", "tl.sum(x, axis=0) / H", "tl.sum(x * (1.0 / H), axis=0)"),
    ("rope/halves.py", TURNED, f"{narrow('x1 * c1')} - {narrow('x2 * s1')}"),
    ("rope/halves.py", TURNED, "c1 * (x1 + x2) - x2 * (c1 + s1)"),
    ("softmax/three_pass.py", "y = tl.exp(x - top) / total", "y = tl.exp(x - (top + tl.log(total)))"),
    ("softmax/three_pass.py", "tl.exp(x - top) / total", f"{narrow('tl.exp(x - top)')} * {narrow('1 / total')}"),
    ("softmax/three_pass.py", "y = tl.exp(x - top)", "y = tl.exp2(x * 1.4426950408889634 - top * 1.4426950408889634)"),
    ("loss/two_pass.py", "(top - picked) + tl.log(total)", "(top + tl.log(total)) - picked"),
    ("attention/flash.py", SCORES, f"s = {narrow('tl.dot(q, k)')} * scale"),
    ("attention/flash.py", SCORES, "s = tl.dot((q * 0.09016844).to(tl.bfloat16), k) * 0.6931471805599453"),
]  # fmt: skip

REJECTED = [
    ("qwen_norm/single_tile.py", NORM, narrow("x * tl.rsqrt(ms + eps)") + " + " + narrow("x * tl.rsqrt(ms + eps) * w")),
    ("layer_norm/single_tile.py", "(xhat * w + b)", f"({narrow(narrow('xhat') + ' * w')} + b)"),
    ("layer_norm/single_tile.py", VARIANCE, f"var = tl.sum({narrow('d')} * {narrow('d')}, axis=0) / H"),
    ("softmax/three_pass.py", "tl.exp(x - top) / total", f"tl.exp({narrow('x - top')}) * {narrow('1 / total')}"),
    ("act_mul/plain.py", SILU, "(g * u).to(tl.float16).to(tl.float32) * tl.sigmoid(g)"),
    ("act_mul/plain.py", SILU, "g * tl.exp(g - tl.log(1.0 + tl.exp(g))) * u"),
    ("act_mul/plain.py", SILU, "g * tl.sigmoid(g).to(tl.float8e4nv).to(tl.float32) * u"),
    ("qwen_norm/single_tile.py", NORM, "x * tl.rsqrt(ms + eps).to(tl.float16).to(tl.float32) * (1.0 + w) + 1.0 - 1.0"),
    ("qwen_norm/single_tile.py", NORM, "x * tl.rsqrt(ms + eps) * (1.0 + w.to(tl.float8e4nv).to(tl.float32))"),
    ("layer_norm/single_tile.py", VARIANCE, "var = tl.sum(x * x, axis=0) / H - mean * mean"),
    ("layer_norm/single_tile.py", VARIANCE, "var = tl.maximum(tl.sum(x * x, axis=0) / H - mean * mean, 0.0)"),
    ("layer_norm/single_tile.py", "tl.sum(x, axis=0) / H", "tl.sum(x.to(tl.bfloat16), axis=0).to(tl.float32) / H"),
    ("softmax/three_pass.py", 'top = -float("inf")', "top = 0.0"),
    ("softmax/three_pass.py", "y = tl.exp(x - top) / total", f"y = tl.exp(x - {narrow('top + tl.log(total)')})"),
    ("loss/two_pass.py", "(top - picked) + tl.log(total)", f"{narrow('top + tl.log(total)')} - picked"),
    ("loss/two_pass.py", "(top - picked) + tl.log(total)", "-tl.log(tl.exp(picked - top) / total)"),
    ("matmul/plain.py", "acc += tl.dot(x, w)", f"acc = {narrow('acc + tl.dot(x, w)')}"),
    ("matmul/plain.py", "tl.dot(x, w)", "tl.dot(x, w.to(tl.float8e4nv).to(tl.bfloat16))"),
    ("attention/flash.py", 'm = tl.full((BLOCK_M,), float("-inf")', "m = tl.full((BLOCK_M,), 0.0"),
    ("attention/flash.py", "tl.dot(p.to(tl.bfloat16), v)", "tl.dot(p.to(tl.float8e5).to(tl.bfloat16), v)"),
]


def changed(file, old, new):
    source = (CORPUS / file).read_text()
    assert old in source
    return SPECS[file.split("/")[0]], "from triton.language.extra import libdevice\n" + source.replace(old, new)


@pytest.mark.parametrize(("file", "old", "new"), ACCEPTED)
def test_fair_rounding_is_accepted(unbounded, file, old, new):
    assert unbounded(*changed(file, old, new)) is None


@pytest.mark.parametrize(("file", "old", "new"), REJECTED)
def test_lost_precision_or_range_is_rejected(unbounded, file, old, new):
    assert unbounded(*changed(file, old, new)).kind == "NUMERICS"


def test_a_rounding_before_a_sum_is_fair_only_if_the_model_makes_it(unbounded):
    spec, source = changed("rope/halves.py", TURNED, f"{narrow('x1 * c1')} - {narrow('x2 * s1')}")
    assert unbounded(spec.all_in_fp32, source).kind == "NUMERICS"
