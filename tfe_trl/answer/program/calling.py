"""How a task calls a program: its entry, its arguments, its parameters and what it must return."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from tfe_trl.answer.binding.host_launch import names_of, spelled
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.shapes import Box, fixed
from tfe_trl.answer.binding.tensors import Storage, Tensor
from tfe_trl.answer.known_values import List
from tfe_trl.answer.program import views
from tfe_trl.answer.program.layers import modules_in, named_tensors
from tfe_trl.answer.program.statements import Reader
from tfe_trl.answer.program.steps import Fill, KernelLaunch, Stage, Step, Trace, invalid, refusing_at
from tfe_trl.answer.program.syntax import parsed
from tfe_trl.answer.program.values import INDICES, Class, Extremes, Initial, Instance, Routine, torch_dtype
from tfe_trl.spec.calls import CLASS_NAME, FUNCTION_NAME, free_sizes, module_of
from tfe_trl.spec.problem import Plain, Problem, TensorRef

_Form = tuple[tuple[int, ...], str]  # a shape without its axes of size 1, and a dtype


class Calls(ABC):
    """Of some host code, one for each box of shapes."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self._task, self._module = reader, reader.task, module_of(reader.task)
        self._used: set[str | None] = set()  # the storages of the steps in all boxes so far

    @abstractmethod
    def _results(self, names: Mapping[str, Any]) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Makes the call. Gives each output's name, the task's tensor and the code's."""

    def call(self, box: Box) -> tuple[list[Step], dict[Storage, str]]:
        """Its steps, and the storage that is returned as each output."""
        reader = self.reader
        reader.trace.steps, reader.trace.made = [], []
        outputs: dict[Storage, str] = {}
        for name, wanted, found in self._results(names_of(self._task, box)):
            _check_result(name, wanted, found)
            # An output is a whole tensor of its own. Its shape is the task's, by which a step of torch would index it.
            steps = (x for x in reader.trace.steps if found.storage in x.storages and not isinstance(x, KernelLaunch))
            is_indexed = any(not isinstance(x, Fill) or x.window for x in steps)
            is_reshaped = is_indexed and found.storage.shape != wanted.storage.shape
            if found.storage.name or found.storage in outputs or is_reshaped or not views.is_whole(found):
                found = reader.torch.copy(found)
            outputs[found.storage] = name
        self._check_statistics()
        return reader.trace.steps, outputs

    def _check_statistics(self) -> None:
        """What a norm leaves in its running statistics lasts until the next call, whose shape may be another."""
        trace, module = self.reader.trace, self._module
        self._used.update(storage.name for step in trace.steps for storage in step.storages)
        if trace.updated - ({module.parameters[dotted].name for dotted in module.buffers} - self._used):
            raise Unreadable("a norm may update only buffers of the task that the program has no other use for")

    def _given(self, value: Plain, names: Mapping[str, Any]) -> Any:
        match value:
            case TensorRef(name, is_0d):
                return Tensor.of(names[name].storage, () if is_0d else None)
            case tuple() | list():
                return (List if isinstance(value, list) else tuple)(self._given(item, names) for item in value)
            case dict():
                return {key: self._given(item, names) for key, item in value.items()}
        return value


class Caller(Calls):
    """The constructor is worked out once, since no call can change what it made."""

    def __init__(self, task: Problem, text: str) -> None:
        """Raises `Refusal`."""
        top = parsed(text)
        super().__init__(Reader(task, Trace(top.module.place(1), module_of(task).library)))
        self._matches: dict[Initial, str] = {}
        with refusing_at(None):
            self.reader.read_top_level(top)
            self._construct(self.reader)

    def _construct(self, reader: Reader) -> None:
        made, function = (reader.top.values.get(name) for name in (CLASS_NAME, FUNCTION_NAME))
        if isinstance(made, Class):
            if self._module.constructor is None and (self._module.parameters or "__init__" in made.members):
                raise Unreadable(f"this task does not know its constructor's arguments; define `{FUNCTION_NAME}`")
            reader.enter(Stage.CONSTRUCTOR)
            self._entry = reader.call(made, self._given(self._module.constructor or (), {}), {})
            self._matches, reader.submodules = self._matched(self._entry), modules_in(self._entry)
        elif isinstance(function, Routine):
            self._entry = function
        else:
            raise invalid(f"There is no program. Expected `def {FUNCTION_NAME}` or `class {CLASS_NAME}`.")
        reader.enter(Stage.FORWARD)

    def _results(self, names: Mapping[str, Any]) -> Iterator[tuple[str, Tensor, Tensor]]:
        module, reader = self._module, self.reader
        reader.parameters = {own: Tensor.of(names[name].storage, own.shape) for own, name in self._matches.items()}
        arguments = [*self._given(tuple(module.arguments.values()), names), *map(names.get, free_sizes(self._task))]
        if isinstance(self._entry, Routine):
            arguments += self._given(tuple(module.parameters.values()), names)
        return self._paired(module.returns, reader.call(self._entry, arguments, {}), names)

    def _paired(self, wanted: Plain, found: Any, names: Mapping[str, Any]) -> Iterator[tuple[str, Tensor, Tensor]]:
        match wanted:
            case TensorRef(name) if isinstance(found, Tensor):
                yield name, self._given(wanted, names), found
            case tuple() | list() if isinstance(found, tuple) and len(found) == len(wanted):
                for pair in zip(wanted, found, strict=True):
                    yield from self._paired(*pair, names)
            case dict() if isinstance(found, dict) and found.keys() == wanted.keys():
                for key, item in wanted.items():
                    yield from self._paired(item, found[key], names)
            case _ if found is INDICES or isinstance(found, Extremes):
                raise Unreadable("the indices of a maximum are not modelled")
            case _:
                raise invalid(f"The program must return {', '.join(self._task.outputs)}, as the task does.")

    def _matched(self, instance: Instance) -> dict[Initial, str]:
        """By name, and then by order of creation among those of one shape, if both sides have as many."""
        module, names = self._module, names_of(self._task, Box.of(self._task))
        tensors = {dotted: names[tensor.name] for dotted, tensor in module.parameters.items()}
        forms = {dotted: _form(tuple(map(fixed, x.shape)), x.storage.dtype) for dotted, x in tensors.items()}
        own, matches = list(named_tensors(instance, set())), dict[Initial, str]()
        for dotted, tensor in own:
            if forms.get(dotted) == _form(tensor.shape, tensor.dtype) and matches.setdefault(tensor, dotted) != dotted:
                raise Unreadable(f"`{dotted}` and `{matches[tensor]}` are one tensor here, and two in the task")
        left: dict[tuple[_Form, bool], tuple[list[Initial], list[str]]] = defaultdict(lambda: ([], []))
        for tensor in sorted({tensor for _, tensor in own} - matches.keys(), key=lambda tensor: tensor.order):
            left[_form(tensor.shape, tensor.dtype), tensor.role == "buffer"][0].append(tensor)
        taken = {dotted for dotted, _ in own}
        for dotted in (dotted for dotted in forms if dotted not in taken):
            left[forms[dotted], dotted in module.buffers][1].append(dotted)
        for ours, theirs in left.values():
            matches |= zip(ours, theirs, strict=True) if len(ours) == len(theirs) else ()
        return {tensor: module.parameters[dotted].name for tensor, dotted in matches.items()}


def _form(shape: tuple[int, ...], dtype: str) -> _Form:
    return tuple(size for size in shape if size != 1), dtype


def _check_result(name: str, wanted: Tensor, found: Tensor) -> None:
    same_shape = len(found.shape) == len(wanted.shape) and all(map(views.same, found.shape, wanted.shape))
    if not same_shape or found.storage.dtype != wanted.storage.dtype:
        seen, due = (f"{torch_dtype(x.storage.dtype).path} of shape {spelled(x.shape)}" for x in (found, wanted))
        raise invalid(f"The program returns {seen} for {name}, which is {due}.")
