"""What the TRL trainer that calls a reward knows and does not pass: its template, its end tokens and its mode."""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Iterator
from itertools import dropwhile
from traceback import walk_stack
from types import SimpleNamespace
from typing import Any

from tfe_trl.answer.completion import thinking
from tfe_trl.answer.completion.reading import Completion, assistant_texts


def find_trainer(log_metric: Any = None) -> Any:
    """The trainer at work, or None. In `AsyncGRPOTrainer`'s child it is the rollout loop, which passes no method."""
    owner = getattr(log_metric, "__self__", None)
    return owner if _is_trainer(owner) else next(filter(_is_trainer, trl_variables("self")), None)


def trl_variables(name: str) -> Iterator[Any]:
    """A variable's value in each call of TRL that is under way: innermost first, and this thread before the others."""
    if "trl" not in sys.modules:
        return
    others = sys._current_frames()
    for top in [others.pop(threading.get_ident()), *others.values()]:
        for frame, _ in walk_stack(top):
            names = (*frame.f_code.co_varnames, *frame.f_code.co_cellvars)
            if name in names and str(frame.f_globals.get("__name__")).startswith("trl."):
                yield frame.f_locals.get(name)


def is_evaluating(trainer: Any) -> bool:
    return not getattr(getattr(trainer, "model", None), "training", True)


def training_state(given: Any, trainer: Any) -> Any:
    """`AsyncGRPOTrainer` passes none, but its loop counts the updates of the policy."""
    if given is None and trainer is not None and hasattr(type(trainer), "model_version"):
        return SimpleNamespace(global_step=trainer.model_version, max_steps=math.inf)
    return given


def generated(content: Any, prompt: Any, ids: list[int] | None, trainer: Any) -> Completion:
    """A completion, with what its prompt and its tokens add to its text."""
    processor = getattr(trainer, "processing_class", None) or getattr(trainer, "tokenizer", None)
    if processor is None or not ids:
        return Completion(content, isinstance(prompt, str) and thinking.opens_thinking(prompt))
    tokenizer = getattr(trainer, "_tokenizer", processor)
    ends = (*trainer.eos_token_ids, tokenizer.pad_token_id)
    length = len(list(dropwhile(ends.__contains__, reversed(ids))))  # some trainers pad them
    is_cut = length == len(ids)
    is_opened = thinking.opens_thinking(_rendered(prompt, processor, trainer))
    raw = tokenizer.decode(ids[:length], skip_special_tokens=False)
    if assistant_texts(content) != [tokenizer.decode(ids, skip_special_tokens=True)]:
        # It was parsed. Many parsers take thinking that never ends for the answer.
        return Completion(content, is_opened and is_cut and thinking.said(raw, True)[1], is_cut)
    # Decoding drops the marks that are special tokens. A model that ends its turn with no mark has not been thinking.
    is_marked = thinking.has_marks(raw)
    return Completion(raw if is_marked else content, is_opened and (is_cut or is_marked), is_cut)


def _is_trainer(candidate: Any) -> bool:
    return hasattr(candidate, "reward_funcs") and hasattr(candidate, "eos_token_ids")


def _rendered(prompt: Any, processor: Any, trainer: Any) -> str:
    """The prompt as the trainer gave it to the model."""
    if prompt is None or isinstance(prompt, str):
        return prompt or ""
    if getattr(trainer, "_is_vlm", False):
        from trl.data_utils import prepare_multimodal_messages

        prompt = prepare_multimodal_messages(prompt)
    settings = {"chat_template": getattr(trainer, "chat_template", None)} | getattr(trainer, "chat_template_kwargs", {})
    return str(processor.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False, **settings))
