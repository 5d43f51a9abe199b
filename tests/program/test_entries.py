"""Programs through each public way in: the environment, the reward, `tfe.verify` and the commands."""

import json
import re

import pytest
from contracts import add_release
from program.samples import AFFINE, KERNEL, LAUNCH, NEW, NORM, NORM_PROGRAM, program

import tfe_trl as tfe
from tfe_trl.answer.completion.reading import Completion, read_answer
from tfe_trl.answer.kernel.refusals import OverSharedMemory
from tfe_trl.project import cache_folder
from tfe_trl.runs.journal.reader import find_run, read_run
from tfe_trl.spec.lock import Node, Release
from tfe_trl.spec.prompt import prompt
from tfe_trl.verifier import engine

KEY = "m:norm"
SHORT = NORM_PROGRAM.replace("(rows,)", "(min(rows, 100),)")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    add_release(tmp_path / "tfe.lock", "m", Release({"norm": Node(NORM)}, {}))
    monkeypatch.setenv("TFE_PROJECT", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def fenced(*blocks):
    return "\nAnd then:\n".join(f"```python\n{block}```" for block in blocks)


def test_an_environment_judges_programs_and_names_their_own_lines():
    env = tfe.gym.make(KEY, form="program", unsafe_reward=-1.0)
    assert (env.reset().form, env.reset().signature) == ("program", "def forward(X, W):")
    right, short = env.step(fenced(NORM_PROGRAM)), env.step(SHORT)
    assert (right.kind, right.reward, right.raw["launches"][0]["when"]) == ("QUICK", 1.0, "True")
    assert (short.kind, short.holds_when, short.raw["line"]) == ("MISMATCH", "M >= 101", 19)
    beyond = env.step(NORM_PROGRAM.replace("y, i < width)", "y)"))
    assert beyond.reward == -1.0 and beyond.message.endswith("Line 13: tl.store(y_ptr + row * stride + i, y)")
    assert tfe.gym.make(KEY).step(NORM_PROGRAM).kind == "INVALID"


def test_a_program_cannot_assume_what_the_task_does_not(judged):
    assert judged(NORM_PROGRAM.replace("    x = tl", "    tl.assume(row < 4096)\n    x = tl"), NORM).kind == "UNSAFE"


def test_one_wrong_box_or_config_fails_the_program(judged):
    rare = judged(NORM_PROGRAM.replace("1e-5", "1e-5 if not 700 <= rows <= 702 else 1.0"), NORM)
    assert (rare.kind, rare.holds_when) == ("MISMATCH", "M >= 700 and M <= 702")
    tuned = "@triton.autotune([triton.Config({'BLOCK': 128}), triton.Config({'BLOCK': 64})], key=[])\n"
    report = judged(program(NEW, LAUNCH.replace(", BLOCK=128", ""), "return y", kernel=tuned + KERNEL))
    assert report.kind == "MISMATCH" and report.message.startswith("With BLOCK=64")


@pytest.mark.parametrize(
    ("too_large", "block", "kind"),
    [
        (lambda kernel: kernel.launch.num_warps == 1, "128", "QUICK"),
        (lambda kernel: True, "128", "INVALID"),
        (
            lambda kernel: kernel.launch.num_warps == 1 and "256" in kernel.solution.source,
            "128 << (len(x) > 99)",
            "UNSUPPORTED",
        ),
    ],
)
def test_a_config_past_shared_memory_is_dropped_if_it_can_never_win(judged, monkeypatch, too_large, block, kind):
    def lower(translation):
        if too_large(translation.kernel.candidate):
            raise OverSharedMemory("The kernel needs too much.")
        return {}

    monkeypatch.setattr(engine, "lower", lower)
    tuned = "@triton.autotune([triton.Config({}, num_warps=w) for w in (1, 2)], key=[])\n"
    assert judged(program(kernel=tuned + KERNEL).replace("=128", f"={block}")).kind == kind


def test_an_added_task_takes_only_programs():
    task = tfe.gym.make(AFFINE).reset()
    assert (task.form, task.kernel_name) == ("program", "ModelNew")
    for part in (AFFINE.module.source, "constructed with (24)", "scale (self.scale): f32[24] in -4..4", "B in 1..4096"):
        assert part in task.prompt
    with pytest.raises(tfe.TfeError, match='its form is "program"'):
        tfe.gym.make(AFFINE, form="kernel")
    with pytest.raises(tfe.TfeError, match="There is no form"):
        tfe.gym.make(KEY, form="module")


def test_the_prompt_of_a_pulled_program_gives_its_constants_and_no_launch():
    text = prompt(NORM, form="program")
    assert "eps = 1e-5 (fp32), H = 576" in text and NORM.formula in text and "Launch:" not in text


def test_the_reward_takes_each_rows_form():
    rows = {"spec": [KEY, KEY, AFFINE], "form": ["program", "kernel", None]}
    assert tfe.KernelReward()(completions=[NORM_PROGRAM, NORM_PROGRAM, program()], **rows) == [1.0, 0.0, 1.0]
    run = read_run(find_run(cache_folder(), None))
    assert sorted(kernel.text for kernel in run.kernels) == sorted([NORM_PROGRAM, program()])


@pytest.mark.parametrize("task", [AFFINE, KEY])
def test_a_perf_function_is_never_given_a_program(task):
    with pytest.raises(tfe.TfeError, match="must never run"):
        tfe.gym.make(task, form="program", perf=len)
    with pytest.raises(tfe.TfeError, match="must never run"):
        tfe.KernelReward(perf=len, score="speedup")(completions=[""], spec=[task], form=["program"])


def test_verify_knows_a_program_by_its_entry(command, project):
    assert tfe.verify(NORM_PROGRAM, KEY).kind == tfe.verify(program(), AFFINE).kind == "QUICK"
    assert tfe.verify(NORM_PROGRAM, KEY, form="kernel").kind == "INVALID"
    annotated = SHORT.replace("def forward", f'import tfe_trl as tfe\n@tfe.implements("{KEY}")\ndef forward')
    (project / "p.py").write_text(annotated)
    status, said = command("verify", "p.py", "--script", "fault.py")
    assert status == 1 and "rms[(min(100, M),)](x_ptr=X" in said and re.search("fails when +M >= 101", said)
    assert "def rms(" in (project / "fault.py").read_text()
    assert command("verify", "p.py", "--grid", "(M,)")[0] == 2


def test_eval_scores_programs(command, project):
    rows = [{"completion": NORM_PROGRAM}, {"completion": SHORT}, {"completion": NORM_PROGRAM, "form": "kernel"}]
    (project / "rows.jsonl").write_text("".join(json.dumps({"key": KEY, **row}) + "\n" for row in rows))
    status, said = command("eval", "rows.jsonl", "--form", "program", "--out", "out.jsonl")
    kinds = [json.loads(line)["kind"] for line in (project / "out.jsonl").read_text().splitlines()]
    assert (status, kinds) == (0, ["QUICK", "MISMATCH", "INVALID"]), said


def test_a_program_is_gathered_from_a_completion():
    def read(text, **known):
        return read_answer(Completion(text, **known), is_program=True)

    kernel, at, host = NORM_PROGRAM.partition("def forward")
    assert read(NORM_PROGRAM).source == read(f"Here:\n{fenced(NORM_PROGRAM)}\nDone.").source == NORM_PROGRAM
    assert read(fenced(SHORT, NORM_PROGRAM, "Y = forward(X, W)\n")).source == NORM_PROGRAM
    assert read(fenced(NORM_PROGRAM, "def forward(X, W):\n    ...\n")).source == NORM_PROGRAM
    gathered = read(fenced(kernel, at + host)).source
    assert all(part in gathered for part in ("import torch\n", "def rms(", at + host))
    assert read(f"```python\n{NORM_PROGRAM[:-40]}").excuse[0] == "TRUNCATED"
    assert read(fenced(NORM_PROGRAM) + "\nIt works beca", is_cut=True).excuse is None
