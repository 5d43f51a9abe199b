"""GRPO on added tasks in program form, from `tfe-trl add` to an export, paid by the speed-up over PyTorch.

    python -m benchmarks.program_training FOLDER

A two-layer Llama first learns the right and wrong programs of `tests/corpus/programs/` by heart, so this shows that the
path works and that the reward moves a policy, and nothing about a pretrained one. Without a GPU, nothing is timed.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

import torch
from datasets import Dataset, load_dataset
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

import tfe_trl as tfe
from tfe_trl.recipes.small_policy import save_small_policy

CORPUS = Path(__file__).resolve().parents[1] / "tests" / "corpus" / "programs"
TASKS = ("cumsum_last", "huber_mean", "linear_softmax")
LINE = r"[^\n]*\n|[^\n]+"


def command(*words: str) -> None:
    subprocess.run([sys.executable, "-c", "from tfe_trl.cli import main; main()", *words], check=True)


def examples(tasks: Dataset) -> Dataset:
    rows = [
        {
            "prompt": task["prompt"],
            "completion": [{"role": "assistant", "content": f"```python\n{file.read_text()}```"}],
        }
        for task in tasks
        for file in sorted((CORPUS / task["key"].rpartition(":")[2]).glob("*.py"))
        if file.stem != "problem"
    ]
    return Dataset.from_list(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--warm-steps", type=int, default=250)
    parser.add_argument("--steps", type=int, default=12)
    options = parser.parse_args()
    (options.folder / "problems").mkdir(parents=True)
    os.chdir(options.folder)
    os.environ["TFE_PROJECT"] = str(Path.cwd())
    for name in TASKS:
        Path("problems", f"{name}.py").write_text((CORPUS / name / "problem.py").read_text())
    command("add", "problems")
    command("dataset", "tasks")

    tasks, on_gpu = load_dataset("tasks", split="train"), torch.cuda.is_available()
    worked = examples(tasks)
    texts = [turn["content"] for row in worked for turn in (*row["prompt"], *row["completion"])]
    save_small_policy(Path("policy"), texts * 2, seed=0, longest_token=LINE)
    shared = {"use_cpu": not on_gpu, "bf16": False, "report_to": "none", "save_strategy": "no", "disable_tqdm": True}
    shared |= {"gradient_checkpointing": False, "per_device_train_batch_size": 24}
    warm = SFTConfig(
        "warm", max_steps=options.warm_steps, learning_rate=3e-3, max_length=None, logging_steps=50, **shared
    )
    teacher = SFTTrainer("policy", args=warm, train_dataset=worked)
    teacher.train()
    teacher.save_model()

    reward = tfe.KernelReward(perf="gpu", score="speedup") if on_gpu else tfe.KernelReward()
    shared |= {"num_generations": 8, "max_completion_length": 400, "temperature": 0.7, "logging_steps": 1}
    settings = GRPOConfig("grpo", max_steps=options.steps, learning_rate=1e-4, **shared)
    trainer = GRPOTrainer("warm", reward, args=settings, train_dataset=tasks)
    trainer.train()
    print("\nstep  verified  mean reward")
    for entry in (entry for entry in trainer.state.log_history if "reward" in entry):
        print(f"{entry['step']:4}  {entry['tfe/verdict/PASS']:8.2f}  {entry['reward']:11.3f}", flush=True)
    command("export", "winners", "--level", "quick")


if __name__ == "__main__":
    main()
