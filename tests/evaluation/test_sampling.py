import runpy
from pathlib import Path

import pytest
from evaluation.rows import written
from runtime.samples import RIGHT, UNSAFE, fenced
from runtime.test_trainer import EARNS, one_token_policy, tasks


@pytest.fixture
def sample(project, monkeypatch):
    """Runs the recipe on a dataset of one task, and gives the completions."""
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", project / "datasets")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    tasks([{"role": "user", "content": "go"}]).to_parquet("tasks/test.parquet")
    model, tokenizer = one_token_policy()
    model.generation_config.eos_token_id = tokenizer.eos_token_id  # Llama's default is one of the answers
    model.save_pretrained("policy")
    tokenizer.save_pretrained("policy")

    def run(checkpoint, file, *options):
        monkeypatch.setattr("sys.argv", ["-m", checkpoint, "tasks", file, "--max_completion_length", "1", *options])
        runpy.run_module("tfe_trl.recipes.sample", run_name="__main__")
        return [row["completion"] for row in written(file)]

    return run


def test_a_checkpoint_is_sampled_into_a_file_that_eval_scores(sample, evaluate):
    answers = sample("policy", "samples.jsonl", "--samples", "64")
    assert set(answers) == {"", *EARNS}
    content = Path("samples.jsonl").read_bytes()
    status, figures, _ = evaluate(content, "--json")
    assert (status, figures["pass@1"]) == (0, pytest.approx(answers.count(fenced(RIGHT)) / 64))
    with pytest.raises(SystemExit, match="exists"):
        sample("policy", "samples.jsonl")
    assert Path("samples.jsonl").read_bytes() == content


def test_a_folder_without_a_model_is_named_and_leaves_no_file(sample):
    with pytest.raises(SystemExit, match="Cannot load tasks as the folder or name of a chat model"):
        sample("tasks", "samples.jsonl")
    assert not Path("samples.jsonl").exists()


def test_an_adapter_is_sampled_on_its_base(sample):
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    base, tokenizer = AutoModelForCausalLM.from_pretrained("policy"), AutoTokenizer.from_pretrained("policy")
    hidden = base.model(torch.tensor([tokenizer.encode("go")])).last_hidden_state[0, -1].detach()
    model = get_peft_model(base, LoraConfig(r=1, target_modules=["lm_head"]))
    base.lm_head.lora_A["default"].weight.data[0] = hidden
    base.lm_head.lora_B["default"].weight.data[tokenizer.convert_tokens_to_ids(fenced(UNSAFE))] = 1
    model.save_pretrained("adapter", save_embedding_layers=False)
    tokenizer.save_pretrained("adapter")
    assert sample("adapter", "samples.jsonl") == [fenced(UNSAFE)] * 8
