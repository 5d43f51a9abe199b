"""The steps that a spec says are rounded, against what the code really does in bf16."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from as_a_node import problem_of
from contracts import GPT2, QWEN, SMOL, SPECS
from torch.nn import Parameter
from transformers.activations import NewGELUActivation
from transformers.models.llama import modeling_llama
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5RMSNorm

from tfe_trl.datasets_builder.huggingface.loading import build_model
from tfe_trl.datasets_builder.huggingface.model_runs import record_runs
from tfe_trl.datasets_builder.huggingface.pull import adapted, trace
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import flatten
from tfe_trl.spec import get
from tfe_trl.spec.lock import Node, Release
from tfe_trl.spec.problem import steps_of
from tfe_trl.spec.settings import Range, Settings, Span
from tfe_trl.spec.text import with_roundings
from tfe_trl.terms import build as t
from tfe_trl.terms.term import TermOp

ROWS, WIDTH = 64, 96
DOT = "sum(X[m, k] * W[n, k] for k in range(K))"
SQUARES = "sum(X[m, k] * X[m, k] for k in range(H))"
OPERATIONS = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": torch.div}


def marked(spec, output="Y"):
    return with_roundings(spec.as_modelled(output)).replace("[m, h]", "")


def of_two(code):
    return problem_of("a/b:code", code, dict.fromkeys("XR", torch.ones(8, WIDTH)))


def emulated(spec, tensors):
    """Y in float64, but for the roundings that the spec states."""

    @cache
    def value(term):
        if term.op is TermOp.ROUND:
            return value(term.operand).bfloat16().double()
        if term.op is TermOp.READ:
            return tensors[term.name].double()
        if term.op is TermOp.SUM:
            return value(term.body).sum(-1, keepdim=True)
        if term.op is TermOp.PI or not term.args:
            return torch.tensor(np.pi if term is t.PI else float(term.data), dtype=torch.float64)
        return (OPERATIONS.get(term.op) or getattr(torch, term.op))(*map(value, term.args))

    return value(spec.bind(spec.as_modelled("Y"))).bfloat16()


def calling(module):
    return lambda x, w: torch.func.functional_call(module, {"weight": w}, (x,))


@pytest.mark.parametrize(
    "code",
    [
        calling(modeling_llama.LlamaRMSNorm(WIDTH)),
        calling(Qwen3_5RMSNorm(WIDTH)),
        lambda x, w: NewGELUActivation()(x + w),
        lambda x, w: F.gelu(x, approximate="tanh") * w,
        lambda x, w: F.silu(x) * w,
        lambda x, w: F.layer_norm(x + w, (WIDTH,), w, w),
        lambda x, w: F.rms_norm(x, (WIDTH,), eps=1e-6) + w,
        lambda x, w: F.softmax(x * w, -1) + w,
        lambda x, w: (F.softmax(x * w, -1, dtype=torch.float32) + w).to(x.dtype),
        lambda x, w: (x - x.mean(-1, keepdim=True)) * w,
    ],
    ids="llama qwen new_gelu gelu silu layer_norm rms_norm softmax wide_softmax mean".split(),
)
def test_the_stated_roundings_and_no_others_give_the_bits_of_bf16(code):
    generator = torch.Generator().manual_seed(0)
    x, w = (torch.randn(shape, generator=generator).bfloat16() for shape in ((ROWS, WIDTH), (WIDTH,)))
    spec, real = problem_of("a/b:code", code, {"X": x, "W": Parameter(w)}), code(x, w)
    y = spec.outputs["Y"]

    def agreement(narrow):
        changed = replace(spec, outputs={"Y": replace(y, narrow=tuple(narrow))})
        return (emulated(changed, {"X": x, "W": w}) == real).double().mean()

    stated = agreement(y.narrow)
    assert stated > 0.995
    assert all(agreement({*y.narrow} ^ {step}) <= stated for step in steps_of(y.value))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (lambda x, r: x * r + r, "bf16(X * R) + R"),
        (lambda x, r: x.float() * r + r, "X * R + R"),
        (lambda x, r: x.double() * r + r, "X * R + R"),
        (lambda x, r: x.to(torch.float64) * r + r, "X * R + R"),
        (lambda x, r: x.to(torch.get_default_dtype()) * r + r, "X * R + R"),
        (lambda x, r: x.type(torch.FloatTensor) * r + r, "X * R + R"),
        (lambda x, r: x.type_as(r.float()) * r + r, "X * R + R"),
        (lambda x, r: (x.float() * r).to(x.dtype) + r, "bf16(X * R) + R"),
        (lambda x, r: (x.float() * r).to(dtype=x.float().dtype) + r, "X * R + R"),
        (lambda x, r: (x.float() * r).type_as(x) + r, "bf16(X * R) + R"),
        (lambda x, r: (x.float() * r).to(x) + r, "bf16(X * R) + R"),
        (lambda x, r: (x.float() * r).bfloat16() + r, "bf16(X * R) + R"),
        (lambda x, r: x.clone().mul_(r.float()) + r, "bf16(X * R) + R"),
        (lambda x, r: x * torch.tensor(0.1) + r, "bf16(0.1 * X) + R"),
        (lambda x, r: x * torch.tensor(0.1, dtype=x.dtype) + r, "bf16(0.1 * X) + R"),
        (lambda x, r: x * torch.full((WIDTH,), 0.1) + r, "0.1 * X + R"),
        (lambda x, r: x * x.new_full((WIDTH,), 0.1) + r, "bf16(0.1 * X) + R"),
        (lambda x, r: (x if x.dtype == torch.float32 else x.float()) * r + r, "X * R + R"),
        (lambda x, r: -(x - r) * r, "bf16(R - X) * R"),
        (lambda x, r: (x + r) * (x.float() + r), "(X + R) * (X + R)"),
        (lambda x, r: x * (1 + r.float().abs()).rsqrt().to(x.dtype), "X / bf16(sqrt(abs(R) + eps))"),
        (lambda x, r: x * (1 + r.float().abs()).rsqrt(), "X / sqrt(abs(R) + eps)"),
    ],
)
def test_each_way_to_choose_a_dtype_is_followed(code, expected):
    assert marked(of_two(code)) == f"bf16({expected})"


def test_a_limit_of_the_dtype_is_no_constant():
    finfo = torch.finfo
    with pytest.raises(Untraceable, match="depends on the dtype"):
        of_two(lambda x, r: x + r * torch.finfo(x.dtype).eps)
    assert torch.finfo is finfo
    assert "0.0078125" in of_two(lambda x, r: x + r * 2**-7).formula


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (f"{SMOL}:mlp.gate_up_act_mul", "bf16(bf16(bf16({0}) * sigmoid(bf16({0}))) * bf16({1}))"),
        (f"{SMOL}:mlp.down_proj_add", "bf16(R[m, n] + bf16({0}))"),
        (f"{GPT2}:mlp.down_proj", "bf16(sum(X[m, k] * W[k, n] for k in range(K)) + B[n])"),
    ],
)
def test_a_product_is_rounded_once_with_its_bias(pulled, key, expected):
    assert marked(get(key)) == expected.format(DOT, DOT.replace("W", "W2"))


@pytest.mark.parametrize("node", ["linear_attn.conv1d", "attn.core", "attn.gated_core"])
def test_only_the_result_of_a_fused_kernel_is_rounded(pulled, node):
    (output,) = get(f"{QWEN}:{node}").outputs.values()
    assert output.narrow == (output.value,)


def test_a_residual_in_fp32_is_rounded_only_where_it_is_stored(small):
    spec = trace("a/b", small("mamba", residual_in_fp32=True)).nodes["add_final_norm"].spec
    assert (marked(spec, "S"), marked(spec).count("bf16")) == ("bf16(X + R)", 1)


def test_a_weight_that_is_kept_in_fp32_widens_its_product(small, monkeypatch):
    def product(self, x):
        return (x * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1) + (self.weight + 1)).to(x.dtype)

    monkeypatch.setattr(modeling_llama.LlamaRMSNorm, "forward", product)
    monkeypatch.setattr(modeling_llama.LlamaPreTrainedModel, "_keep_in_fp32_modules_strict", ["input_layernorm"])
    nodes = trace("a/b", small()).nodes
    assert ["bf16(1 + W[h])" in marked(nodes[n].spec) for n in ("layers[*].input_norm", "final_norm")] == [False, True]


def test_layers_that_round_differently_are_one_task_with_what_all_round(small, monkeypatch):
    plain = modeling_llama.LlamaDecoderLayer.forward
    monkeypatch.setattr(modeling_llama.LlamaDecoderLayer, "forward", lambda *a, **named: plain(*a, **named).float())
    node = trace("a/b", small()).nodes["layers[*].input_norm"]
    assert (node.layers, marked(node.spec)) == ((0, 1, 2, 3), f"bf16(X / sqrt({SQUARES} / H + eps) * W[h])")


@pytest.mark.parametrize("kind", ["llama", "gemma2", "mamba", "mixtral", "recurrent_gemma", "xglm"])
def test_each_module_returns_the_dtype_that_it_does_in_bf16(small, kind):
    model, real = build_model("a/b", small(kind)).to_empty(device="cpu"), {}
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data.fill_(0.01)
    for path, module in model.named_modules():
        module.register_forward_hook(lambda _, __, result, path=path: real.update({path: real.get(path, result)}))
    model(input_ids=torch.arange(7)[None], use_cache=False)
    calls = {call.path: call for call in reversed(record_runs(build_model("a/b", small(kind)), {})[0].calls)}
    for path in calls.keys() - {""}:
        floats = [x for x in flatten(real[path]) if isinstance(x, torch.Tensor) and x.is_floating_point()]
        assert [value.is_narrow for value in calls[path].outputs] == [x.dtype is torch.bfloat16 for x in floats], path


@pytest.mark.parametrize(("dtype", "mark", "count"), [("bf16", "bf16(", 2), ("fp16", "f16(", 2), ("fp32", "f32(", 0)])
def test_settings_keep_the_roundings(dtype, mark, count):
    settings = Settings(dtype, {"M": Span(1, 512, (64,))}, {"X": Range(-9, 9)})
    spec = adapted(Release({"norm": Node(SPECS["smol_norm"])}, {}), settings).nodes["norm"].spec
    assert marked(spec).startswith(mark * count + "X / sqrt")
