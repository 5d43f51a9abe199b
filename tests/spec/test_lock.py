import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from contracts import GPT2, QWEN, SPECS, add_release

from tfe_trl.errors import TfeError
from tfe_trl.project import cache_folder
from tfe_trl.spec import get
from tfe_trl.spec.lock import FORMAT, Node, Release, add_releases, read_lock, render
from tfe_trl.spec.settings import Range, Settings, Span

FORMAT_1 = Path(__file__).with_name("format_1.lock")
NORM = "layers[*].input_norm"


def release(task="qwen_norm", **more):
    node = Node(SPECS[task], ("model.layers[*].input_layernorm",), (0, 1, 2, 3))
    return Release({NORM: node, **more}, {"layers[*].attn.core": "it is too odd"})


@pytest.fixture
def lock(project):
    add_release(project / "tfe.lock", QWEN, release())
    return project / "tfe.lock"


def test_a_lock_of_format_1_still_opens(project):
    shutil.copy(FORMAT_1, "tfe.lock")
    assert get(f"{GPT2}@1.0:{NORM}").constants == {"eps": 1e-5, "H": 768, "BLOCK": 1024}
    assert (
        get(f"{GPT2}@1.0:layers[*].mlp.down_proj").formula
        == "Y[m, n] = sum(X[m, k] * W[k, n] for k in range(K)) + B[n]"
    )
    assert render(read_lock(FORMAT_1)) == FORMAT_1.read_text().replace('"format": 1', f'"format": {FORMAT}')


def test_settings_are_kept(lock):
    settings = Settings("fp16", {"M": Span(1, 8192, (2048,))})
    add_release(lock, GPT2, replace(release(), settings=settings))
    assert [read_lock(lock)[model]["1.0"].settings for model in (QWEN, GPT2)] == [Settings(), settings]
    settings = replace(settings, ranges={"X": Range(-(10**18), 5)})
    add_release(lock, GPT2, replace(release(), settings=settings))
    assert (json.loads(lock.read_text())["format"], read_lock(lock)[GPT2]["1.0"].settings) == (4, settings)


def test_one_model_is_read_without_the_others(lock):
    add_release(lock, GPT2, release("gelu"))
    assert [list(read_lock(lock, only)) for only in (GPT2, "other", None)] == [[GPT2], [QWEN, GPT2], [QWEN, GPT2]]
    lock.write_text(lock.read_text().replace('"tanh"', '"system"'))
    assert read_lock(lock, QWEN)[QWEN]["1.0"].nodes[NORM].spec == SPECS["qwen_norm"]
    with pytest.raises(TfeError, match="is damaged"):
        add_release(lock, QWEN, release())


def test_what_a_lock_cannot_hold_is_refused_with_all_that_came_with_it(lock):
    before = lock.read_bytes()
    with pytest.raises(TfeError, match="cannot hold"):
        add_releases(lock, {GPT2: release(), "a/b": release(embed=Node(SPECS["embed"], (), tuple(range(20_000))))})
    assert lock.read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_saved_on_windows_opens(lock, encoding):
    lock.write_text(lock.read_text(), encoding, newline="\r\n")
    assert get(f"{QWEN}:{NORM}") == SPECS["qwen_norm"]


@pytest.mark.parametrize(
    "node",
    [
        NORM,
        "layers[3].input_norm",
        "input_norm",
        "layers[*].input_layernorm",
        "input_layernorm",
        "model.layers.2.input_layernorm",
    ],
)
def test_each_name_of_a_node_resolves(lock, node):
    assert get(f"{QWEN}@1.0:{node}") == get(f"{QWEN}:{node}") == SPECS["qwen_norm"]


@pytest.mark.parametrize(
    ("key", "complaint"),
    [
        (f"{QWEN}:layers[*].imput_norm", r"did you mean layers\[\*\].input_norm"),
        (f"qwen/Qwen3.8-72B:{NORM}", f"did you mean {QWEN}"),
        (f"{QWEN}@2.0:{NORM}", "the lock has 1.0"),
        (f"{QWEN}:layers[4].input_norm", "these layers do: 0..3"),
        (f"{QWEN}:layers[1].attn.core", "it is too odd"),
        (QWEN, "write MODEL@VERSION:node"),
        (None, "not a spec key"),
    ],
)
def test_a_wrong_key_says_what_would_be_right(lock, key, complaint):
    with pytest.raises(TfeError, match=complaint):
        get(key)


def test_layers_that_differ_must_be_told_apart(project):
    nodes = {"layers[0].n": Node(SPECS["qwen_norm"], (), (0, 2)), "layers[1].n": Node(SPECS["smol_norm"], (), (1, 3))}
    add_release(project / "tfe.lock", "a/b", Release(nodes, {}))
    assert get("a/b:layers[3].n").constexprs["H"] == 576
    with pytest.raises(TfeError, match=r"layers\[0\].n or layers\[1\].n"):
        get("a/b:layers[*].n")


def test_the_same_pull_changes_nothing(lock):
    before = lock.read_bytes(), lock.stat().st_mtime_ns
    assert add_release(lock, QWEN, release())[0] == "1.0"
    assert (lock.read_bytes(), lock.stat().st_mtime_ns) == before


def test_a_changed_spec_adds_a_version_and_a_new_node_does_not(lock):
    assert add_release(lock, QWEN, release(embed=Node(SPECS["embed"])))[0] == "1.0"
    assert add_release(lock, QWEN, release("smol_norm"))[0] == "1.1"
    assert get(f"{QWEN}@1.0:{NORM}") == SPECS["qwen_norm"]
    assert get(f"{QWEN}@1.0:embed") == SPECS["embed"]
    assert get(f"{QWEN}:{NORM}") == replace(SPECS["smol_norm"], key=f"{QWEN}@1.1:{NORM}")


def test_versions_are_ordered_as_numbers(lock):
    versions = [add_release(lock, QWEN, release(task))[0] for task in ["smol_norm", "qwen_norm"] * 6]
    assert versions[-1] == "1.12"
    assert get(f"{QWEN}:{NORM}").key == f"{QWEN}@1.12:{NORM}"


def test_concurrent_pulls_lose_nothing_and_their_order_does_not_show(project):
    models = [f"org/model-{n}" for n in range(8)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda model: add_release(project / "a" / "tfe.lock", model, release()), models))
    for model in reversed(models):
        add_release(project / "b" / "tfe.lock", model, release())
    assert list(read_lock(project / "a" / "tfe.lock")) == models
    assert (project / "a" / "tfe.lock").read_bytes() == (project / "b" / "tfe.lock").read_bytes()


def test_a_failed_write_leaves_the_lock_as_it_was(lock, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = lock.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TfeError, match="No space left"):
        add_release(lock, GPT2, release())
    assert lock.read_bytes() == before
    assert list(lock.parent.iterdir()) == [lock]


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: "<<<<<<< HEAD\n" + text, "merge conflict"),
        (lambda text: text.replace('"sqrt"', '"system"'), "input_norm, 'system' is not an operation"),
        (lambda text: json.dumps({"format": 5}), "upgrade tfe-trl"),
    ],
)
def test_a_lock_that_cannot_be_read_is_never_overwritten(lock, damage, complaint):
    lock.write_text(damaged := damage(lock.read_text()))
    with pytest.raises(TfeError, match=complaint):
        add_release(lock, GPT2, release())
    assert lock.read_text() == damaged


def test_the_project_is_the_nearest_lock_upwards_unless_it_is_named(lock, monkeypatch):
    (lock.parent / "deep" / "er").mkdir(parents=True)
    monkeypatch.chdir(lock.parent / "deep" / "er")
    assert cache_folder() == lock.parent / ".tfe"
    monkeypatch.setenv("TFE_PROJECT", str(lock.parent / "deep"))
    with pytest.raises(TfeError, match="which TFE_PROJECT names"):
        get(f"{QWEN}:{NORM}")


def test_without_a_project_caches_go_to_the_users_folder(project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project / "cache"))
    assert cache_folder() == project / "cache" / "tfe-trl"
    with pytest.raises(TfeError, match="tfe-trl pull"):
        get(f"{QWEN}:{NORM}")


def test_specs_need_no_heavy_library():
    code = "import sys, tfe_trl.spec.prompt; print(sorted({'torch', 'triton', 'numpy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
