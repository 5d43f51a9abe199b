import json
from unittest.mock import Mock

import huggingface_hub
import pytest
from huggingface_hub import errors
from typer.testing import CliRunner

from tfe_trl.cli import app
from tfe_trl.datasets_builder.pull import pull
from tfe_trl.errors import TfeError
from tfe_trl.spec import get


def saved(folder, settings, encoding="utf-8"):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(settings if isinstance(settings, str) else json.dumps(settings), encoding)
    return folder / "config.json"


def test_the_commands_pull_list_and_show(project, small):
    def run(*arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    assert "Locked a/b@1.0" in run("pull", "a/b", "--config", str(saved(project, small("mistral"))))
    assert "a/b@1.0:layers[*].mlp.act_mul" in run("tasks")
    assert "no task for layers[*].attn.core" in run("tasks")
    assert "def kernel(G, U, Y, N, BLOCK: tl.constexpr):" in run("show", "a/b:mlp.act_mul")


def test_only_a_change_to_a_spec_changes_the_lock(project, small):
    lock = pull("a/b", saved(project, small())).lock
    first = lock.read_bytes()
    assert pull("a/b", saved(project, small(initializer_range=0.5), "utf-8-sig")).version == "1.0"
    assert lock.read_bytes() == first
    assert pull("a/b", saved(project, small(rms_norm_eps=1e-12))).version == "1.1"
    assert [get(f"a/b{version}:input_norm").constants["eps"] for version in ("@1.0", "")] == [1e-6, 1e-12]


def test_a_folder_goes_by_its_name(project, small):
    saved(project / "mine", small())
    assert pull("./mine/").model == "mine"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("{", "not valid JSON"),
        ("[]", "no .model_type."),
        ({"model_type": "lama"}, "did you mean llama"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "needs remote code"),
        ({"model_type": "resnet"}, "only causal language models"),
        ({"model_type": "llama", "hidden_size": "wide"}, "does not build a model.*hidden_size"),
    ],
)
def test_a_bad_configuration_gets_one_sentence_and_no_lock(project, settings, complaint):
    with pytest.raises(TfeError, match=complaint) as raised:
        pull("a/b", saved(project, settings))
    assert "\n" not in str(raised.value)
    assert not (project / "tfe.lock").exists()


def test_code_beside_a_configuration_is_not_run(project, small):
    saved(project / "mine", small(auto_map={"AutoModelForCausalLM": "code.Model", "AutoConfig": "code.Config"}))
    (project / "mine" / "code.py").write_text(f"open({str(project / 'ran')!r}, 'w')")
    assert pull("mine").release.nodes
    assert not (project / "ran").exists()


@pytest.mark.parametrize(
    ("error", "complaint"),
    [
        (errors.GatedRepoError("", response=Mock(headers={})), "is gated"),
        (errors.RepositoryNotFoundError("", response=Mock(headers={})), "not on the Hub"),
        (ConnectionError(), "Cannot download.*--config"),
    ],
)
def test_a_model_out_of_reach_gets_one_sentence(project, monkeypatch, error, complaint):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=error))
    with pytest.raises(TfeError, match=complaint):
        pull("a/b")


@pytest.mark.parametrize("name", ["", "a/b@1.0", 'a"b', "./missing"])
def test_a_name_that_no_key_can_hold_is_refused(project, name):
    with pytest.raises(TfeError, match="no folder or model name"):
        pull(name)
