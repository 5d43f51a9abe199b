"""train.py with a tool: the policy submits a kernel, reads the verdict and its counterexample, and tries again.

    accelerate launch -m tfe_trl.recipes.multi_turn --config multi_turn --dataset_name tasks

The fields are train.py's. A rollout earns what `KernelReward` pays for the last kernel that it wrote.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from datasets import Dataset
from transformers import AutoTokenizer
from transformers.utils import get_json_schema
from trl import GRPOConfig, GRPOTrainer, ModelConfig
from trl.chat_template_utils import qwen3_instruct_2507_chat_template, supports_tool_calling

import tfe_trl as tfe
from tfe_trl.recipes import train

INSTRUCTION = "\n\nCall `submit` with your kernel. If it fails, mend it and submit again. Your last kernel is paid."
CHATML_END = "<|im_end|>"

_threads = ThreadPoolExecutor(min(16, os.cpu_count() or 1))  # each only waits for a verifier


def feedback(judge: tfe.KernelReward, sources: list[str], specs: list[str], form: str | None = None) -> list[str]:
    logged: dict[str, list[Any]] = {}
    judge(completions=sources, spec=specs, form=[form] * len(specs), log_extra=logged.__setitem__)
    return list(map("{} {}: {}".format, logged["verdict"], logged["kind"], logged["message"]))


class KernelEnvironment:
    """One rollout's task. TRL calls `reset` with the dataset's row, and offers every other method as a tool.

    GRPOTrainer(model, of_last_kernel(tfe.KernelReward()), train_dataset=tasks, environment_factory=KernelEnvironment)
    """

    def __init__(self, judge: tfe.KernelReward | None = None) -> None:
        self.judge = judge or tfe.KernelReward()

    def reset(self, **row: Any) -> str:
        self.spec, self.form, self.submitted = row["spec"], row.get("form"), ""
        return INSTRUCTION

    async def submit(self, source: str) -> str:
        """Verify a kernel. Returns the verdict and, if the kernel is wrong, a counterexample.

        Args:
            source: The Python source of the Triton kernel.
        """
        if not isinstance(source, str):
            raise TypeError("`source` must be a string.")
        self.submitted = source
        return (await asyncio.wrap_future(_threads.submit(feedback, self.judge, [source], [self.spec], self.form)))[0]


def of_last_kernel(reward: tfe.KernelReward) -> Callable[..., list[float | None]]:
    """Pays the kernel in the closing message if there is one, and else the last one submitted."""

    def kernel_reward(completions: list[Any], environments: list[KernelEnvironment], **columns: Any) -> Any:
        answers = [
            [{"role": "assistant", "content": environment.submitted}, *messages[-1:]]
            for environment, messages in zip(environments, completions, strict=True)
        ]
        return reward(completions=answers, **columns)

    return kernel_reward


def submission(source: str) -> dict[str, Any]:
    call = {"type": "function", "function": {"name": "submit", "arguments": {"source": source}}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def worked_dialogues(recipe: train.Recipe) -> Dataset:
    """Three lessons for each task: submit a right kernel, stop once it passes, and mend one that failed."""
    tasks, judge = train.load_tasks(recipe), tfe.KernelReward(recipe.level)  # every task at once, so no deadline
    specs, right = list(tasks["spec"]), list(tasks["baseline"])
    wrong = [source.replace("tl.program_id(0)", "(tl.program_id(0) + 1)") for source in right]
    replies = [
        {"role": "tool", "name": "submit", "content": text} for text in feedback(judge, right + wrong, specs * 2)
    ]
    tools, rows = [get_json_schema(KernelEnvironment(judge).submit)], []
    for number, (*earlier, last) in enumerate(tasks["prompt"]):
        task = [*earlier, last | {"content": last["content"] + INSTRUCTION}]
        answer, mistake = submission(right[number]), submission(wrong[number])
        passed, failed = replies[number], replies[len(right) + number]
        lessons = [(task, answer), ([*task, answer, passed], {"role": "assistant", "content": "It passed."})]
        if failed["content"].startswith("FAILED"):  # only a refuted kernel has a counterexample to read
            lessons.append(([*task, mistake, failed], answer))
        rows += [{"prompt": prompt, "completion": [turn], "tools": tools} for prompt, turn in lessons]
    return Dataset.from_list(rows, on_mixed_types="use_json")


def tool_calling_tokenizer(args: GRPOConfig, model: ModelConfig) -> Any:
    """A ChatML model whose template has no tools, such as SmolLM2, gets one that has; the warm start teaches it."""
    tokenizer = AutoTokenizer.from_pretrained(model.model_name_or_path, **train.source_options(args, model))
    if not supports_tool_calling(tokenizer):
        if tokenizer.eos_token != CHATML_END:
            raise tfe.TfeError(f"The chat template of {model.model_name_or_path} has no tool calls; use another model.")
        tokenizer.chat_template = qwen3_instruct_2507_chat_template
    return tokenizer


def main(recipe: train.Recipe, args: GRPOConfig, model: ModelConfig) -> None:
    train.check(recipe, model)
    if os.environ.get("ACCELERATE_USE_FSDP") == "true" and args.world_size > 1 and not args.use_vllm:
        raise tfe.TfeError(
            "FSDP's ranks must generate in step, and rollouts differ in their turns; use multi_gpu.yaml."
        )
    judge = tfe.KernelReward(recipe.level, deadline_s=recipe.deadline_s)

    def make_trainer(policy: str, reward_funcs: tfe.KernelReward, **settings: Any) -> GRPOTrainer:
        environment = partial(KernelEnvironment, judge)
        return GRPOTrainer(policy, of_last_kernel(reward_funcs), environment_factory=environment, **settings)

    train.main(recipe, args, model, make_trainer, worked_dialogues, tool_calling_tokenizer(args, model))


if __name__ == "__main__":
    train.run(main, GRPOConfig)
