import pickle
import shutil

import pytest
from runtime.samples import MISMATCH, RIGHT, SPEC_TEXT, UNSAFE, fenced

import tfe_trl as tfe


def call(reward, completions, specs=None):
    metrics, extras = {}, {}
    specs = [SPEC_TEXT] * len(completions) if specs is None else specs
    rewards = reward(completions=completions, spec=specs, log_metric=metrics.__setitem__, log_extra=extras.__setitem__)
    return rewards, metrics, extras


def test_rewards_and_logs(project):
    completions = [fenced(RIGHT), RIGHT, UNSAFE, MISMATCH, RIGHT]
    reward = tfe.KernelReward(unsafe_reward=-0.5)
    rewards, metrics, extras = call(reward, completions, [SPEC_TEXT] * 4 + [None])
    assert rewards == [1.0, 1.0, -0.5, 0.0, None]
    assert extras["kind"] == ["QUICK", "QUICK", "UNSAFE", "MISMATCH", None]
    assert {len(column) for column in extras.values()} == {5}
    assert metrics.pop("tfe/seconds") > 0
    assert {name: rate for name, rate in metrics.items() if rate} == {
        "tfe/verdict/PASS": 0.5,
        "tfe/verdict/FAILED": 0.5,
        "tfe/kind/QUICK": 0.5,
        "tfe/kind/UNSAFE": 0.25,
        "tfe/kind/MISMATCH": 0.25,
    }
    assert call(reward, completions)[1]["tfe/cache_hits"] == 1


def test_every_batch_logs_the_same_names(project):
    reward = tfe.KernelReward()
    logs = [call(reward, [RIGHT]), call(reward, [""]), call(reward, ["a"], [None]), call(reward, [])]
    assert len({(*metrics, *extras) for _, metrics, extras in logs}) == 1


def test_no_completion_raises_or_runs(project):
    mark = project / "ran"
    completions = [
        None,
        [{"role": "assistant", "content": None, "tool_calls": []}],
        "\0\ud800\x1b[2J",
        RIGHT.replace("* w\n", "* w \ud800\n"),
        "(" * 100_000,
        "x = " + "-" * 20_000 + "1",
        "def kernel(" * 500_000,
        RIGHT.replace("* w\n", "* 9**9**9**9\n"),
        f"open({str(mark)!r}, 'w')\n{MISMATCH}",
    ]
    rewards, _, extras = call(tfe.KernelReward(), completions)
    assert rewards == [0.0] * len(completions)
    assert not mark.exists()
    "".join(extras["message"]).encode()  # TRL writes these to a table


def test_a_copy_works_without_the_project(project, tmp_path_factory, monkeypatch):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    monkeypatch.delenv("TFE_PROJECT")
    monkeypatch.setenv("XDG_CACHE_HOME", str(elsewhere))
    monkeypatch.chdir(elsewhere)
    reward = tfe.KernelReward(unsafe_reward=-1)
    call(reward, [RIGHT])
    copy = pickle.loads(pickle.dumps(reward))
    assert copy.__name__ == "kernel_reward"
    assert copy(completions=[RIGHT, UNSAFE], spec=[SPEC_TEXT] * 2) == [1.0, -1.0]
    assert any((elsewhere / "tfe-trl").iterdir())


@pytest.mark.parametrize(
    ("options", "columns", "words"),
    [
        ({}, {}, "`spec` column"),
        ({}, {"spec": SPEC_TEXT}, "one value for each"),
        ({}, {"spec": [{"key": "k"}]}, "strings"),
        ({}, {"spec": ["__import__('os')"]}, "spec"),
        ({"score": "speedup"}, {}, "needs perf"),
        ({"score": "fastest"}, {}, "score must be"),
        ({"score": "speedup", "perf": len}, {"spec": [SPEC_TEXT]}, "`baseline` column"),
        ({"score": "speedup", "perf": len}, {"spec": [SPEC_TEXT], "baseline": [None]}, "every row"),
    ],
)
def test_a_mistake_in_the_set_up_raises(project, options, columns, words):
    with pytest.raises(tfe.TfeError, match=words):
        tfe.KernelReward(**options)(completions=[RIGHT], **columns)


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="needs a machine without a GPU")
def test_a_missing_gpu_is_an_error_at_once(project):
    with pytest.raises(tfe.TfeError, match="GPU"):
        tfe.KernelReward(perf="gpu")
