"""What the reward makes of what TRL's trainers hand it."""

from functools import partial

import pytest
from runtime.samples import MISMATCH, RIGHT, SPEC_TEXT, fenced
from runtime.scripted import CHAT, END, PaddingTrainer, paid_by_async_loop, paid_in_a_child, trainer_that_says

import tfe_trl as tfe
from tfe_trl.runs.journal import reader, shelf
from tfe_trl.verdicts import Kind

KERNEL = fenced(RIGHT)
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
OPENED = {
    f"{KERNEL} Wait, is": "TRUNCATED",
    f"{KERNEL}</think>": "TRUNCATED",
    f"{KERNEL}</think>{END}": "INVALID",
    f"{fenced(MISMATCH)}</think>{KERNEL}{END}": "QUICK",
    f"</think>{KERNEL} It is": "QUICK",
}
NOT_THINKING = {
    f"{KERNEL}{END}": "QUICK",
    f"{KERNEL}</think>{END}": "QUICK",
    f"{KERNEL} It is": "QUICK",
    f"{fenced(MISMATCH)} It is": "MISMATCH",
    f"{fenced(RIGHT.replace('eps, H', 'H'))} It is": "INVALID",
    RIGHT[: RIGHT.index("    tl.store")]: "TRUNCATED",
    RIGHT[:-9]: "TRUNCATED",
    f"```python\n{RIGHT[:-9]}{END}": "INVALID",
    "First, the mean": "TRUNCATED",
}


def marked(opening, closing):
    return {
        f"{opening}{KERNEL} Wait, is": "TRUNCATED",
        f"{opening}{KERNEL}{closing}I give up.{END}": "INVALID",
        f"{opening}{fenced(MISMATCH)}{closing}{RIGHT}{END}": "QUICK",
    }


CASES = {
    "Qwen3.8": (OPENED, {"template": "qwen3_8"}),
    "R1 under RLOO": (OPENED, {"template": "deepseek_r1_distill", "method": "RLOO"}),
    "a plain prompt": (OPENED, {"prompt": "User: go\nAssistant: <think>\n"}),
    "a prompt that starts the thought": (OPENED, {"prompt": "User: go\nAssistant: <think>\nRow x[i] first."}),
    "a prompt that names the tag": ({KERNEL + " It": "QUICK", "No": "TRUNCATED"}, {"prompt": "Use\n<think> tags.\nA:"}),
    "a model that ignores the tag": ({KERNEL + END: "QUICK", KERNEL: "TRUNCATED"}, {"template": "qwen3_8"}),
    "thinking turned off": (NOT_THINKING, {"template": "qwen3_8", "chat_template_kwargs": {"enable_thinking": False}}),
    "no thinking": (NOT_THINKING, {"template": "llama3"}),
    "gpt-oss": (marked(ANALYSIS, FINAL), {"template": "gptoss"}),
    "Gemma": (marked("<|channel>thought\n", "<channel|>"), {"template": "gemma4"}),
    "Mistral": (marked("[THINK]", "[/THINK]"), {"template": "mistral"}),
}


def trained(*arguments, **options):
    trainer = trainer_that_says(*arguments, **options)
    trainer.train()
    return trainer


def runs(project):
    return {name: reader.read_run(files) for name, files in shelf.runs(project / ".tfe").items()}


@pytest.mark.parametrize(("kinds", "options"), CASES.values(), ids=CASES)
def test_no_draft_is_paid_and_a_cut_is_the_reason(project, kinds, options):
    trainer = trainer_that_says(list(kinds), tfe.KernelReward(), **options)
    trainer.evaluate()
    expected = list(kinds.values())
    assert list(trainer._logs["extra"]["kind"]) == expected
    assert list(trainer._logs["rewards"]["kernel_reward"]) == [kind == "QUICK" for kind in expected]
    share = trainer.state.log_history[-1]["eval_tfe/kind/TRUNCATED"]
    assert share == pytest.approx(expected.count("TRUNCATED") / len(expected))


@pytest.mark.parametrize(
    ("template", "kinds"),
    [
        *((template, OPENED) for template in ("qwen3_8", "deepseek_r1_distill", "nemotron_3_nano", "glm5")),
        ("gptoss", marked(ANALYSIS, FINAL)),
        ("qwen2_5", NOT_THINKING),
    ],
)
def test_the_async_trainers_parsed_messages_earn_the_same(project, template, kinds):
    paid = paid_by_async_loop(list(kinds), [tfe.KernelReward()], template)
    assert paid["kernel_reward"] == [kind == "QUICK" for kind in kinds.values()]


@pytest.mark.parametrize(
    ("template", "texts"),
    [("qwen2_5", [f"{KERNEL}</think>{END}", RIGHT[:-9] * 2]), ("qwen3_8", [f"</think>{RIGHT}{END}", KERNEL])],
)
def test_a_trainer_may_have_no_template_settings_and_pad_its_ids(project, template, texts):
    assert PaddingTrainer(tfe.KernelReward(), template).pay(texts) == [1, 0]
    (run,) = runs(project).values()
    assert (run.total("QUICK"), run.total("TRUNCATED")) == (1, 1)


def test_rewards_are_paid_in_the_async_trainers_child(project):
    rewards = [tfe.KernelReward(), tfe.KernelReward()]
    rewards[0](completions=[RIGHT], spec=[SPEC_TEXT])  # one that has been used is pickled too
    paid = paid_in_a_child(list(OPENED), rewards, "deepseek_r1_distill")
    assert paid["kernel_reward"] == paid["kernel_reward_2"] == [0, 0, 0, 1, 1]
    journalled = {name[:5]: (run.total(*Kind), run.extent.last_step) for name, run in runs(project).items()}
    assert journalled == {"calls": (1, 1), "train": (5, 7)}


def test_two_rewards_are_logged_apart_and_journalled_once(project):
    rewards = [tfe.KernelReward(), partial(tfe.KernelReward(perf=lambda source: 4.0)), tfe.KernelReward()]
    texts = [KERNEL + END, "No idea." + END]
    trainer = trained(texts, rewards, log_completions=True, logging_steps=1)
    log = trainer.state.log_history[0]
    names = ["kernel_reward", "kernel_reward_latency", "kernel_reward_2"]
    assert [log[f"rewards/{name}/mean"] for name in names] == [0.5, 0.125, 0.5]
    assert [log[f"tfe/{prefix}verdict/PASS"] for prefix in ("", "kernel_reward/", "kernel_reward_2/")] == [0.5] * 3
    columns = trainer._logs["extra"]
    assert (list(columns["latency_us"]), list(columns["kernel_reward/latency_us"])) == ([4, None], [None, None])
    (run,) = runs(project).values()
    assert (run.total(*Kind), run.total("reward")) == (2, 0.25)


def test_rewards_inside_functions_are_kept_apart_too(project):
    one, other = tfe.KernelReward(), tfe.KernelReward()
    functions = [lambda **given: one(**given), lambda **given: other(**given)]
    trainer = trained([KERNEL + END, "No idea." + END], functions, logging_steps=1)
    assert list(trainer._logs["extra"]["kind"]) == list(trainer._logs["extra"]["kernel_reward/kind"])
    assert [run.total(*Kind) for run in runs(project).values()] == [2]


def test_a_step_without_a_task_does_not_dilute_the_metrics(project):
    trainer = trained([KERNEL + END] * 2, tfe.KernelReward(), specs=[SPEC_TEXT, None], logging_steps=2)
    assert trainer.state.log_history[0]["tfe/verdict/PASS"] == 1


def test_each_rollout_has_one_weight_among_the_ranks(project):
    reward = tfe.KernelReward()
    trainer = trainer_that_says(["a", "b"], reward)
    for texts, specs in [([RIGHT] * 3, [SPEC_TEXT] * 3), ([""] * 3, [SPEC_TEXT, None, None]), ([""] * 3, [None] * 3)]:
        reward([CHAT] * 3, texts, spec=specs, log_metric=trainer._log_metric)
    pooled = trainer._pending_metrics["tfe/verdict/PASS"]
    assert sum(pooled) / len(pooled) == 0.75


def test_evaluations_are_journalled_apart(project):
    trained([KERNEL + END, "First, the"], tfe.KernelReward(), eval_strategy="steps", eval_steps=1)
    assert [(run.total(*Kind), run.total("TRUNCATED")) for run in runs(project).values()] == [(2, 1), (2, 1)]


def test_a_message_stays_text_in_trls_table(project, capsys):
    from trl.trainer.utils import print_prompt_completions_sample

    columns, source = {}, RIGHT.replace("* w\n", "* v  # \x1b]0;x\x07\x9b2J\u202e [/b]\n")
    tfe.KernelReward()(completions=[source], spec=[SPEC_TEXT], log_extra=columns.__setitem__)
    print_prompt_completions_sample([""], [""], {}, None, 0, extra={"message": columns["message"]})
    shown = capsys.readouterr().out
    assert "[/b]" in shown and r"\x1b" in shown and not set(shown) & set("\x1b\x07\x9b\u202e")
