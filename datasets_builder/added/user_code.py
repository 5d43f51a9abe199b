"""Running a user's code on the CPU, whichever device it names, and telling which of its lines is running."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tfe_trl.datasets_builder.no_task import Untraceable, summary

_LIBRARIES = {"torch", "tfe_trl", "sympy", "numpy", *sys.stdlib_module_names}


class OnCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        if func in (torch.Tensor.to, torch._C._nn._parse_to):
            args = tuple("cpu" if isinstance(x, str | torch.device) else x for x in args)
        return func(*args, **{name: "cpu" if name == "device" else x for name, x in (kwargs or {}).items()})


def current_line() -> str:
    return _place(traceback.walk_stack(None))


def _place(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Such as "line 7 of model.py": the first of these frames that is the user's."""
    for frame, line in frames:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            return f"line {line} of {Path(frame.f_code.co_filename).name}"
    return ""


@contextmanager
def as_refusal(doing: str) -> Iterator[None]:
    """Whatever the user's code raises becomes a reason, with its line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        refusal = error if isinstance(error, Untraceable) else Untraceable(f"{doing} fails ({summary(error)})")
        raise refusal.at(_place(reversed(list(traceback.walk_tb(error.__traceback__))))) from None
