"""`kernel[grid](...)` in a program: the launch for each config, as Triton's JIT would make it."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfe_trl.answer.binding.annotations import Arguments, Binding, Given
from tfe_trl.answer.binding.host_launch import Host, spelled
from tfe_trl.answer.binding.modules import Function, Module, Table
from tfe_trl.answer.binding.names import Names, Undefined
from tfe_trl.answer.binding.places import Mistake, Place, Unreadable
from tfe_trl.answer.binding.shapes import Box
from tfe_trl.answer.binding.signature import Signature, read_signature
from tfe_trl.answer.known_values import List, Lookup, plain
from tfe_trl.answer.program.steps import KernelLaunch
from tfe_trl.answer.program.values import Meta
from tfe_trl.spec import limits
from tfe_trl.spec.problem import Problem

# Triton takes these too, but the launch that is verified and timed has them at their defaults.
_OTHER_OPTIONS = frozenset(
    """maxnreg debug enable_fp_fusion enable_reflect_ftz launch_cooperative_grid launch_pdl sanitize_overflow
    extern_libs ptx_version ptx_options ir_override default_dot_input_precision max_num_imprecise_acc_default
    warp_size""".split()
)


@dataclass(frozen=True, eq=False)
class OnGrid:
    kernel: Function
    grid: Any


class ProgramNames(Names):
    """Nothing is imported unless the program imports it, and no file is read."""

    follows_fills = True

    def lookup(self, module: Module, table: Table) -> Lookup:
        inherited = super().lookup(module, table)

        def meaning(name: str) -> Any:
            if table.get(name) is not module.table.get(name):
                raise Unreadable(f"`{name}` is bound after a kernel's decorators or parameters use it")
            if name not in table and not hasattr(builtins, name):
                raise Undefined(name)
            return inherited(name)

        return meaning

    def in_kernel(self, module: Module) -> Lookup:
        inherited = super().in_kernel(module)

        def meaning(name: str) -> Any:
            if isinstance(value := inherited(name), int | float | str | tuple):
                raise Unreadable(f"Triton lets a kernel read `{name}` only if it is made with `tl.constexpr(...)`")
            return value

        return meaning


def launched(
    call: OnGrid, arguments: Sequence[Any], named: Mapping[str, Any], task: Problem, names: Names, place: Place
) -> KernelLaunch:
    signature = read_signature(call.kernel, names)
    if len(signature.configs) > limits.MAX_PROGRAM_CONFIGS:
        raise Unreadable(f"`triton.autotune` has more than {limits.MAX_PROGRAM_CONFIGS} configs")
    if any(isinstance(value, List) for value in (*arguments, *named.values())):
        raise Unreadable("a kernel is passed a list")
    for name in signature.heuristics.keys() & list(signature.parameters)[: len(arguments)]:
        raise Mistake(place, f"`{name}` is set by a heuristic, and given too")
    positional = tuple(Given(value, place) for value in arguments)
    given = Arguments(place, positional, {name: Given(value, place) for name, value in named.items()})
    function, choices = call.kernel, {}
    binding = Binding(function.module, function.node.name, function, task.key, place, Given(call.grid, place), given)
    for config in signature.configs or [None]:
        settings = {name: x for name, x in (config.settings if config else {}).items() if x is not None}
        for name in _OTHER_OPTIONS.intersection([*settings, *named]) - signature.parameters.keys():
            raise Unreadable(f"the launch option `{name}` is not modelled")
        label = ", ".join(f"{name}={spelled(value)}" for name, value in settings.items())
        choices[label] = _OwnHost(binding, signature, task, names, list(settings)).launch(config)
    return KernelLaunch(signature, choices, place)


class _OwnHost(Host):
    """The task fills in nothing."""

    def __init__(self, binding: Binding, signature: Signature, task: Problem, names: Names, tuned: list[str]) -> None:
        super().__init__(binding, signature, task, Box.of(task), names)
        self._of_task, self._tiles, self._tuned = {}, [], tuned

    def _shown_to(self, heuristic: str | None) -> Meta:
        signature = self._signature
        if heuristic is None:
            return Meta({name: self._values[name] for name in signature.parameters})
        # A heuristic sees what has been passed so far, and no default.
        passed = [*list(signature.parameters)[: len(self._arguments.positional)], *self._arguments.named]
        passed += signature.heuristics
        if heuristic not in signature.before_tuning:
            passed += self._tuned
        return Meta({name: self._values[name] for name in passed if name in self._values})

    def _evaluate(self, given: Given, is_grid: bool = False) -> Any:
        value = super()._evaluate(given, is_grid)
        if is_grid and not isinstance(value, tuple):
            raise Mistake(given.where, f"the grid must be a tuple, not {spelled(value)}")
        return value

    def _option(self, name: str) -> int:
        if name == "num_stages" and plain(self._values.get(name, 1)) not in range(1, 17):
            raise Unreadable("`num_stages` is modelled only in 1..16")
        return super()._option(name)
