"""A supervised warm start on the dataset's verified kernels, then GRPO with LoRA and a verified reward.

    accelerate launch -m tfe_trl.recipes.train --config train --dataset_name tasks

`--config` takes a YAML file, or the name of one that is beside this file.
Any field of `Recipe`, or of TRL's `GRPOConfig` and `ModelConfig`, can be set in the file or on the command line.
"""

from __future__ import annotations

import gc
import re
import sys
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, fields, replace
from itertools import chain, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset, get_dataset_config_names, load_dataset
from peft import PeftModel
from transformers import AutoConfig, AutoTokenizer, ProcessorMixin, TrainerCallback
from transformers.integrations.deepspeed import unset_hf_deepspeed_config
from trl import (
    GRPOConfig,
    GRPOTrainer,
    ModelConfig,
    SFTConfig,
    SFTTrainer,
    TrlParser,
    get_peft_config,
    get_quantization_config,
)

import tfe_trl as tfe
from tfe_trl.recipes.token_limits import fit_limits
from tfe_trl.spec.calls import KERNEL

RECIPE_VERSION = 1
WARM_START = "warm-start"
# What the warm start does not inherit, by prefix: the main stage's loss, steps, evaluation and uploads.
NOT_INHERITED = (
    *("loss_type", "remove_unused_columns", "gradient_accumulation_steps", "lr_scheduler_", "logging_"),
    *("eval_", "do_eval", "load_best_model_at_end", "resume_from_checkpoint", "push_to_hub"),
)


@dataclass
class Recipe:
    dataset_name: str = field(metadata={"help": "A folder written by `tfe-trl dataset`."})
    recipe_version: int = RECIPE_VERSION
    perf: str = field(default="gpu", metadata={"help": "gpu pays speed-ups; gpu:N times on card N; none pays 1."})
    warm_start_steps: int = field(default=200, metadata={"help": "At most this many; 0 skips the warm start."})
    warm_start_loss: float = field(default=0.0, metadata={"help": "End the warm start once the loss is this low."})
    warm_start_learning_rate: float = 2e-4
    warm_start_batch_size: int = 2
    warm_start_lora: bool = field(default=True, metadata={"help": "False trains every weight in the warm start."})
    warm_start_only: bool = field(default=False, metadata={"help": "Stop after the warm start."})
    level: str = field(default="quick", metadata={"help": "As for KernelReward.", "choices": ["quick", "proof"]})
    unsafe_reward: float = field(default=0.0, metadata={"help": "What an UNSAFE kernel earns: zero or less."})
    deadline_s: float | None = field(default=None, metadata={"help": "The most seconds for one call of the reward."})


class StopAtLoss(TrainerCallback):
    """A policy that can only recite the baselines gives GRPO no differences to learn from."""

    def __init__(self, loss: float) -> None:
        self.loss = loss

    def on_log(self, args: Any, state: Any, control: Any, **event: Any) -> None:
        if event["logs"].get("loss", float("inf")) <= self.loss:
            control.should_training_stop = True


def worked_example(row: dict[str, Any]) -> dict[str, Any]:
    answer = f"```python\n{row['baseline'].rstrip()}\n```"
    return {"completion": answer if isinstance(row["prompt"], str) else [{"role": "assistant", "content": answer}]}


def load_tasks(recipe: Recipe, split: str = "train") -> Dataset:
    if not Path(recipe.dataset_name).is_dir():
        raise tfe.TfeError(f"There is no folder {recipe.dataset_name}; write it with `tfe-trl dataset`.")
    splits = load_dataset(recipe.dataset_name)
    if split not in splits:
        raise tfe.TfeError(f"{recipe.dataset_name} has no {split} split; write it with --test-fraction.")
    return splits[split]


def worked_examples(recipe: Recipe) -> Dataset:
    """Several kernels for each task if the dataset was written with --warm-start, and else its baseline.

    No programs are generated, so a task in that form has none.
    """
    if "warm_start" in get_dataset_config_names(recipe.dataset_name):
        return load_dataset(recipe.dataset_name, "warm_start", split="train").select_columns(["prompt", "completion"])
    kernels = load_tasks(recipe).filter(lambda row: row.get("form", KERNEL) == KERNEL)
    return kernels.map(worked_example).select_columns(["prompt", "completion"]) if kernels else kernels


def warm_start_settings(recipe: Recipe, args: Any) -> dict[str, Any]:
    """Its own schedule, and every other setting that `SFTConfig` shares with the main stage."""
    shared = {each.name for each in fields(SFTConfig) if each.init} & {each.name for each in fields(args)}
    inherited = {name: copy(getattr(args, name)) for name in shared if not name.startswith(NOT_INHERITED)}
    return inherited | {
        "output_dir": str(Path(args.output_dir) / WARM_START),
        "max_steps": recipe.warm_start_steps,
        "learning_rate": recipe.warm_start_learning_rate,
        "lr_scheduler_type": "linear",
        "warmup_steps": 10,
        "adam_beta2": 0.95,
        "per_device_train_batch_size": recipe.warm_start_batch_size,
        "max_length": None,  # cutting an example short would cut its kernel
        "logging_steps": 10,
        "save_strategy": "no",
    }


def warm_start(examples: Dataset, recipe: Recipe, args: Any, model: ModelConfig, tokenizer: Any = None) -> str:
    """The folder of the warm-started policy."""
    settings = SFTConfig(**warm_start_settings(recipe, args))
    folder = str(settings.output_dir)
    if args.chat_template_kwargs:  # `SFTTrainer` takes them from each row
        examples = examples.add_column("chat_template_kwargs", [args.chat_template_kwargs] * len(examples))
    adapter = get_peft_config(model) if recipe.warm_start_lora else None
    trainer: Any = SFTTrainer(
        str(model.model_name_or_path),
        args=settings,
        train_dataset=examples,
        processing_class=tokenizer,
        quantization_config=get_quantization_config(model),
        peft_config=adapter,
        callbacks=[StopAtLoss(recipe.warm_start_loss)],
    )
    architecture = type(trainer.model.get_base_model()) if adapter else None
    trainer.train()
    with TemporaryDirectory() as adapter_folder:
        trainer.save_model(adapter_folder if adapter else folder)
        if architecture and trainer.is_world_process_zero():
            # Into a fresh copy on the CPU, since the trained one may be sharded or quantised.
            unset_hf_deepspeed_config()  # or ZeRO-3 would shard the copy too, and wait for the other ranks
            base = architecture.from_pretrained(model.model_name_or_path, **args.model_init_kwargs)
            PeftModel.from_pretrained(base, adapter_folder).merge_and_unload().save_pretrained(folder)
            trainer.processing_class.save_pretrained(folder)
    trainer.accelerator.wait_for_everyone()
    trainer.accelerator.free_memory()
    del trainer
    gc.collect()
    torch.cuda.empty_cache()
    return folder


def find_checkpoint(args: Any) -> Path | None:
    """The checkpoint to resume from. A trainer writes its state last, so one without a state was cut off."""
    wanted = str(args.resume_from_checkpoint or False)
    if wanted.lower() == "false":
        return None
    if wanted.lower() != "true":
        if not Path(wanted, "trainer_state.json").is_file():
            raise tfe.TfeError(f"{wanted} is not a whole checkpoint; give another, or `true` for the latest.")
        return Path(wanted)
    whole = [state.parent for state in Path(args.output_dir).glob("checkpoint-*[0-9]/trainer_state.json")]
    if not whole:
        raise tfe.TfeError(f"There is no checkpoint in {args.output_dir}; leave out --resume_from_checkpoint.")
    return max(whole, key=lambda folder: int(folder.name.rpartition("-")[2]))


def check(recipe: Recipe, model: ModelConfig) -> None:
    if recipe.recipe_version > RECIPE_VERSION:
        raise tfe.TfeError(f"This configuration has version {recipe.recipe_version}; use a newer recipe for it.")
    if not re.fullmatch(r"none|gpu(:[\w-]+)?", recipe.perf):
        raise tfe.TfeError(f"perf must be gpu, none, or gpu:N for a card that is kept for timing, not {recipe.perf!r}.")
    if not model.model_name_or_path:
        raise tfe.TfeError("Give --model_name_or_path, a model's name or folder.")
    if recipe.warm_start_only and not recipe.warm_start_steps:
        raise tfe.TfeError("--warm_start_only leaves nothing to do when warm_start_steps is 0.")


def check_batch(tasks: Dataset, args: Any) -> None:
    """TRL drops an incomplete batch, and so would end without an error and without a step."""
    if len(tasks) < (needed := args.generation_batch_size // args.num_generations):
        raise tfe.TfeError(
            f"A step takes {needed} tasks, but the dataset has {len(tasks)}; "
            "add tasks, raise num_generations or make the batch smaller."
        )


def source_options(args: Any, model: ModelConfig) -> dict[str, Any]:
    """How to fetch the policy's configuration and tokenizer."""
    given = {"revision": model.model_revision, "trust_remote_code": args.trust_remote_code}
    return {name: (args.model_init_kwargs or {}).get(name, value) for name, value in given.items()}


def make_room(answered: list[Dataset], policy: str, args: Any, model: ModelConfig, tokenizer: Any) -> None:
    """For the warm start's examples, and for the baseline of every task."""
    options = source_options(args, model)
    config = AutoConfig.from_pretrained(policy, **options).get_text_config()
    tokenizer = tokenizer or AutoTokenizer.from_pretrained(policy, **options)
    if tokenizer.chat_template is None:  # a multimodal model may keep it with its processor
        tokenizer.chat_template = ProcessorMixin.get_processor_dict(policy, **options)[0].get("chat_template")
    examples = (row | worked_example(row) if row.get("baseline") else row for row in chain(*answered))
    context = getattr(config, "max_position_embeddings", None)
    fit_limits((example for example in examples if "completion" in example), tokenizer, context, args)


def kernel_reward(recipe: Recipe) -> tfe.KernelReward:
    timed = recipe.perf != "none" and not recipe.warm_start_only
    perf, score = (recipe.perf, "speedup") if timed else (None, None)
    return tfe.KernelReward(recipe.level, recipe.unsafe_reward, perf, score, deadline_s=recipe.deadline_s)


def main(
    recipe: Recipe,
    args: Any,
    model: ModelConfig,
    make_trainer: Callable[..., Any] = GRPOTrainer,
    make_examples: Callable[[Recipe], Dataset] = worked_examples,
    tokenizer: Any = None,
) -> None:
    """The last three arguments are what the other recipes change."""
    # Every mistake, such as a missing GPU, is reported before the warm start and not after it.
    check(recipe, model)
    reward, tasks, checkpoint = kernel_reward(recipe), load_tasks(recipe), find_checkpoint(args)
    if not recipe.warm_start_only:
        check_batch(tasks, args)
    held_out = None if args.eval_strategy == "no" else load_tasks(recipe, "test")
    loading = {"dtype": model.dtype, "revision": model.model_revision, "attn_implementation": model.attn_implementation}
    args.model_init_kwargs = loading | (args.model_init_kwargs or {})

    policy = str(model.model_name_or_path)
    examples = make_examples(recipe) if recipe.warm_start_steps else None
    if recipe.warm_start_only and not examples:
        raise tfe.TfeError("--warm_start_only leaves nothing to do, since every task asks for a program.")
    if examples and checkpoint:
        policy = str(checkpoint.parent / WARM_START)
        if not Path(policy).is_dir():
            raise tfe.TfeError(f"There is no {policy}; name the policy that was trained, with --warm_start_steps 0.")
    make_room([rows for rows in (tasks, held_out, examples) if rows], policy, args, model, tokenizer)
    if examples and not checkpoint:
        policy = warm_start(examples, recipe, args, model, tokenizer)
        # Accelerate and DeepSpeed keep the latest configuration in globals, and making one anew resets them.
        args = replace(args, generation_batch_size=None)
    if recipe.warm_start_only:
        return

    trainer = make_trainer(
        policy,
        reward_funcs=reward,
        args=args,
        train_dataset=tasks,
        eval_dataset=held_out,
        processing_class=tokenizer,
        quantization_config=get_quantization_config(model),
        peft_config=get_peft_config(model),
    )
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    trainer.save_model()
    trainer.save_state()


def settings_file(name: str) -> str:
    for file in (Path(name), Path(__file__).parent / f"{name}.yaml"):
        if file.exists() and not file.is_dir():
            return str(file)
    raise tfe.TfeError(f"There is no file {name}; give --config a YAML file, or one of train, rloo and multi_turn.")


def run(recipe_main: Callable[..., None], config: Any) -> None:
    try:
        words = [settings_file(word) if option == "--config" else word for option, word in pairwise(sys.argv)]
        recipe_main(*TrlParser([Recipe, config, ModelConfig]).parse_args_and_config(words))  # type: ignore[list-item]
    except tfe.TfeError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    run(main, GRPOConfig)
