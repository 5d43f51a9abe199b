"""TRL's own trainers and chat templates, round a policy that says what it is told."""

import asyncio
import multiprocessing
from pathlib import Path
from types import SimpleNamespace

import torch
import trl
from datasets import Dataset
from runtime.samples import RIGHT, SPEC_TEXT
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl.trainer.async_grpo_trainer import AsyncRolloutLoop, TurnRecord

END = "<end>"
CHAT = [{"role": "user", "content": "go"}]
QUIET = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no", "disable_tqdm": True}
SPECIAL = "<|channel|> <|message|> <|start|> <|end|> <|channel> <channel|> [THINK] [/THINK]".split()


def tokenizer_with(template):
    letters = Tokenizer(models.BPE({byte: n for n, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    letters.pre_tokenizer, letters.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    letters.add_special_tokens(SPECIAL)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=letters, bos_token="<s>", eos_token=END, pad_token=END)
    tokenizer.chat_template = (Path(trl.__file__).parent / f"chat_templates/{template}.jinja").read_text()
    return tokenizer


def model_that_says(texts, tokenizer):
    """A text that lacks END was cut off."""
    said = [tokenizer.encode(text) for text in texts]
    longest, (newline,), end = max(map(len, said)), tokenizer.encode("\n"), tokenizer.eos_token_id
    said = [
        ids + [end] * (longest - len(ids)) if ids[-1] == end else [newline] * (longest - len(ids)) + ids for ids in said
    ]
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), eos_token_id=end, **sizes))
    model.generate = lambda input_ids, **_: torch.cat([input_ids, torch.tensor(said)], dim=1)
    return model


class PaddingTrainer:
    """Calls a reward as TRL 1.20's `OnlineDPOTrainer` does: it has no template settings, and pads its ids."""

    def __init__(self, reward, template):
        self.reward_funcs, self.processing_class = [reward], tokenizer_with(template)
        self.processing_class.pad_token = "<s>"
        self.eos_token_ids, self.logged = [self.processing_class.eos_token_id], {}

    def pay(self, texts):
        ids = self.processing_class(texts, padding=True, padding_side="right", add_special_tokens=False).input_ids
        said = self.processing_class.batch_decode(ids, skip_special_tokens=True)
        completions, rows = [[{"role": "assistant", "content": text}] for text in said], len(texts)
        (reward,), columns = self.reward_funcs, {"prompts": [CHAT] * rows, "spec": [SPEC_TEXT] * rows}
        return reward(completions=completions, completion_ids=ids, log_metric=self.log, **columns)

    def log(self, name, value):
        self.logged[name] = value


def trainer_that_says(texts, rewards, template="qwen2_5", method="GRPO", prompt=CHAT, specs=(SPEC_TEXT,), **options):
    """Each step is one row, with one rollout for each text."""
    tokenizer = tokenizer_with(template)
    model = model_that_says(texts, tokenizer)
    counts = dict.fromkeys(["num_generations", "per_device_train_batch_size", "per_device_eval_batch_size"], len(texts))
    settings = getattr(trl, f"{method}Config")("out", max_steps=len(specs), beta=0.0, **counts, **QUIET, **options)
    rows = Dataset.from_list([{"prompt": prompt, "spec": spec, "baseline": RIGHT} for spec in specs])
    return getattr(trl, f"{method}Trainer")(model, rewards, settings, rows, rows, processing_class=tokenizer)


class ScriptedLoop(AsyncRolloutLoop):
    """`AsyncGRPOTrainer`'s loop, with no server: it generates and scores one group."""

    async def generate_one_turn(self, prompt_ids):
        return TurnRecord(prompt_ids, self.tokenizer.encode(self.texts.pop(0)))

    async def _run_loops(self, stop_event):
        rollouts = [await self.generate_one(CHAT, []) for _ in list(self.texts)]
        group = SimpleNamespace(
            prompts=[CHAT] * len(rollouts),
            completions=[rollout.completion for rollout in rollouts],
            completions_ids=[rollout.completion_ids for rollout in rollouts],
            reward_kwargs={"spec": [SPEC_TEXT] * len(rollouts)},
            rollout_rewards=[None] * len(rollouts),
        )
        self.paid = dict(zip(self.reward_func_names, (await self._calculate_rewards(group)).tolist(), strict=True))


def paid_by_async_loop(texts, rewards, template):
    from accelerate import PartialState

    PartialState(cpu=True)
    tokenizer = tokenizer_with(template)
    config = trl.AsyncGRPOConfig("out", use_cpu=True, bf16=False, report_to="none")
    loop = ScriptedLoop(config, "policy", [], rewards, tokenizer, [tokenizer.eos_token_id], *[None] * 7)
    loop._model_version_value = multiprocessing.Value("i", 6)
    loop.texts = list(texts)
    loop._run()
    asyncio.set_event_loop(None)
    return loop.paid


def _answer(pipe, *arguments):
    pipe.send(paid_by_async_loop(*arguments))


def paid_in_a_child(*arguments):
    """The child is started as that trainer starts it: spawned, and a daemon."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_answer, args=(theirs, *arguments), daemon=True)
    child.start()
    theirs.close()
    paid = ours.recv()
    child.join()
    return paid
