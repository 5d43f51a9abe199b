"""A supervised warm start on the dataset's baselines, then GRPO with LoRA and a verified reward.

    accelerate launch recipes/train.py --config recipes/train.yaml --dataset_name tasks

Any field of `Recipe`, or of TRL's `GRPOConfig` and `ModelConfig`, can be set in the file or on the command line.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from datasets import Dataset, load_dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer, ModelConfig, SFTConfig, SFTTrainer, TrlParser, get_peft_config

import tfe_trl as tfe

RECIPE_VERSION = 1


@dataclass
class Recipe:
    dataset_name: str = field(metadata={"help": "A folder written by `tfe-trl dataset`."})
    recipe_version: int = RECIPE_VERSION
    perf: str = field(default="gpu", metadata={"help": "gpu pays speed-ups; none pays 1.", "choices": ["gpu", "none"]})
    warm_start_steps: int = field(default=200, metadata={"help": "At most this many; 0 skips the warm start."})
    warm_start_loss: float = field(default=0.0, metadata={"help": "End the warm start once the loss is this low."})
    warm_start_learning_rate: float = 2e-4
    warm_start_batch_size: int = 2
    warm_start_lora: bool = field(default=True, metadata={"help": "False trains every weight in the warm start."})


class StopAtLoss(TrainerCallback):
    """A policy that can only recite the baselines gives GRPO no differences to learn from."""

    def __init__(self, loss: float) -> None:
        self.loss = loss

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" in logs and logs["loss"] <= self.loss:
            control.should_training_stop = True


def worked_example(row: dict[str, Any]) -> dict[str, Any]:
    answer = f"```python\n{row['baseline'].rstrip()}\n```"
    return {"completion": answer if isinstance(row["prompt"], str) else [{"role": "assistant", "content": answer}]}


def warm_start(tasks: Dataset, recipe: Recipe, grpo: GRPOConfig, model: ModelConfig) -> str:
    """The folder of the warm-started policy."""
    folder = str(Path(grpo.output_dir) / "warm-start")
    settings = SFTConfig(
        folder,
        max_steps=recipe.warm_start_steps,
        learning_rate=recipe.warm_start_learning_rate,
        lr_scheduler_type="linear",
        warmup_steps=10,
        adam_beta2=0.95,
        per_device_train_batch_size=recipe.warm_start_batch_size,
        max_length=None,  # cutting an example short would cut its kernel
        logging_steps=10,
        save_strategy="no",
        model_init_kwargs=dict(grpo.model_init_kwargs),
        **{name: getattr(grpo, name) for name in ("seed", "bf16", "use_cpu", "gradient_checkpointing", "disable_tqdm")},
        report_to=grpo.report_to,
    )
    trainer = SFTTrainer(
        model.model_name_or_path,
        args=settings,
        train_dataset=tasks.map(worked_example).select_columns(["prompt", "completion"]),
        peft_config=get_peft_config(model) if recipe.warm_start_lora else None,
        callbacks=[StopAtLoss(recipe.warm_start_loss)],
    )
    trainer.train()
    if trainer.accelerator.is_main_process:
        policy = trainer.accelerator.unwrap_model(trainer.model)
        (policy.merge_and_unload() if recipe.warm_start_lora else policy).save_pretrained(folder)
        trainer.processing_class.save_pretrained(folder)
    trainer.accelerator.wait_for_everyone()
    trainer.accelerator.free_memory()
    return folder


def load_tasks(recipe: Recipe) -> Dataset:
    if not Path(recipe.dataset_name).is_dir():
        raise tfe.TfeError(f"There is no folder {recipe.dataset_name}; write it with `tfe-trl dataset`.")
    return load_dataset(recipe.dataset_name, split="train")


def main(recipe: Recipe, grpo: GRPOConfig, model: ModelConfig) -> None:
    if recipe.recipe_version > RECIPE_VERSION:
        raise tfe.TfeError(f"This configuration has version {recipe.recipe_version}; use a newer recipe for it.")
    if not model.model_name_or_path:
        raise tfe.TfeError("Give --model_name_or_path, a model's name or folder.")
    # Made first, so that a missing GPU is reported before the warm start and not after it.
    reward = tfe.KernelReward(perf="gpu", score="speedup") if recipe.perf == "gpu" else tfe.KernelReward()
    tasks = load_tasks(recipe)
    grpo.model_init_kwargs = {"dtype": model.dtype} | (grpo.model_init_kwargs or {})
    if recipe.warm_start_steps:
        model = replace(model, model_name_or_path=warm_start(tasks, recipe, grpo, model))

    trainer = GRPOTrainer(
        model.model_name_or_path,
        reward_funcs=reward,
        args=grpo,
        train_dataset=tasks,
        peft_config=get_peft_config(model),
    )
    trainer.train()
    trainer.save_model()
    trainer.save_state()


if __name__ == "__main__":
    try:
        main(*TrlParser((Recipe, GRPOConfig, ModelConfig)).parse_args_and_config())
    except tfe.TfeError as error:
        sys.exit(f"Error: {error}")
