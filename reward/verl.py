"""The reward for verl: set `reward.custom_reward_function.path=pkg://tfe_trl.reward.verl`."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import cache
from typing import Any

from tfe_trl.errors import TfeError
from tfe_trl.reward.kernel_reward import KernelReward
from tfe_trl.workers.cores import default_workers

_reward = cache(KernelReward)  # one for each setting, since it holds the timer and the latencies
_making = threading.Lock()
_turns = threading.Semaphore(default_workers())  # verl calls from many threads, and each would start a worker


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: str,
    extra_info: Mapping[str, Any] | None = None,
    *,
    starts_thinking: bool = False,
    reward_router_address: Any = None,
    reward_model_tokenizer: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    """What `KernelReward` pays one completion, as `score`, with `acc` (1 for a PASS), `verdict` and `kind`.

    Args:
        ground_truth: The task's spec string or key.
        extra_info: Holds the task's `baseline`, for score="speedup", and the `form` of its answer.
        starts_thinking: Whether the chat template opens the thinking. verl does not pass the prompt.
        reward_router_address, reward_model_tokenizer: Unused. verl passes them if it has a reward model.
        settings: The arguments of `KernelReward`, from verl's `reward_kwargs`.

    Example, after `tfe-trl pull openai-community/gpt2`:

        compute_score("tfe", "No idea.", "openai-community/gpt2:mlp.act")["kind"]  # "INVALID"
    """
    if not isinstance(ground_truth, str):
        raise TfeError("A row's `reward_model.ground_truth` must be its task's spec string or key.")
    with _making:
        reward = _reward(**settings)
    logged: dict[str, list[Any]] = {}
    with _turns:
        (paid,) = reward(
            prompts=["<think>" if starts_thinking else ""],
            completions=[solution_str],
            spec=[ground_truth],
            baseline=[(extra_info or {}).get("baseline")],
            form=[(extra_info or {}).get("form")],
            log_extra=logged.__setitem__,
        )
    (verdict,), (kind,) = logged["verdict"], logged["kind"]
    return {"score": paid, "acc": float(verdict == "PASS"), "verdict": verdict, "kind": kind}
