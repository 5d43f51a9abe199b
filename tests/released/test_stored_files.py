"""What tfe-trl 0.1 wrote, for GPT-2, must open whole. The files in v0.1/ are never written again.

The results cache has seen the norm's baseline, with a latency of 4 µs, and that baseline with `/ BLOCK` for `/ H`.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import datasets
import pytest
import yaml
from contracts import GPT2

import tfe_trl as tfe
from tfe_trl.spec import encoding
from tfe_trl.spec.lock import read_lock, render
from tfe_trl.spec.solution import Candidate

FROZEN = Path(__file__).with_name("v0.1")
LOCK = Path(__file__).parents[1] / "spec" / "format_1.lock"
KEYS = [f"{GPT2}@1.0:layers[*].input_norm", f"{GPT2}@1.0:layers[*].mlp.act"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A copy of the dataset, in a project that has no lock."""
    monkeypatch.setenv("TFE_PROJECT", str(tmp_path))
    return shutil.copytree(FROZEN / "dataset", tmp_path / "tasks")


def load(folder, *config):
    return datasets.load_dataset(str(folder), *config, split="train", cache_dir=str(folder.parent / "cache"))[:]


def identity_of(text):
    """Runs and alarms are named after it, so it must stay what was stored."""
    return encoding.identity_text(Candidate.plain(encoding.loads(text)))


def entries(cache):
    with closing(sqlite3.connect(cache)) as database:
        return {key: json.loads(value) for key, value in database.execute("SELECT key, value FROM entries")}


def test_a_dataset_opens_and_is_rewarded(folder):
    chat, plain = load(folder), load(folder, "plain")
    assert chat == plain | {"prompt": [[{"role": "user", "content": text}] for text in plain["prompt"]]}
    assert (chat["key"], chat["family"]) == (KEYS, ["norm", "activation"])
    assert [identity_of(text) for text in chat["spec"]] == chat["spec"]
    reward = tfe.KernelReward(perf=lambda source: 4.0, score="speedup")
    assert reward(completions=chat["baseline"], **chat) == [1.0, 1.0]
    assert reward(completions=[source.replace("/ H", "/ BLOCK") for source in chat["baseline"]], **chat) == [0.0, 1.0]


def test_a_dataset_is_rebuilt_in_place_with_the_same_specs(folder):
    before = load(folder)
    shutil.copy(LOCK, folder.parent / "tfe.lock")
    assert tfe.build_dataset(folder, KEYS) == KEYS
    after = load(folder)
    assert (list(after), list(map(identity_of, after["spec"]))) == (list(before), before["spec"])
    assert all(path.name in (folder / "README.md").read_text() for path in folder.glob("*.parquet"))


def test_a_new_pull_leaves_the_locked_specs_their_ranges(folder, command):
    shutil.copy(LOCK, folder.parent / "tfe.lock")
    before = read_lock(LOCK)[GPT2]["1.0"]
    (folder / "config.json").write_text('{"model_type": "gpt2"}')
    status, output = command("pull", GPT2, "--config", folder / "config.json")
    assert status == 0 and "differ from 1.0, which stays in the lock as it is" in output
    assert read_lock(folder.parent / "tfe.lock")[GPT2]["1.0"] == before
    assert [tfe.spec.get(key).inputs["X"].hi for key in (KEYS[0], f"{GPT2}:input_norm")] == [1e4, 1e7]
    assert [identity_of(encoding.dumps(tfe.spec.get(key))) for key in KEYS] == load(folder)["spec"]


def test_a_new_pull_adds_the_roundings_as_a_new_version(folder, command):
    lock = shutil.copy(FROZEN / "format_3.lock", folder.parent / "tfe.lock")
    (folder / "config.json").write_text('{"model_type": "gpt2"}')
    status, output = command("pull", GPT2, "--config", folder / "config.json")
    assert status == 0 and "1.0 does not say which steps the model rounds" in output
    assert read_lock(lock)[GPT2]["1.0"] == read_lock(FROZEN / "format_3.lock")[GPT2]["1.0"]
    old, new = (tfe.spec.get(f"{GPT2}@{version}:mlp.act") for version in ("1.0", "1.1"))
    assert (old.inputs["X"].hi, old.outputs) == (100, new.all_in_fp32.outputs) and old.outputs != new.outputs
    assert "1.0 does not" not in command("pull", GPT2, "--config", folder / "config.json")[1]


@pytest.mark.parametrize("lock", [LOCK, FROZEN / "format_2.lock", FROZEN / "format_3.lock"], ids="123")
def test_a_lock_is_written_again_with_all_that_it_held(lock):
    assert json.loads(render(read_lock(lock)))["models"] == json.loads(lock.read_text())["models"]


def test_a_lock_with_settings_serves_its_tasks(folder):
    right = load(folder)["baseline"][0]
    shutil.copy(FROZEN / "format_2.lock", folder.parent / "tfe.lock")
    spec = tfe.spec.get(f"{GPT2}+fp16:input_norm")
    assert (spec.inputs["X"].dtype, spec.domains["M"].hi, spec.timing_shape) == ("f16", 8192, {"M": 512})
    assert tfe.verify(right, spec).verdict == "PASS"


def test_a_spec_string_with_scratch_opens_and_is_rewarded(folder):
    text = (FROZEN / "spec_2.json").read_text()
    held, written = json.loads(text), json.loads(encoding.dumps(encoding.loads(text)))
    del held["format"], written["format"], held["least_work"]  # the last bounded the work, as the domain now does
    assert held == written and "scratch" in held
    right = load(folder)["baseline"][0].replace("BLOCK: tl.constexpr", "BLOCK: tl.constexpr, S")
    completions = [f"{right}    tl.store(S + {place}, total)\n" for place in ("m", "m + 1")]
    assert tfe.KernelReward(unsafe_reward=-1)(completions=completions, spec=[text] * 2) == [1.0, -1.0]


@pytest.mark.parametrize("name", ["train", "demo"])
def test_every_setting_of_a_recipe_takes_effect(name, monkeypatch):
    from trl import GRPOConfig

    from tfe_trl.recipes import train

    file, parsed = FROZEN / f"{name}.yaml", []
    options = "--dataset_name tasks --use_cpu --bf16 false --model_name_or_path policy".split()
    monkeypatch.setattr("sys.argv", ["train.py", "--config", str(file), *options])
    train.run(lambda *parts: parsed.extend(parts), GRPOConfig)
    train.check(parsed[0], parsed[2])
    settings = {name: value for part in parsed for name, value in vars(part).items()}
    overridden = {"bf16": False, "model_name_or_path": "policy", "report_to": []}
    assert (yaml.safe_load(file.read_text()) | overridden).items() <= settings.items()


def test_a_spec_string_opens_and_is_rewarded(folder):
    text = (FROZEN / "spec.json").read_text()
    spec = encoding.loads(text)
    assert identity_of(text) == text
    assert spec.formula == "Y[m] = 0 if T[m] == -100 else log(sum(exp(X[m, k]) for k in range(V))) - X[m, T[m]]"
    kernel = """
@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    m = tl.program_id(0).to(tl.int64)
    top = tl.full((), float("-inf"), tl.float32)
    total = tl.zeros((), tl.float32)
    for start in range(0, V, BLOCK):
        k = start + tl.arange(0, BLOCK)
        x = tl.load(X + m * V + k, mask=k < V, other=float("-inf")).to(tl.float32)
        new = tl.maximum(top, tl.max(x, 0))
        total = total * tl.exp(top - new) + tl.sum(tl.exp(x - new), 0)
        top = new
    t = tl.load(T + m)
    picked = tl.load(X + m * V + t, mask=t != -100, other=0.0).to(tl.float32)
    tl.store(Y + m, tl.where(t == -100, 0.0, top + tl.log(total) - picked))
"""
    assert tfe.KernelReward()(completions=[kernel, kernel.replace("- picked", "")], spec=[text] * 2) == [1.0, 0.0]


def test_a_results_cache_is_kept_whole_and_vouches_for_nothing(folder):
    (folder.parent / ".tfe").mkdir()
    cache = Path(shutil.copy(FROZEN / "results-v1.sqlite", folder.parent / ".tfe"))
    old = entries(cache)
    assert len(old) == 4
    rows, logged = load(folder), {}
    right = rows["baseline"][0]
    completions = [right, right.replace("/ H", "/ BLOCK")]
    reward = tfe.KernelReward(perf=lambda source: 2.0)
    assert reward(completions=completions, spec=rows["spec"][:1] * 2, log_metric=logged.__setitem__) == [0.5, 0.0]
    assert logged["tfe/cache_hits"] == 0
    assert old.items() <= entries(cache).items()
