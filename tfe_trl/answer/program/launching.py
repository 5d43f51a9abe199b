"""`kernel[grid](...)` in a program: the launch for each config, as Triton's JIT would make it."""

from __future__ import annotations

import ast
import builtins
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from tfe_trl.answer.binding.annotations import Arguments, Binding, Given
from tfe_trl.answer.binding.arithmetic import Quotient
from tfe_trl.answer.binding.expressions import TRITON_DEFAULTS, unwrapped
from tfe_trl.answer.binding.host_launch import Host, HostLaunch, spelled
from tfe_trl.answer.binding.modules import Function, Module, Table
from tfe_trl.answer.binding.names import Names, Undefined
from tfe_trl.answer.binding.places import Mistake, Place, Unreadable
from tfe_trl.answer.binding.shapes import Box
from tfe_trl.answer.binding.signature import Signature, read_signature
from tfe_trl.answer.binding.tensors import Tensor
from tfe_trl.answer.known_values import Constexpr, Library, Lookup, holds_a_list, is_literal
from tfe_trl.answer.program.steps import KernelLaunch, invalid, tensors_among
from tfe_trl.answer.program.values import Meta, Native
from tfe_trl.answer.program.views import is_expanded
from tfe_trl.spec import limits
from tfe_trl.spec.problem import Problem
from tfe_trl.terms.term import Term

# Triton takes these too, but the launch that is verified and timed has them at their defaults.
_OTHER_OPTIONS = frozenset(
    """maxnreg debug enable_fp_fusion enable_reflect_ftz launch_cooperative_grid launch_pdl sanitize_overflow
    extern_libs ptx_version ptx_options ir_override default_dot_input_precision max_num_imprecise_acc_default
    warp_size sched4reg clc min_shared_mem""".split()
)
# The JIT passes or takes these itself, whatever a parameter of that name is given.
_TRITONS_OWN = _OTHER_OPTIONS.union(
    """num_ctas grid warmup instrumentation_mode fpsan_homomorphic_casts backend_name arch device device_type stream
    supported_fp8_dtypes deprecated_fp8_dot_operand_dtypes allowed_dot_input_precisions options backend pre_hook
    self config meta params specialize_impl""".split()
)
_OF_A_CONFIG = ("kwargs", "num_warps", "num_stages", "num_ctas", "maxnreg", "pre_hook", "ir_override")


@dataclass(frozen=True, eq=False)
class OnGrid:
    kernel: Function
    grid: Any


class ProgramNames(Names):
    """Nothing is imported unless the program imports it, and no file is read."""

    follows_fills = True
    by_import_path: Mapping[str, Any] = MappingProxyType({})
    harmless_options: Mapping[str, Callable[[Any], bool]] = MappingProxyType({})

    def __init__(self, answers: Mapping[Hashable, bool] | None = None) -> None:
        super().__init__(answers)
        self._at_definition: dict[tuple[ast.expr, Function], Any] = {}
        self._lines: set[int] = set()
        self.in_functions: dict[ast.FunctionDef, Function] = {}  # the kernels that `forward` defines

    def define(self, kernel: Function) -> None:
        """Work out now, and only now, all that Python does at its `def`."""
        if kernel.node.lineno in self._lines:  # Triton's cache goes by text and line
            raise Unreadable(f"the `def` of `{kernel.node.name}` runs twice")
        self._lines.add(kernel.node.lineno)
        self.signatures[kernel] = signature = read_signature(kernel, self)
        for parameter in signature.parameters.values():
            default = parameter.default and self.at_definition(parameter.default, kernel)
            is_small = isinstance(default, int) and abs(default) < 2**63
            if not (parameter.is_constexpr or is_small or isinstance(default, float | None)):  # even if it is not used
                raise Unreadable(f"`{parameter.name}` is not a `tl.constexpr`, so its default must be a number or None")

    def at_definition(self, node: ast.expr, function: Function) -> Any:
        if (node, function) not in self._at_definition:
            self._at_definition[node, function] = super().at_definition(node, function)
        return self._at_definition[node, function]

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
            value = inherited(name)
            is_pythons = isinstance(value, Library) and value.path.partition(".")[0] != "triton"
            is_renamed = is_pythons and name in module.table and value != Library("math")
            if is_renamed or isinstance(value, int | float | str | tuple):
                raise Unreadable(f"Triton lets a kernel read `{name}` only if it is made with `tl.constexpr(...)`")
            if isinstance(value, Constexpr) and not _equals_its_copy(value.value):
                raise Unreadable(f"Triton holds `{name}` against a copy, so it cannot hold a NaN or a function")
            return value

        return meaning


def _equals_its_copy(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_equals_its_copy, value))
    return is_literal(value) and not (isinstance(value, float) and math.isnan(value))


def check_config(arguments: Sequence[Any], named: Mapping[str, Any]) -> None:
    """That Python takes these for a `triton.Config`, and that they mean what they seem to."""
    given = dict(zip(_OF_A_CONFIG, arguments, strict=False))
    if given.keys() & named.keys() or not named.keys() <= set(_OF_A_CONFIG):
        raise invalid("The host code would fail: `triton.Config` does not take these arguments.")
    given |= named
    constants = given.pop("kwargs", None)
    if not isinstance(constants, dict) or not constants.keys().isdisjoint(_OF_A_CONFIG):
        raise Unreadable("a `triton.Config` needs a dict of constants, with no option among them")
    if not all(type(given.get(name, 1)) is int for name in ("num_warps", "num_stages", "num_ctas")):
        raise Unreadable("the options of a `triton.Config` must be integers")


def launched(
    call: OnGrid, arguments: Sequence[Any], named: Mapping[str, Any], task: Problem, names: Names, place: Place
) -> KernelLaunch:
    signature = read_signature(call.kernel, names)
    if len(signature.configs) > limits.MAX_PROGRAM_CONFIGS:
        raise Unreadable(f"`triton.autotune` has more than {limits.MAX_PROGRAM_CONFIGS} configs")
    for name in sorted(_TRITONS_OWN.intersection(signature.parameters)):
        raise Unreadable(f"Triton has a use of its own for the name of the parameter `{name}`")
    for name in (
        sorted(TRITON_DEFAULTS.keys() & signature.parameters.keys() - named.keys()) if not signature.configs else ()
    ):
        raise Unreadable(f"the parameter `{name}` is a launch option too, so it must be passed by name")
    for name in signature.heuristics.keys() & list(signature.parameters)[: len(arguments)]:
        raise Mistake(place, f"`{name}` is set by a heuristic, and given too")
    for name in sorted(signature.heuristics.keys() & {*named, *signature.restored, *signature.zeroed}):
        raise Unreadable(f"`{name}` is set by a heuristic, and passed or restored too")  # the tuner would see another
    positional = tuple(Given(value, place) for value in arguments)
    given = Arguments(place, positional, {name: Given(value, place) for name, value in named.items()})
    function = call.kernel
    choices: dict[str, HostLaunch] = {}
    binding = Binding(function.module, function.node.name, function, task.key, place, Given(call.grid, place), given)
    for config in signature.configs or [None]:
        settings = {
            n: x for n, x in (config.settings if config else {}).items() if x is not None or n not in _OF_A_CONFIG
        }
        for name in sorted(settings.keys() - {*signature.parameters, *_OF_A_CONFIG}):
            raise Mistake(place, f"`{function.node.name}` has no parameter `{name}`, which a config sets")
        options = _OTHER_OPTIONS.intersection([*settings, *named, *signature.heuristics])
        for name in sorted(options - {*signature.parameters, *names.harmless_options}):
            raise Unreadable(f"the launch option `{name}` is not modelled")
        label = ", ".join(f"{name}={spelled(value)}" for name, value in settings.items())
        while label in choices:  # two may be spelled alike
            label += f" (config {len(choices) + 1})"
        choices[label] = _OwnHost(binding, signature, task, names, list(settings)).launch(config)
        if any(holds_a_list(argument.value) for argument in choices[label].arguments.values()):
            raise Unreadable("a kernel is passed a list")
        for name in signature.heuristics.keys() & signature.parameters.keys():
            if any(tensors_among(choices[label].arguments[name].value)):
                raise Unreadable(f"a heuristic sets `{name}` to a tensor")
        for name in (*signature.restored, *signature.zeroed) if len(signature.configs) > 1 else ():
            is_passed = name in named or name in list(signature.parameters)[: len(arguments)]
            if not is_passed or not isinstance(tensor := choices[label].arguments[name].value, Tensor):
                raise Unreadable(f"the autotuner is to restore `{name}`, which is passed no tensor")
            if is_expanded(tensor):
                raise Unreadable(f"the autotuner is to restore `{name}`, which is an expanded view")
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
        return Meta(self._in_the_key({name: self._values[name] for name in passed if name in self._values}))

    def _evaluate(self, given: Given, is_grid: bool = False) -> Any:
        value = super()._evaluate(given, is_grid)
        if is_grid and isinstance(given.value, Native):  # such as a method
            value = self._names.evaluator.call(value, [self._shown_to(None)], {})
        if is_grid and not isinstance(value, tuple):
            if isinstance(value, int | float | Term | Quotient | None):
                raise Mistake(given.where, f"the grid must be a tuple, not {spelled(value)}")
            raise Unreadable("a grid is modelled only as a tuple or a list, or a function that returns one")
        return value

    def _option(self, name: str) -> int:
        value = unwrapped(self._values.get(name, 1))
        if name == "num_stages" and value not in range(1, 17):
            raise Unreadable("`num_stages` is modelled only in 1..16")
        return super()._option(name)
