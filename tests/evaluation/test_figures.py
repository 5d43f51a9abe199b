from itertools import combinations
from pathlib import Path
from statistics import fmean

import pytest
from contracts import SPECS
from evaluation.rows import ONLY_IN_ALSO_RIGHT, rows, written
from runtime.samples import ALSO_RIGHT, KEY, MISMATCH, RIGHT, SPEC_TEXT, fenced

import tfe_trl as tfe
from tfe_trl.evaluation import scoring
from tfe_trl.evaluation.figures import pass_at
from tfe_trl.reward.timing import TimingFailed
from tfe_trl.spec.encoding import dumps

GELU = SPECS["gelu"]
UNSOLVED = [{"spec": dumps(GELU), "completion": "No idea."}] * 2


def test_pass_at_k_is_the_share_of_draws_that_hold_a_pass():
    for samples in range(1, 8):
        for passed in range(samples + 1):
            for k in range(1, samples + 1):
                draws = combinations([True] * passed + [False] * (samples - passed), k)
                assert pass_at(k, samples, passed) == pytest.approx(fmean(map(any, draws)))
    assert pass_at(1000, 2000, 1) == 0.5


def test_each_task_weighs_the_same_however_its_key_is_spelled(evaluate):
    short = f"{KEY.split('@')[0]}:input_norm"
    given = [*rows(RIGHT, MISMATCH), *UNSOLVED, *rows("", key=short), {"spec": SPEC_TEXT, "completion": ""}]
    status, figures, _ = evaluate(given, "--k", "2, 1", "--json")
    assert (status, figures["tasks"], figures["samples"], figures["passed"]) == (0, 2, 6, 1)
    assert (figures["pass@1"], figures["pass@2"], "fast_1" in figures) == (1 / 8, 1 / 4, False)
    assert [(each["key"], each["pass@2"]) for each in figures["by_task"]] == [(GELU.key, 0), (KEY, 0.5)]
    assert [line.split() for line in evaluate(given, "--k", "1,2")[1].splitlines()[1:6]] == [
        ["activation", "2", "0", "0.0%", "0.0%"],
        [GELU.key, "2", "0", "0.0%", "0.0%"],
        ["norm", "4", "1", "25.0%", "50.0%"],
        [KEY, "4", "1", "25.0%", "50.0%"],
        ["all", "(2", "tasks)", "6", "1", "12.5%", "25.0%"],
    ]


def test_a_task_with_too_few_samples_leaves_no_mean(evaluate):
    _, figures, errors = evaluate([*rows(RIGHT, "", ""), *UNSOLVED], "--k", "3", "--json")
    assert [each["pass@3"] for each in (figures, *figures["by_family"])] == [None, None, 1]
    assert f"no overall pass@3: fewer than 3 samples in 1 task, such as {GELU.key} with 2" in errors


def test_completions_earn_what_the_reward_pays(evaluate):
    chat = [{"role": "user", "content": fenced(RIGHT)}, {"role": "assistant", "content": fenced(MISMATCH)}]
    completions = [fenced(RIGHT), [{"role": "assistant", "content": fenced(RIGHT)}], chat, fenced(RIGHT)]
    prompts = ["", "", "", "assistant\n<think>\n"]
    evaluate([row | {"prompt": p} for row, p in zip(rows(*completions), prompts, strict=True)], "--out", "out.jsonl")
    assert [each["kind"] for each in written()] == ["QUICK", "QUICK", "MISMATCH", "TRUNCATED"]
    assert [each["reward"] for each in written()] == tfe.KernelReward()(prompts, completions, key=[KEY] * 4)


def test_fast_p_needs_a_pass_and_a_speed_up_strictly_above_p(evaluate, gpu):
    gpu.outcomes = {ONLY_IN_ALSO_RIGHT: 5.0, "(1 + w)": 0.1}
    _, figures, _ = evaluate([*rows(RIGHT, ALSO_RIGHT, MISMATCH, ""), *UNSOLVED], "--perf", "gpu", "--json")
    fast = {name: value for name, value in figures.items() if name.startswith("fast_")}
    assert fast == {
        "fast_0": 1 / 4,
        "fast_0.5": 1 / 4,
        "fast_0.8": 1 / 4,
        "fast_1": 1 / 8,
        "fast_1.5": 1 / 8,
        "fast_2": 0,
    }


def test_a_pass_that_cannot_be_timed_is_slow_and_is_timed_again(evaluate, gpu):
    arguments = rows(ALSO_RIGHT), "--perf", "gpu", "--json", "--out", "out.jsonl"
    gpu.outcomes = {ONLY_IN_ALSO_RIGHT: TimingFailed("It crashed.")}
    _, figures, errors = evaluate(*arguments)
    assert (figures["pass@1"], figures["fast_0"], figures["untimed"], "as slow" in errors) == (1, 0, 1, True)
    gpu.outcomes = {ONLY_IN_ALSO_RIGHT: 4.0}
    assert (evaluate(*arguments)[1]["fast_2"], written()[0]["speedup"]) == (1, 2.5)


def test_a_baseline_that_fails_stops_nothing_and_makes_nothing_fast(evaluate, gpu, monkeypatch, caplog):
    monkeypatch.setattr(scoring, "baseline", lambda spec: MISMATCH)
    gpu.outcomes = {ONLY_IN_ALSO_RIGHT: 0.1}
    status, figures, _ = evaluate(rows(ALSO_RIGHT), "--perf", "gpu", "--json")
    assert (status, figures["pass@1"], figures["fast_0"]) == (0, 1, 0)
    assert f"No sample of {KEY} counts as fast, since its baseline is FAILED MISMATCH" in caplog.text


def test_a_completion_stays_text(evaluate, command):
    hostile = "open('ran', 'w')\n" + RIGHT.replace("* w\n", "* v  # \x1b[2J <script>\n")
    _, out, errors = evaluate([*rows(hostile), *rows("", key="\x1b[2J")], "--out", "out.jsonl")
    assert command("report")[0] == 0
    page = Path("tfe-report.html").read_text()
    assert ("&lt;script&gt;" in page, "<script>" in page, Path("ran").exists()) == (True, False, False)
    assert "\x1b" not in out + errors + page + written()[0]["message"] + written()[1]["error"]


@pytest.mark.parametrize("option", ["--k=0", "--k=1,,8", "--k=x", "--perf=cpu", "--level=slow"])
def test_a_wrong_option_is_named(evaluate, option):
    status, out, errors = evaluate(rows(RIGHT), option, "--out", "out.jsonl")
    assert (status, out, repr(option.partition("=")[2]) in errors, Path("out.jsonl").exists()) == (2, "", True, False)
