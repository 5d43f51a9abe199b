"""The decorators and launch options of a kernel that leave its meaning as it is, by their import paths."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.known_values import Foreign, Library

_LIBENTRY, _LIBTUNER = (Foreign(f"flag_gems.utils.libentry.{name}") for name in ("libentry", "libtuner"))
_FLA_TUNER = Foreign("fla.ops.utils.cache.fla_cache_autotune")
TUNER_ARGUMENTS = ("configs", "key", "reset_to_zero", "restore_value", "warmup", "rep", "use_cuda_graph")
# Each tuner is a subclass of Triton's, and with these arguments chooses among its configs.
_OTHERS = {
    _LIBENTRY: ("replay", ()),
    _LIBTUNER: ("autotune", (*TUNER_ARGUMENTS, "strategy")),
    _FLA_TUNER: ("autotune", (*TUNER_ARGUMENTS, "cache_results")),
}
BY_IMPORT_PATH: Mapping[str, Any] = {
    **{wrapper.path: wrapper for wrapper in _OTHERS},
    "flag_gems.utils.libentry": _LIBENTRY,
    "flag_gems.utils.libtuner": _LIBTUNER,
    "fla.utils.autotune_cache_kwargs": {},  # they say how configs are timed, and where the choice is kept
}


def _is(default: Any) -> Callable[[Any], bool]:
    return lambda value: value is default


# Whether the option, at this value, computes what the verified launch does.
HARMLESS_OPTIONS: Mapping[str, Callable[[Any], bool]] = {
    "maxnreg": lambda value: value is None or (type(value) is int and 0 < value < 2**31),  # fewer registers only spill
    "enable_fp_fusion": lambda value: isinstance(value, bool),  # the rounding bound holds either way
    "enable_reflect_ftz": _is(True),
    **dict.fromkeys(("debug", "launch_cooperative_grid", "launch_pdl"), _is(False)),
}


def role(decorator: Any) -> str | None:
    """One of "jit", "autotune", "heuristics" and "replay"."""
    if isinstance(decorator, Foreign):
        return _OTHERS[decorator][0] if decorator in _OTHERS else None
    name = decorator.path.rpartition(".")[2] if isinstance(decorator, Library) else None
    return name if name in ("jit", "autotune", "heuristics") else None


def check_arguments(decorator: Foreign, positional: int, named: Collection[str]) -> None:
    known = _OTHERS[decorator][1]
    if positional > len(known[:2]) or not set(named) <= set(known):
        raise Unreadable(f"`{decorator.path}` is not known with these arguments")
