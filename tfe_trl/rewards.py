"""Ready rewards for `trl grpo` and `trl rloo`, which take a dotted path and no arguments.

    trl grpo --reward_funcs tfe_trl.rewards.speedup --dataset_name tasks --model_name_or_path MODEL

`verified` is `KernelReward()`, and `speedup` is `KernelReward(perf="gpu", score="speedup")`.
"""

from __future__ import annotations

from tfe_trl.reward.kernel_reward import KernelReward

__all__ = ["speedup", "verified"]

verified: KernelReward
speedup: KernelReward


def __getattr__(name: str) -> KernelReward:
    """Each is made on first use, since `speedup` cannot be made without a GPU."""
    if name not in __all__:
        raise AttributeError(f"There is no reward {__name__}.{name}; use {' or '.join(__all__)}.")
    globals()[name] = reward = KernelReward(perf="gpu", score="speedup") if name == "speedup" else KernelReward()
    return reward
