"""One warm start, and one GRPO run from it with every rollout recorded."""

from datasets import Dataset
from transformers import PrinterCallback
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from benchmarks.learning.kernels import KERNELS, shown
from recipes.small_policy import save_small_policy
from tests.contracts import SPECS
from tfe_trl.datasets_builder.baseline import baseline
from tfe_trl.pool import verify_all
from tfe_trl.reward.completion import kernel_source
from tfe_trl.spec.encoding import dumps
from tfe_trl.spec.prompt import prompt

QUIET = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True}
PLAIN = {"bf16": False, "gradient_checkpointing": False, "dataloader_pin_memory": False}


def chat(role, content):
    return [{"role": role, "content": content}]


def rows():
    return [
        {"task": task, "prompt": chat("user", prompt(spec)), "spec": dumps(spec), "baseline": baseline(spec)}
        for task, spec in SPECS.items()
        if task in KERNELS
    ]


def warm_start(folder, seed, options):
    examples = [
        {"prompt": row["prompt"], "completion": chat("assistant", f"```python\n{source}```")}
        for row in rows()
        for source in shown(seed)[row["task"]]
    ]
    texts = [message["content"] for example in examples for turn in example.values() for message in turn]
    save_small_policy(folder, texts, seed, whole_words=True)
    settings = SFTConfig(
        str(folder),
        max_steps=options.warm_start_steps,
        per_device_train_batch_size=options.group,
        learning_rate=3e-3,
        warmup_steps=10,
        adam_beta2=0.95,
        max_length=None,
        logging_steps=100,
        seed=seed,
        use_cpu=options.cpu,
        **QUIET | PLAIN,
    )
    trainer = SFTTrainer(str(folder), args=settings, train_dataset=Dataset.from_list(examples))
    trainer.train()
    trainer.save_model()


def grpo(policy, reward, seed, options):
    """For each step, the (task, source, reward) of each rollout."""
    steps = []

    def recorded(completions, task, **columns):
        rewards = reward(completions=completions, task=task, **columns)
        steps.append(list(zip(task, map(kernel_source, completions), rewards, strict=True)))
        paid = [value for value in rewards if value > 0]
        print(f"step {len(steps)}: {len(paid)} paid, on average {sum(paid) / max(1, len(paid)):.3f}", flush=True)
        return rewards

    settings = GRPOConfig(
        str(policy.with_name("grpo")),
        max_steps=options.steps,
        num_generations=options.group,
        per_device_train_batch_size=options.group * len(KERNELS),
        learning_rate=options.learning_rate,
        lr_scheduler_type="constant",
        max_completion_length=200,
        scale_rewards="none",
        generation_kwargs={"use_cache": True},
        logging_steps=options.steps,
        seed=seed,
        use_cpu=options.cpu,
        **QUIET | PLAIN,
    )
    trainer = GRPOTrainer(str(policy), recorded, settings, train_dataset=Dataset.from_list(rows()))
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return steps


def record(steps, seed, refused=()):
    """Each distinct kernel with its verdict, and each step as pairs of a kernel's number and its pay."""
    distinct = list(dict.fromkeys((task, source) for step in steps for task, source, _ in step))
    reports = verify_all([(source, SPECS[task]) for task, source in distinct])
    seen = shown(seed)
    kernels = [
        {
            "task": task,
            "source": source,
            "verdict": report.verdict,
            "kind": report.kind,
            "replayed": report.counterexample is not None,
            "message": report.message,
            "origin": "shown" if source in seen[task] else "held out" if source in KERNELS[task] else "other",
            "refused": (task, source) in refused,
        }
        for (task, source), report in zip(distinct, reports, strict=True)
    ]
    numbers = {kernel: number for number, kernel in enumerate(distinct)}
    return {"kernels": kernels, "steps": [[(numbers[task, source], pay) for task, source, pay in s] for s in steps]}
