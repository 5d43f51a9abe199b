"""Running a problem file in KernelBench's convention. It is the user's own."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch

from tfe_trl.datasets_builder.added.sampling import DEVIATIONS, Sampler
from tfe_trl.datasets_builder.added.task import Code
from tfe_trl.datasets_builder.added.user_code import OnCpu, as_refusal
from tfe_trl.datasets_builder.no_task import Untraceable

_MODULE_NAME = "tfe_problem_file"


@contextmanager
def code_in(path: Path) -> Iterator[Code]:
    """Within this, the file may import its neighbours, and what it prints goes to stderr. Raises Untraceable."""
    module, sampler, folder = ModuleType(_MODULE_NAME), Sampler(), str(path.parent.absolute())
    module.__file__, sys.modules[_MODULE_NAME] = str(path), module
    sys.path.append(folder)
    imported, dtype = set(sys.modules), torch.get_default_dtype()

    def called(name: str, otherwise: Any = None) -> Any:
        with as_refusal(f"{name}()"):
            return getattr(module, name, lambda: otherwise)()

    try:
        with redirect_stdout(sys.stderr), _stand_ins():
            with torch.random.fork_rng([]), OnCpu(), sampler:
                torch.default_generator.manual_seed(0)
                with as_refusal("reading it"):
                    source = decode_source(path.read_bytes())
                    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
                for name in (name for name in ("Model", "get_inputs") if not callable(getattr(module, name, None))):
                    raise Untraceable(f"it defines no {name}")
                constructor, examples = called("get_init_inputs", []), called("get_inputs")
                if not isinstance(constructor, tuple | list) or not isinstance(examples, tuple | list):
                    raise Untraceable("get_inputs() and get_init_inputs() must return lists")
                with as_refusal("Model()"):
                    model = module.Model(*constructor)
            shapes, ranges = called("get_dynamic_shapes"), called("get_ranges")
            timed = called("get_timing_shapes")
            yield Code(model, examples, shapes, ranges, source, tuple(constructor), sampler.ends, timed)
    finally:
        torch.set_default_dtype(dtype)
        sys.path.remove(folder)
        for name in sys.modules.keys() - imported:  # another folder may have a neighbour of the same name
            if Path(getattr(sys.modules[name], "__file__", None) or "").parent == Path(folder):
                del sys.modules[name]
        del sys.modules[_MODULE_NAME]


@contextmanager
def _stand_ins() -> Iterator[None]:
    """For what would outlast the file, or needs a large tensor's data."""

    def truncated(
        tensor: Any, mean: float = 0, std: float = 1, a: float = -2, b: float = 2, generator: Any = None
    ) -> Any:
        tensor.detach().uniform_(*(min(max(a, mean + side * DEVIATIONS * std), b) for side in (-1, 1)))
        return tensor

    with patch("torch.set_default_device", lambda device: None), patch("torch.nn.init.trunc_normal_", truncated):
        yield
