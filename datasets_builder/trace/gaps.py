"""Carrying a hollow run past the modules that need data, such as a router or a loop over the tokens."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from tfe_trl.datasets_builder.errors import summary
from tfe_trl.datasets_builder.trace.graph import map_leaves
from tfe_trl.datasets_builder.trace.hollow import NoData, blank
from tfe_trl.datasets_builder.trace.recorder import Recorder

MOST_GAPS = 4  # in one layer; a loop over the tokens may call a module at each step


class Gaps:
    """Such a module returns hollow tensors in the form of what it returned in a real run."""

    def __init__(self, real_results: Mapping[str, Any], real_tokens: int, tokens: int, recorder: Recorder) -> None:
        self.real_results, self.real_tokens, self.tokens, self.recorder = real_results, real_tokens, tokens, recorder
        self.causes: list[str] = []  # in the layer that is running

    def bridged(self, forward: Callable[..., Any], path: str) -> Callable[..., Any]:
        def bridging(*args: Any, **kwargs: Any) -> Any:
            try:
                return forward(*args, **kwargs)
            except Exception as error:  # after a gap, a module may trip over what stands in
                if not (self.causes or isinstance(error, NoData)) or len(self.causes) >= MOST_GAPS:
                    raise
                self.causes.append(summary(error))
                self.recorder.limit()
                return self.stand_in(path)

        return bridging if path in self.real_results else forward

    def stand_in(self, path: str) -> Any:
        return map_leaves(self._stretched, self.real_results.get(path))

    def _stretched(self, result: Any) -> Any:
        if not isinstance(result, torch.Tensor):
            return result
        shape = [n if n % self.real_tokens else n // self.real_tokens * self.tokens for n in result.shape]
        return blank(shape, result.dtype)
