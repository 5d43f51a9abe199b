import hashlib
import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from contracts import QWEN, TOKENS, add_release

from tfe_trl.datasets_builder.huggingface.loading import build_model
from tfe_trl.datasets_builder.huggingface.pull import trace
from tfe_trl.datasets_builder.input_ranges import with_ranges
from tfe_trl.errors import TfeError
from tfe_trl.spec import encoding, get
from tfe_trl.spec.keys import Key
from tfe_trl.spec.lock import read_lock
from tfe_trl.spec.lookup import find_node
from tfe_trl.spec.settings import Range
from tfe_trl.spec.solution import Candidate

HERE = Path(__file__).parent
FIRST_SPECS = json.loads((HERE / "first_specs.json").read_text())  # from the first release: digest, and names
MORE = {
    "qwen3_next": {"num_experts": 2, "num_experts_per_tok": 1, "linear_num_value_heads": 16},
    "bart": {"decoder_attention_heads": 4, "decoder_layers": 1},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "llama4_text": {"num_local_experts": 2, "intermediate_size_mlp": 160},
    "deepseek_v3": {"num_hidden_layers": 1, "num_key_value_heads": 4, "head_dim": 64},
}


@cache
def _traced(settings):
    return trace("a/b", json.loads(settings))


@pytest.fixture
def traced(small):
    return lambda kind: _traced(json.dumps(small(kind, **MORE.get(kind, {}))))


@pytest.mark.parametrize(
    ("node", "part"),
    [
        ("attn.q_norm", "range(D)) / D + eps) * (1 + W[d])"),
        ("linear_attn.norm", "W[d] * (G[m, h, d] * sigmoid(G[m, h, d]))"),
        ("linear_attn.inner_norm", "range(D)) + eps)"),
        ("linear_attn.conv1d", "X[k + m - TAPS + 1, c] * W[c, k]"),
        ("attn.k_norm_rope", "(1 + W[d + R // 2]) * SIN[m, d]"),
        ("attn.gated_core", "range(m + 1)) * sigmoid(G[m, h, d])"),
        ("mlp.gate_up_act_mul", "sum(X[m, k] * W2[n, k]"),
        ("attn.o_proj_add", "R[m, n] + sum("),
        ("add_final_norm", "S[m, h] = X[m, h] + R[m, h]"),
        ("lm_head", "sum(X[m, k] * W[n, k]"),
        ("log_softmax", "X[m, n] - log(sum(exp("),
    ],
)
def test_the_nodes_of_a_hybrid_text_tower(pulled, node, part):
    assert part in get(f"{QWEN}:{node}").formula


@pytest.mark.parametrize(
    ("kind", "node", "part"),
    [
        ("gemma2", "layers[0].attn.core", "/ 50)) if m < j + WINDOW else 0"),
        ("gemma2", "lm_head_act", "30 * tanh(sum("),
        ("gpt_oss", "layers[1].attn.core", "+ exp(S[h]))"),
        ("gpt_oss", "layers[*].mlp.experts.gate", "(1 + min(max(U[i], -7), 7))"),
        ("llama4_text", "layers[0].attn.core", "if j // CHUNK == m // CHUNK else 0"),
        ("llama4_text", "layers[*].attn.k_rope", "* SIN[m, d // 2] if d % 2 == 0"),
        ("deepseek_v3", "layers[*].attn.k_rope", "X[m, 0, 2 * d + 1] * SIN[m, d]"),
        ("qwen3_next", "layers[*].attn.gated_core", "* sigmoid(G[m, h, d])"),
        ("bart", "layers[*].attn.core", "O[m, h, d] = sum(exp(sum(Q"),
        ("xglm", "layers[*].attn.core", "O[m, h, d] = sum(exp(sum(Q"),
        ("git", "layers[*].attn.query", "sum(X[m, k] * W[n, k]"),
        ("opt", "layers[*].fc1_act", "max(sum(X[m, k] * W[n, k] for k in range(K)) + B[n], 0)"),
        ("mamba", "layers[*].mixer.dt_proj", "sum(W[n, k] * X[m, k]"),
    ],
)
def test_the_nodes_of_other_models(traced, kind, node, part):
    assert part in traced(kind).nodes[node].spec.formula


@pytest.mark.parametrize(
    ("kind", "name", "reason"),
    [
        ("gpt_oss", "layers[*].mlp.experts", "routing of tokens"),
        ("mamba", "layers[*].mixer", "recurrence over the tokens"),
        ("bloom", "layers[*].attn.core", "specs cannot express"),
        ("llama", "model.rotary_emb", "from positions or weights alone"),
    ],
)
def test_what_has_no_task_is_listed_with_its_reason(traced, kind, name, reason):
    assert reason in traced(kind).skipped[name]


def test_an_exponential_gets_inputs_that_keep_it_finite(pulled):
    decay = get(f"{QWEN}:linear_attn.softplus")
    assert "exp(W[h])" in decay.formula and (decay.inputs["W"].hi, decay.inputs["X"].hi) == (50, 1e7)


@pytest.mark.parametrize("kind", ["gemma2", "opt", "mamba", "bloom", *MORE])
def test_every_module_is_covered_or_listed(traced, small, kind):
    release = traced(kind)
    covered = {module for node in release.nodes.values() for module in node.modules}
    for path, module in build_model("a/b", small(kind, **MORE.get(kind, {}))).named_modules():
        if not list(module.children()):
            starred = re.sub(r"\.\d+", "[*]", path, count=1)
            name = re.sub(r"^.*?\[\*\]", "layers[*]", starred)
            is_covered = any(f"{other}.".startswith(f"{starred}.") for other in covered)
            assert is_covered or any(f"{name}.".startswith(f"{other}.") for other in release.skipped), path


def as_first_released(spec):
    limits = dict.fromkeys("XRGU", 10_000) | dict.fromkeys("WB", 100) | dict.fromkeys("QKV", 16) | {"COS": 1, "SIN": 1}
    spec = with_ranges(spec.all_in_fp32, {name: Range(-limit, limit) for name, limit in limits.items()})
    return replace(spec, domains=spec.domains | TOKENS)


@pytest.mark.parametrize("kind", FIRST_SPECS)
def test_the_first_release_s_keys_give_the_same_bytes_but_for_ranges_and_timing(traced, tmp_path, kind):
    add_release(tmp_path / "tfe.lock", "a/b", traced(kind))
    lock = read_lock(tmp_path / "tfe.lock")
    for digest, names in FIRST_SPECS[kind].items():
        for name in names:
            spec = find_node(lock, Key("a/b", None, name)).spec
            text = encoding.identity_text(Candidate.plain(as_first_released(spec)))
            assert hashlib.sha256(text.encode()).hexdigest()[:16] == digest, name


def test_an_attention_module_with_two_nodes_lists_them(traced, tmp_path):
    add_release(tmp_path / "tfe.lock", "a/b", traced("bart"))
    with pytest.raises(TfeError, match=r"write layers\[\*\].attn.softmax or layers\[\*\].attn.core"):
        find_node(read_lock(tmp_path / "tfe.lock"), Key("a/b", None, "self_attn"))


def test_a_module_s_name_means_the_module_alone_and_not_its_fusions(pulled):
    assert get(f"{QWEN}:model.layers.3.self_attn.o_proj").key.endswith(":layers[*].attn.o_proj")
    assert get(f"{QWEN}:model.norm").key.endswith(":final_norm")


@pytest.mark.parametrize(
    ("node", "complaint"),
    [
        ("q_nrom", r"did you mean layers\[\*\].attn.q_norm"),
        ("layers[3].self_attn.oproj", r"did you mean layers\[\*\].attn.o_proj"),
        ("lmhead", "did you mean lm_head"),
        ("zzzzzz", "`tfe-trl tasks` lists"),
        ("layers[*].linear_attn", "recurrence over the tokens"),
        ("self_attn", "does not stand for one spec"),
    ],
)
def test_a_wrong_node_gets_the_nearest_or_the_reason(pulled, node, complaint):
    with pytest.raises(TfeError, match=complaint):
        get(f"{QWEN}:{node}")
