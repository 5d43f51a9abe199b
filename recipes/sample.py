"""Samples a checkpoint's answers to a dataset's tasks, into a file for `tfe-trl eval`.

python -m tfe_trl.recipes.sample runs/train tasks samples.jsonl --samples 8
"""

from __future__ import annotations

import argparse
import json
import sys
from itertools import takewhile
from pathlib import Path
from typing import Any

from peft import PeftConfig, PeftModel
from transformers import AutoTokenizer, set_seed
from trl.trainer.utils import create_model_from_path

import tfe_trl as tfe
from tfe_trl.datasets_builder.progress import progress
from tfe_trl.recipes.train import Recipe, load_tasks


def load_policy(checkpoint: str) -> Any:
    """As the trainer loads it, since an adapter's weights fit only the class that they were trained in."""
    if not Path(checkpoint, "adapter_config.json").is_file():
        return create_model_from_path(checkpoint, dtype="auto")
    base = str(PeftConfig.from_pretrained(checkpoint).base_model_name_or_path)
    return PeftModel.from_pretrained(create_model_from_path(base, dtype="auto"), checkpoint)


def completions(prompt: str, model: Any, tokenizer: Any, args: argparse.Namespace) -> list[str]:
    """From the policy's whole distribution, as in training, whatever the checkpoint's own settings cut from it."""
    own_ends = model.generation_config.eos_token_id
    ends = sorted({tokenizer.eos_token_id, *(own_ends if isinstance(own_ends, list) else [own_ends])} - {None})
    inputs = tokenizer(prompt, add_special_tokens=False, return_token_type_ids=False, return_tensors="pt")
    sequences = model.generate(
        **inputs.to(model.device),
        **{"do_sample": True, "top_k": 0, "top_p": 1.0, "repetition_penalty": 1.0, "temperature": args.temperature},
        num_return_sequences=args.samples,
        max_new_tokens=args.max_completion_length,
        eos_token_id=ends,
        pad_token_id=ends[0],
    )
    # Special tokens stay, since the marks of thinking may be among them.
    answers = sequences[:, inputs.input_ids.shape[1] :].tolist()
    return [tokenizer.decode(list(takewhile(lambda token: token not in ends, answer))) for answer in answers]


def main(args: argparse.Namespace) -> None:
    if args.file.exists():
        raise tfe.TfeError(f"{args.file} exists; give another name.")
    if not (args.samples > 0 and args.temperature > 0 and args.max_completion_length > 0):
        raise tfe.TfeError("--samples, --temperature and --max_completion_length must be above 0.")
    if not isinstance(args.chat_template_kwargs, dict):
        raise tfe.TfeError("--chat_template_kwargs must be a JSON object.")
    tasks = load_tasks(Recipe(args.dataset), args.split)
    options = {"add_generation_prompt": True, "tokenize": False, **args.chat_template_kwargs}
    try:
        model, tokenizer = load_policy(args.checkpoint), AutoTokenizer.from_pretrained(args.checkpoint)
        prompts = [str(tokenizer.apply_chat_template(chat, **options)) for chat in tasks["prompt"]]
    except (OSError, ValueError) as error:
        raise tfe.TfeError(f"Cannot load {args.checkpoint} as the folder or name of a chat model: {error}") from None
    set_seed(args.seed)
    args.file.parent.mkdir(parents=True, exist_ok=True)
    with args.file.open("x", encoding="utf-8") as file, progress("Sampling tasks", len(tasks)) as advance:
        for task, prompt in zip(tasks, prompts, strict=True):
            named = {name: task[name] for name in ("key", "spec", "form") if name in task}
            for text in completions(prompt, model, tokenizer, args):
                print(json.dumps({"key": task["key"], "completion": text, "prompt": prompt} | named), file=file)
            file.flush()
            advance(1)
    print(f"Wrote {len(tasks) * args.samples:,} completions to {args.file}, for `tfe-trl eval`.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="A model's name or folder, or the folder of a LoRA adapter.")
    parser.add_argument("dataset", help="A folder written by `tfe-trl dataset`.")
    parser.add_argument("file", type=Path, help="The JSONL file to write, which must be new.")
    parser.add_argument("--split", default="test")
    parser.add_argument("--samples", type=int, default=8, help="For each task.")
    parser.add_argument("--temperature", type=float, default=1.0)
    parser.add_argument("--max_completion_length", type=int, default=2048)
    parser.add_argument("--chat_template_kwargs", type=json.loads, default={}, help="A JSON object.")
    parser.add_argument("--seed", type=int, default=0)
    try:
        main(parser.parse_args())
    except (tfe.TfeError, OSError) as error:
        sys.exit(f"Error: {error}")
