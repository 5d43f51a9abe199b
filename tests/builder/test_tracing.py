from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from contracts import QWEN, SPECS
from transformers.models.llama import modeling_llama

from tfe_trl.datasets_builder.huggingface.pull import trace
from tfe_trl.datasets_builder.pytorch import derive, recorder
from tfe_trl.errors import TfeError
from tfe_trl.spec import get
from tfe_trl.terms import build as t
from tfe_trl.terms.evaluate import evaluate

NORM, CORE, GATED = "layers[*].input_norm", "layers[*].attn.core", "layers[*].mlp.act_mul"
WRITTEN_OTHERWISE = {"gelu", "layer_norm"}  # 0.5 * x for x / 2, and other names for bound variables


def without_values(spec):
    return replace(
        spec, outputs={name: replace(output, value=None, narrow=()) for name, output in spec.outputs.items()}
    )


def sampled(spec):
    def read(name, index):
        return 3 * np.sin(ord(name) + sum((axis + 1.7) * position for axis, position in enumerate(index)))

    output = spec.outputs["Y"]
    return evaluate(spec.bind(output.value), dict.fromkeys(output.index, np.arange(200)), read)[0]


@pytest.mark.parametrize("name", SPECS)
def test_tracing_arrives_at_the_contract(pulled, name):
    contract, traced = SPECS[name], get(SPECS[name].key)
    if name in WRITTEN_OTHERWISE:
        assert without_values(traced) == without_values(contract)
        np.testing.assert_allclose(sampled(traced), sampled(contract), rtol=1e-13, atol=1e-15)
        assert len(traced.outputs["Y"].narrow) == len(contract.outputs["Y"].narrow)
    else:
        assert traced == contract


def test_a_node_belongs_to_the_layers_that_have_it(pulled):
    assert get(f"{QWEN}:layers[7].attn.core") == SPECS["attention"]
    assert get(f"{QWEN}:layers[6].post_attention_layernorm") == SPECS["add_norm"]
    with pytest.raises(TfeError, match=r"these layers do: 3, 7, \.\.\., 63"):
        get(f"{QWEN}:layers[6].attn.core")
    with pytest.raises(TfeError, match="no kind of task covers this module"):
        get(f"{QWEN}:layers[*].linear_attn")


@pytest.mark.parametrize(
    ("kind", "node", "part"),
    [
        ("gemma", "embed", "sqrt(96) * W[IDS[m], h]"),
        ("gemma", GATED, "tanh(sqrt(2 / pi) * (G[i]"),
        ("phi3", GATED, "U[i] * (G[i] * sigmoid(G[i]))"),
        ("cohere", "layers[*].attn.q_rope", "-X[m, h, 2 * (d // 2) + 1] if d % 2 == 0"),
        ("gpt_neox", "layers[*].mlp.act", "erf(X[i] / sqrt(2))"),
        ("opt", "layers[*].mlp.act", "max(X[i], 0)"),
    ],
)
def test_other_architectures_give_their_own_formulas(small, kind, node, part):
    assert part in trace("a/b", small(kind)).nodes[node].spec.formula


def test_a_sliding_window_is_never_taken_for_causal_attention(small):
    release = trace("a/b", small("gemma2", sliding_window=4096))
    assert release.nodes["layers[1].attn.core"].layers == (1, 3)
    windowed = release.nodes["layers[0].attn.core"]
    assert (windowed.layers, windowed.spec.constexprs["WINDOW"]) == ((0, 2), 4096)
    assert CORE in trace("a/b", small("gemma2", sliding_window=65536)).nodes


def test_layers_with_other_constants_get_specs_of_their_own():
    release = trace(
        "a/b", {"model_type": "gpt2", "n_layer": 2, "vocab_size": 99, "scale_attn_by_inverse_layer_idx": True}
    )
    scales = [release.nodes[f"layers[{n}].attn.core"].spec.scalars["scale"] for n in range(2)]
    assert scales == [Fraction(1, 8), Fraction(1, 16)]


@pytest.mark.parametrize(
    ("kind", "node", "axes"),
    [("gpt2", "attn.c_proj", "KN"), ("gpt2", "attn.c_proj_add", "KN"), ("llama", "attn.o_proj", "NK")],
)
def test_a_square_weight_is_labelled_as_the_formula_reads_it(small, kind, node, axes):
    spec = trace("a/b", small(kind)).nodes[f"layers[*].{node}"].spec
    assert spec.constexprs["N"] == spec.constexprs["K"]
    assert spec.inputs["W"].shape == tuple(map(t.var, axes))


def test_a_layer_that_uses_its_number_stands_for_no_other(small, monkeypatch):
    plain = modeling_llama.LlamaAttention.forward

    def by_number(self, *args, **kwargs):
        self.scaling = [0.5, 0.25][self.layer_idx % 2]
        return plain(self, *args, **kwargs)

    monkeypatch.setattr(modeling_llama.LlamaAttention, "forward", by_number)
    node = trace("a/b", small()).nodes["layers[1].attn.core"]
    assert (node.layers, node.spec.scalars["scale"]) == ((1, 3), Fraction(1, 4))


def zero_first_column(y):
    y[..., 0] = 0
    return y


def test_the_formula_comes_from_the_code(with_norm):
    assert with_norm(lambda y: y.mul_(3).clamp(max=2.0)).nodes[NORM].spec.formula.endswith("* W[h]), 2)")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda y: y.sin(), "it uses sin"),
        (lambda y: y * y.shape[1], "changes with the number of tokens"),
        (zero_first_column, "a write through another view"),
        (lambda y: y + torch.rand(96), "it uses rand"),
        (lambda y: y.long() * 1.0, "converts to torch.int64"),
    ],
)
def test_what_cannot_be_said_is_reported_and_the_rest_is_kept(with_norm, change, reason):
    release = with_norm(change)
    assert reason in release.skipped[NORM]
    assert NORM not in release.nodes and GATED in release.nodes


def test_a_wrong_rule_is_caught_by_the_check_against_the_module(small, monkeypatch):
    right = derive.RULES["rsqrt"]
    monkeypatch.setitem(derive.RULES, "rsqrt", lambda *args: t.mul(right(*args), Fraction("1.000001")))
    assert "differs from the module" in trace("a/b", small()).skipped[NORM]


def test_the_check_reaches_products_with_large_weights(small, monkeypatch):
    right = derive.RULES["mm"]
    monkeypatch.setitem(derive.RULES, "mm", lambda *args: t.neg(right(*args)))
    release = trace("a/b", small(intermediate_size=16384))
    assert "differs from the module" in release.skipped["layers[*].mlp.down_proj"]


def test_a_layer_that_cannot_run_is_reported(small, monkeypatch):
    def needs_a_gpu(self, x):
        raise RuntimeError("no GPU")

    monkeypatch.setattr(modeling_llama.LlamaMLP, "forward", needs_a_gpu)
    release = trace("a/b", small())
    assert "RuntimeError: no GPU" in release.skipped["layers[*].mlp.down_proj"]
    assert NORM in release.nodes


def test_layers_past_the_memory_limit_are_reported(small, monkeypatch):
    monkeypatch.setattr(recorder, "BYTE_LIMIT", 0)
    release = trace("a/b", small())
    assert {"embed", "loss"} <= release.nodes.keys() and not any(node.layers for node in release.nodes.values())
    assert "has outgrown" in release.skipped[NORM]


def test_tracing_leaves_torch_as_it_was(small):
    state = torch.get_rng_state()
    trace("a/b", small())
    assert torch.get_default_dtype() == torch.float32
    assert torch.equal(torch.get_rng_state(), state)
