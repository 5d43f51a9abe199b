import fcntl
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from contracts import SPECS
from evaluation.rows import ONLY_IN_ALSO_RIGHT, rows, written
from runtime.samples import ALSO_RIGHT, KEY, MISMATCH, RIGHT, SPEC

from tfe_trl.evaluation import results_file, scoring
from tfe_trl.reward import gate
from tfe_trl.runs.journal.reader import find_run, read_run
from tfe_trl.spec.encoding import dumps
from tfe_trl.store import alarms
from tfe_trl.verdicts import Kind
from tfe_trl.workers import Report

OUT, KEEP = Path("out.jsonl"), ("--json", "--out", "out.jsonl")
FIELDS = """tfe_trl_eval row key family level verdict kind message line counterexample holds_when text config reward
speedup latency_us timer card identities inputs seal"""


def answer_all(patch, kind):
    patch.setattr(gate, "verify_configs", lambda batch, **_: [[Report(kind, "Scripted.")] for _ in batch])


def test_an_interrupted_run_goes_on_and_its_report_has_every_row_once(evaluate, gated, project, monkeypatch, command):
    given = rows(RIGHT, MISMATCH, ALSO_RIGHT)
    monkeypatch.setattr(scoring, "ROWS_PER_WORKER", 2)
    monkeypatch.setattr(scoring, "default_workers", lambda: 1)
    with monkeypatch.context() as patch:
        score = gate.Gate.score

        def interrupted(self, rollouts):
            if gated:
                raise KeyboardInterrupt
            return score(self, rollouts)

        patch.setattr(gate.Gate, "score", interrupted)
        assert evaluate(given, *KEEP)[:2] == (130, "")
    assert [each["row"] for each in written()] == [1, 2]
    _, figures, _ = evaluate(given, *KEEP)
    assert (gated, figures["reused"], figures["passed"]) == ([RIGHT, MISMATCH, ALSO_RIGHT], 2, 2)
    assert [list(each) for each in written()] == [FIELDS.split()] * 3

    whole = OUT.read_bytes()
    assert (evaluate(given, *KEEP)[1], OUT.read_bytes(), len(gated)) == (figures | {"reused": 3}, whole, 3)
    run = read_run(find_run(project / ".tfe", None))
    assert (run.name, str(run), len(run.kernels)) == (figures["run"], "call 1, 3 rollouts, 1 task", 2)
    assert ([reason.kind for reason in run.reasons], command("runs")[1].count("\n")) == (["MISMATCH"], 1)


@pytest.mark.parametrize(
    ("damage", "reused"),
    [
        (lambda content: content[:-40], 1),
        (lambda content: content[:5], 0),
        (lambda content: content + bytes(50), 2),
        (lambda content: content.replace(b'"kind"', b"\xff", 1), 1),
        (lambda content: content.replace(b'"FAILED"', b'"PASS"').replace(b'"reward": 0.0', b'"reward": 1.0'), 1),
    ],
    ids=["torn last line", "torn first line", "zeros", "damaged line", "forged pass"],
)
def test_damage_costs_only_its_own_line(evaluate, damage, reused):
    evaluate(rows(RIGHT, MISMATCH), *KEEP)
    OUT.write_bytes(damage(OUT.read_bytes()))
    assert evaluate(rows(RIGHT, MISMATCH), *KEEP)[1]["reused"] == reused
    assert [each["verdict"] for each in written()] == ["PASS", "FAILED"]


def test_what_is_added_after_a_torn_line_is_whole(evaluate, monkeypatch):
    evaluate(rows(RIGHT, MISMATCH), *KEEP)
    OUT.write_bytes(OUT.read_bytes()[:-40])
    monkeypatch.setattr("tfe_trl.evaluation.results_file.ResultsFile.finish", lambda *_: None)  # as if killed there
    evaluate(rows(RIGHT, MISMATCH), *KEEP)
    assert [each["row"] for each in written()] == [1, 2]


def test_a_result_follows_its_completion_when_rows_are_added_or_mended(evaluate, gated):
    evaluate(rows(RIGHT, None), *KEEP)
    assert evaluate(rows(MISMATCH, RIGHT), *KEEP)[1]["reused"] == 1
    assert gated == [RIGHT, MISMATCH]
    assert [(each["row"], each["verdict"]) for each in written()] == [(1, "FAILED"), (2, "PASS")]


@pytest.mark.parametrize("change", ["completion", "key", "spec", "prompt", "level", "timing", "verifier", "owner"])
def test_results_for_other_inputs_are_neither_reused_nor_lost(evaluate, gpu, monkeypatch, change):
    assert evaluate(rows(RIGHT), *KEEP)[1]["passed"] == 1
    fields = {
        "completion": {"completion": MISMATCH},
        "key": {"spec": dumps(replace(SPEC, key=f"{KEY}_2"))},
        "spec": {"spec": dumps(replace(SPECS["qwen_norm"], key=KEY))},
        "prompt": {"prompt": "<think>"},
        "owner": {"completion": MISMATCH},
    }
    options = {"level": ["--level", "proof"], "timing": ["--perf", "gpu"]}
    if change == "verifier":
        monkeypatch.setattr(scoring, "engine_version", lambda: "next")
    if change == "owner":
        monkeypatch.setattr(results_file, "results_key", lambda: "another's")
    if change == "level":
        monkeypatch.setattr(gate, "find_toolchain", lambda: None)
        monkeypatch.setattr(scoring, "find_library", lambda: SimpleNamespace(version=""))
    before = OUT.read_bytes()
    status, out, errors = evaluate([rows(RIGHT)[0] | fields.get(change, {})], *KEEP, *options.get(change, []))
    assert (status, out, "holds results for other" in errors, OUT.read_bytes()) == (2, "", True, before)


def test_a_timing_is_reused_only_on_its_own_card(evaluate, gpu, project):
    arguments = rows(ALSO_RIGHT), *KEEP, "--perf", "gpu"
    gpu.outcomes = {ONLY_IN_ALSO_RIGHT: 4.0}
    first = evaluate(*arguments)[1]
    assert evaluate(*arguments)[1] == first | {"reused": 1}
    (speed,) = read_run(find_run(project / ".tfe", None)).speeds
    assert (speed.best_us, speed.baseline_us) == (4, 10)
    gpu.card, gpu.outcomes = "another", {ONLY_IN_ALSO_RIGHT: 20.0}
    assert evaluate(*arguments)[0] == 2
    OUT.unlink()
    assert (first["fast_1"], evaluate(*arguments)[1]["fast_1"], written()[0]["card"]) == (1, 0, "another")


@pytest.mark.parametrize("kind", [Kind.TIMEOUT, Kind.ERROR])
def test_an_accident_is_tried_again(evaluate, monkeypatch, kind):
    with monkeypatch.context() as patch:
        answer_all(patch, kind)
        _, figures, errors = evaluate(rows(RIGHT), *KEEP)
    assert (figures["pass@1"], written()[0]["kind"], "counts as not passed" in errors) == (0, kind, True)
    assert evaluate(rows(RIGHT), *KEEP)[1]["pass@1"] == 1


def test_a_pass_does_not_outlive_a_soundness_alarm(evaluate, project):
    evaluate(rows(RIGHT), *KEEP)
    alarms.raise_alarm(project / ".tfe", written()[0]["identities"][0], RIGHT, "It disagreed.")
    assert evaluate(rows(RIGHT), *KEEP)[1]["kinds"] == {"ERROR": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"notes", "did not write"),
        (b'{"format": 1, "key": "mine"}\n', "did not write"),
        (b'{"tfe_trl_eval": 1}\nnotes\n', "did not write"),
        (b'{"tfe_trl_eval": 2}\n', "upgrade tfe-trl"),
    ],
)
def test_another_file_is_left_alone(evaluate, project, content, cause):
    OUT.write_bytes(content)
    status, _, errors = evaluate(rows(RIGHT), *KEEP)
    assert (status, cause in errors, OUT.read_bytes()) == (2, True, content)


@pytest.mark.parametrize("name", ["in.jsonl", "link", "."])
def test_the_input_and_a_folder_are_left_alone(evaluate, project, name):
    (project / "link").symlink_to("in.jsonl")
    status, _, errors = evaluate(rows(RIGHT), "--out", name)
    assert (status, "would overwrite" in errors, written("in.jsonl")) == (2, True, rows(RIGHT))


def test_two_runs_do_not_share_a_file(evaluate):
    with OUT.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        status, _, errors = evaluate(rows(RIGHT), *KEEP)
    assert (status, "Another `tfe-trl eval` is writing" in errors) == (2, True)
