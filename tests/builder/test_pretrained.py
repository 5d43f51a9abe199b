"""Every input of every task holds what a pretrained model really gives it, with room to spare."""

from collections import defaultdict
from functools import cache

import pytest
import torch
from contracts import GPT2, SMOL
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from tfe_trl.datasets_builder.huggingface import forward
from tfe_trl.datasets_builder.huggingface.families import find_sites, layer_scope, model_scope
from tfe_trl.datasets_builder.input_ranges import floats
from tfe_trl.datasets_builder.pytorch import recorder
from tfe_trl.datasets_builder.pytorch.dataflow import Site
from tfe_trl.datasets_builder.pytorch.stand_ins import RandomPool
from tfe_trl.spec.lock import read_lock

MARGIN = 25
QUESTION = "Why is the sky blue? Answer briefly, then write a Python function that sorts a list.\n\n1."


class Prompt(RandomPool):
    def __init__(self, ids):
        super().__init__()
        self.ids = ids

    def integers(self, limit, shape):
        return self.ids if shape == tuple(self.ids.shape) else super().integers(limit, shape)


def recorded(name):
    """The tracer's own run, but with the real weights, a real prompt, every layer and every column."""
    try:
        hf_hub_download(name, "model.safetensors")
        tokenizer = AutoTokenizer.from_pretrained(name)
    except Exception as error:  # the network's errors have no common base
        pytest.skip(f"{name} cannot be downloaded ({type(error).__name__})")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float64, attn_implementation="eager")
    chat = [{"role": "user", "content": QUESTION}]
    text = tokenizer.apply_chat_template(chat, tokenize=False) if tokenizer.chat_template else QUESTION * 2
    ids = tokenizer(text, return_tensors="pt").input_ids[:, :43]  # a prime, as the tracer needs
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recorder.Recorder, "_is_costly", lambda *_: False)
        patch.setattr(recorder, "BYTE_LIMIT", 2**34)
        patch.setattr(forward, "settings", lambda module, number, pool: number)
        return forward.record_forward(model, set(), Prompt(ids), 43, 7)


@cache
def peaks(name):
    """The greatest magnitude of each input of each node."""
    run, found = recorded(name), defaultdict(float)
    for prefix, scope in [("", model_scope(run)), *(("layers[*].", layer_scope(run, each)) for each in run.layers)]:
        for site in (site for group in find_sites(scope) for _, site in group if isinstance(site, Site)):
            inputs = site.inputs
            if site.stands_for:  # it was recorded again on other tensors
                whole = site.stands_for[0].inputs[0]
                inputs = {"X": whole.inputs[0] if site.family == "loss" else whole}
            for tensor, value in inputs.items():
                data = value.data.detach()
                unmasked = data.tril() if site.node == "attn.softmax" else data
                found[prefix + site.node, tensor] = max(found[prefix + site.node, tensor], float(unmasked.abs().max()))
    return dict(found)


@pytest.mark.parametrize("name", [SMOL, GPT2])
def test_a_pretrained_model_lies_well_within_the_ranges(pulled, name):
    nodes, found = read_lock(pulled / "tfe.lock")[name]["1.0"].nodes, peaks(name)
    assert found["layers[*].input_norm", "X"] > 2500  # the massive activations are among them
    tight = {
        (node, tensor): (peak, given.hi)
        for node in nodes
        for tensor, given in floats(nodes[node].spec).items()
        if (peak := found[node.removesuffix("_alone"), tensor]) * (1 if tensor in ("COS", "SIN") else MARGIN) > given.hi
    }
    assert tight == {}
