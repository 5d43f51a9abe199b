"""verl's own loader, from the folder that scripts/installing.py fills."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
from runtime.samples import ALSO_RIGHT, KEY, MISMATCH, RIGHT, SPEC_TEXT, UNSAFE, fenced

import tfe_trl as tfe
from tfe_trl.reward import verl

PATH = "pkg://tfe_trl.reward.verl"


@pytest.fixture
def load(project):
    if not (folder := os.environ.get("TFE_TEST_VERL")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("verl is missing: use scripts/run_tests.py.")
    # These two packages import Ray as they start, so they start empty. The loader's modules run as they are.
    for name in ("verl", "verl.utils"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(Path(folder, *name.split(".")))]
    sys.modules["verl"].DataProto = None  # which the loader's module imports for an annotation

    def loaded(path=PATH, **settings):
        reward = {"custom_reward_function": {"path": path, "name": "compute_score", "reward_kwargs": settings}}
        function = import_module("verl.trainer.ppo.reward").get_custom_reward_fn(SimpleNamespace(reward=reward))
        return lambda text, task=SPEC_TEXT, info=None, **more: function(
            data_source="tfe", solution_str=text, ground_truth=task, extra_info=info, **more
        )

    yield loaded
    for name in [name for name in sys.modules if name.partition(".")[0] == "verl"]:
        del sys.modules[name]
    verl._reward.cache_clear()


@pytest.mark.parametrize("path", [PATH, verl.__file__], ids=["module", "file"])
def test_verl_pays_only_a_verified_kernel_from_its_threads(load, path):
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(load(path, unsafe_reward=-1), map(fenced, [RIGHT, MISMATCH, UNSAFE, ""])))
    assert found == [
        {"score": 1, "acc": 1, "verdict": "PASS", "kind": "QUICK"},
        {"score": 0, "acc": 0, "verdict": "FAILED", "kind": "MISMATCH"},
        {"score": -1, "acc": 0, "verdict": "FAILED", "kind": "UNSAFE"},
        {"score": 0, "acc": 0, "verdict": "FAILED", "kind": "INVALID"},
    ]


def test_a_speed_up_is_over_the_rows_baseline(load, gpu):
    gpu.outcomes = {"x / tl.sqrt": 4.0}
    score = load(perf="gpu:0", score="speedup")
    assert score(ALSO_RIGHT, KEY, {"baseline": RIGHT}, reward_router_address="unused")["score"] == 2.5
    with pytest.raises(tfe.TfeError, match="baseline"):
        score(ALSO_RIGHT)


def test_a_draft_in_thinking_that_the_template_opened_is_not_paid(load):
    score = load(starts_thinking=True)
    assert [score(text)["kind"] for text in (fenced(RIGHT), f"Hm.</think>{fenced(RIGHT)}")] == ["TRUNCATED", "QUICK"]


def test_a_mistake_in_the_set_up_is_not_charged_to_the_policy(load):
    with pytest.raises(tfe.TfeError, match="ground_truth"):
        load()(RIGHT, None)
    with pytest.raises(TypeError, match="levle"):
        load(levle="proof")(RIGHT)
