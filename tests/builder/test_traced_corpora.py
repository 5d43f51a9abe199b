"""The corpora that are written against traced specs, with the roundings that the builder records."""

import json
from pathlib import Path

import pytest
from contracts import CORPUS, GPT2

import tfe_trl as tfe
from tfe_trl.datasets_builder.huggingface.pull import pull

MODELS = Path(__file__).parents[1] / "models"
CASES = {
    f"{corpus}/{row['file']}": row
    for corpus in ("rounding", "first_tries", "reported")
    for index in sorted((CORPUS / corpus).glob("*/index.jsonl"))
    for row in map(json.loads, index.read_text().splitlines())
}
KINDS = {"right": {"QUICK"}, "mismatch": {"MISMATCH"}, "numerics": {"NUMERICS"}, "trap": {"NUMERICS", "UNPROVED"}}


@pytest.fixture(scope="module")
def seven_models(three_models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seven_models")
    (folder / "tfe.lock").write_bytes((three_models / "tfe.lock").read_bytes())
    (folder / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFE_PROJECT", str(folder))
        pull(GPT2.split("/")[1], folder / "config.json")
        for name in ("gemma2", "mistral", "olmo2"):
            pull(f"local/{name}", MODELS / name / "config.json")
    return folder


@pytest.mark.parametrize("file", CASES)
def test_a_kernel_gets_the_verdict_of_its_label(file, seven_models, monkeypatch):
    monkeypatch.setenv("TFE_PROJECT", str(seven_models))
    result = tfe.verify((CORPUS / file).read_text(), CASES[file]["key"])
    assert result.kind in KINDS[CASES[file]["label"]], result.message
