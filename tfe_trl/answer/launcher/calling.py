"""How a task calls a library's launcher: which of its tensors go in, and which of the results are its outputs."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tfe_trl.answer.binding.annotations import call_arguments
from tfe_trl.answer.binding.expressions import within
from tfe_trl.answer.binding.host_launch import names_of, spelled
from tfe_trl.answer.binding.modules import Function, Module, definition
from tfe_trl.answer.binding.names import Undefined, in_each_reading
from tfe_trl.answer.binding.places import Mistake, Place, Refusal, Unreadable, advice
from tfe_trl.answer.binding.shapes import Box
from tfe_trl.answer.binding.tensors import Storage, Tensor, product
from tfe_trl.answer.known_values import Foreign
from tfe_trl.answer.launcher.names import PackageNames
from tfe_trl.answer.launcher.reader import LibraryReader
from tfe_trl.answer.launcher.unreached import check_unchanged, check_unset
from tfe_trl.answer.launcher.values import AutogradFunction
from tfe_trl.answer.program import views
from tfe_trl.answer.program.calling import Calls
from tfe_trl.answer.program.plan import Planned, plan_calls
from tfe_trl.answer.program.steps import Stage, Trace, refusing_at, tensors_among
from tfe_trl.answer.rebinding import names_in
from tfe_trl.errors import TfeError
from tfe_trl.spec.calls import module_of
from tfe_trl.spec.problem import EVERY_CALL, Problem, TensorRef
from tfe_trl.verdicts import Kind

_SYNONYMS = {"input": "x", "inp": "x", "weight": "w", "gamma": "w", "bias": "b", "beta": "b", "epsilon": "eps"}


@dataclass(frozen=True)
class Launcher:
    module: Module
    name: str  # of a function, or of a `torch.autograd.Function`
    args: str | None = None
    returns: str | None = None


@dataclass(frozen=True)
class LauncherPlan:
    path: Path
    task: Problem
    call: str  # as a user would write it
    readings: Sequence[list[Planned] | Refusal]
    fork: Place | None  # the first statement on which they differ


class _Misuse(TfeError):
    """Of the options. Unlike a `Mistake`, it is never taken for a fault of the host code."""


def plan_launcher(launcher: Launcher, task: Problem) -> LauncherPlan:
    """Raises `TfeError` for a mistake in the options."""
    call = _call(launcher, task)
    try:
        readings, fork = in_each_reading(partial(_read, launcher, call, task), PackageNames)
    except Refusal as refusal:
        readings, fork = [refusal], None
    return LauncherPlan(launcher.module.path, task, ast.unparse(call), readings, fork)


def _read(launcher: Launcher, call: ast.Call, task: Problem, names: PackageNames) -> list[Planned] | Refusal:
    names.open(launcher.module)
    try:
        planned = plan_calls(calls := _LauncherCalls(launcher, call, task, names), task)
        check_unchanged(names.reached, launcher.module)
        check_unset(calls.reader.variables, launcher.module)
    except Refusal as refusal:
        return refusal
    return planned


def _offered(task: Problem) -> list[str]:
    """The names that an argument may use."""
    return [*names_of(task, Box.of(task)), *_plain_arguments(task)]


def _plain_arguments(task: Problem) -> dict[str, Any]:
    return {name: x for name, x in module_of(task).arguments.items() if isinstance(x, int | float | str)}


def _parameters(launcher: Launcher) -> ast.arguments | None:
    """As they are written, if the file itself has the `def`. A wrapper shows only `*args`."""
    module, name = launcher.module, launcher.name
    classes = {node.name: node for node in module.tree.body if isinstance(node, ast.ClassDef)}
    if (made := definition(module.table, name)) is None:
        functions = [
            each.node.name
            for each in module.functions
            if "jit" not in "".join(map(ast.unparse, each.node.decorator_list))
        ]
        raise Mistake(
            "--launcher", f"{module.path} does not define `{name}`; {advice(name, [*functions, *classes], 'it has')}"
        )
    if isinstance(made, Function):
        return made.node.args
    for node in classes[name].body if name in classes else ():
        if isinstance(node, ast.FunctionDef) and node.name == "forward":
            without_context = copy.copy(node.args)
            without_context.args = node.args.args[1:]
            return without_context
    return None


def _call(launcher: Launcher, task: Problem) -> ast.Call:
    """What `--args` leaves out is filled in by name, and a last input goes to a last parameter."""
    given, written = call_arguments(launcher.args or "", "--args"), _parameters(launcher)
    positional, named = [x.value for x in given.positional], {name: x.value for name, x in given.named.items()}

    def unused() -> list[str]:
        used = set().union(*map(names_in, [*positional, *named.values()]))
        return [name for name in task.inputs if name not in used]

    missing: list[str] = []
    if written and not written.posonlyargs and not any(isinstance(x, ast.Starred) for x in positional):
        every = [parameter.arg for parameter in (*written.args, *written.kwonlyargs)]
        defaults = [None] * (len(written.args) - len(written.defaults)) + [*written.defaults, *written.kw_defaults]
        for name in (name for name in named if name not in every and not written.kwarg):
            raise Mistake("--args", f"`{launcher.name}` has no parameter `{name}`; {advice(name, every, 'it takes')}")
        for parameter, default in list(zip(every, defaults, strict=True))[len(positional) :]:
            offered = [*unused(), *task.scalars, *_plain_arguments(task)]
            offered += [parameter] * (not default and parameter in _offered(task) and parameter not in task.inputs)
            if parameter not in named and (match := _match(parameter, offered)):
                named[parameter] = ast.Name(match)
            missing += [parameter] * (parameter not in named and not default)
    if len(missing) == len(unused()) == 1:
        named[missing.pop()] = ast.Name(unused()[0])
    if missing or unused():
        wanted = f"needs {', '.join(f'`{name}`' for name in missing)}" if missing else f"is not passed {unused()[0]}"
        raise Mistake("--args", f"`{launcher.name}` {wanted}; the task has {', '.join(_offered(task))}")
    return ast.Call(ast.Name(launcher.name), positional, [ast.keyword(name, x) for name, x in named.items()])


def _match(parameter: str, offered: Sequence[str]) -> str | None:
    def plain(name: str) -> str:
        return _SYNONYMS.get(word := name.lower().strip("_"), word)

    alike = {name for name in offered if plain(name) == plain(parameter)}
    return parameter if parameter in alike else alike.pop() if len(alike) == 1 else None


class _LauncherCalls(Calls):
    reader: LibraryReader

    def __init__(self, launcher: Launcher, call: ast.Call, task: Problem, names: PackageNames) -> None:
        place = launcher.module.place(1)
        super().__init__(LibraryReader(task, Trace(place, (EVERY_CALL,), Stage.FORWARD), names))
        self._launcher, self._call, self._in_file = launcher, call, names.lookup(launcher.module, launcher.module.table)
        with refusing_at(None):
            self._entry = self._in_file(launcher.name)
        if isinstance(self._entry, Function):
            raise Mistake(
                "--launcher", f"`{launcher.name}` is a kernel; name the function that launches it, or use --kernel"
            )

    def _results(self, names: Mapping[str, Any]) -> Iterator[tuple[str, Tensor, Tensor]]:
        reader, module = self.reader, self._module
        reader.steps = 0
        given = (*module.arguments.values(), *module.parameters.values())
        scalars = {x.name: self._given(x, names) for x in given if isinstance(x, TensorRef)}
        wanted = {name: names[name] for name in self._task.outputs}
        empty = {name: Tensor.of(Storage(None, x.shape, x.storage.dtype)) for name, x in wanted.items()}
        own = {**_plain_arguments(self._task), **names, **scalars, **empty}
        arguments, named = self._arguments(own)
        call = reader.applied if isinstance(self._entry, AutogradFunction) else reader.call
        result = call(self._entry, arguments, named)
        passed = {x.storage for x in tensors_among((*arguments, *named.values()))}
        chosen = {name: x for name, x in empty.items() if x.storage in passed} | self._named(result)
        for name, tensor in wanted.items():
            yield name, tensor, self._shaped(name, tensor, chosen.get(name) or self._only_fit(name, tensor, result))

    def _arguments(self, own: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        lookup = within({"torch": Foreign("torch"), **own}, self._in_file)
        try:
            arguments = self.reader.value(ast.Tuple(self._call.args), lookup)
            return arguments, {str(word.arg): self.reader.value(word.value, lookup) for word in self._call.keywords}
        except Unreadable as error:
            hint = f"; {advice(error.name, own, 'the task has')}" if isinstance(error, Undefined) else ""
            raise _Misuse(f"--args: {error}{hint}".removesuffix("?") + ("?" if hint.endswith("?") else ".")) from None

    def _named(self, result: Any) -> dict[str, Tensor]:
        """By `--returns`, which may leave out the last results."""
        if self._launcher.returns is None:
            return {}
        labels, items = (
            self._launcher.returns.replace(",", " ").split(),
            result if isinstance(result, tuple) else (result,),
        )
        chosen = {label: item for label, item in zip(labels, items, strict=False) if label != "_"}
        is_once = len(chosen) == len(labels) - labels.count("_")
        if not is_once or not all(name in self._task.outputs and isinstance(x, Tensor) for name, x in chosen.items()):
            raise _Misuse(
                f"--returns: `{self._launcher.name}` returns {_described(items)}. "
                f"Name a tensor of those for each of {', '.join(self._task.outputs)}, with `_` for any other."
            )
        return chosen

    def _only_fit(self, name: str, wanted: Tensor, result: Any) -> Tensor:
        """Of several results, the one new tensor of that size and dtype."""
        fits = [x for x in tensors_among(result) if not x.storage.name and self._fits(wanted, x)]
        if len({x.storage for x in fits}) > 1 or (fits and len(self._task.outputs) > 1 and self._has_a_twin(name)):
            raise _Misuse(
                f"`{self._launcher.name}` returns {_described(result)}, of which more than one could be {name}; "
                f"say which, as in --returns '{name}, _'."
            )
        if not fits:
            message = f"It returns {_described(result)}, and {name} is to be a new {_type(wanted)}."
            raise Refusal(Kind.UNSUPPORTED, message)
        return fits[0]

    def _has_a_twin(self, name: str) -> bool:
        own = self._task.outputs[name]
        return sum((x.shape, x.dtype) == (own.shape, own.dtype) for x in self._task.outputs.values()) > 1

    def _fits(self, wanted: Tensor, found: Tensor) -> bool:
        """Axes of size 1 do not count. A user who reshapes an argument gets the result in that shape."""
        ours, theirs = ([size for size in x.shape if size != 1] for x in (wanted, found))
        is_reshaped = self._launcher.args and product(found.shape) == product(wanted.shape)
        return found.storage.dtype == wanted.storage.dtype and bool(ours == theirs or is_reshaped)

    def _shaped(self, name: str, wanted: Tensor, found: Tensor) -> Tensor:
        if not self._fits(wanted, found):
            raise Refusal(Kind.UNSUPPORTED, f"It gives a {_type(found)} for {name}, which is a {_type(wanted)}.")
        return views.reshaped(found, wanted.shape) or Tensor.of(self.reader.torch.copy(found).storage, wanted.shape)


def _type(tensor: Tensor) -> str:
    return f"{tensor.storage.dtype}[{', '.join(map(spelled, tensor.shape))}]"


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return value.storage.name or _type(value)
    return f"({', '.join(map(_described, value))})" if isinstance(value, tuple) else "_"
