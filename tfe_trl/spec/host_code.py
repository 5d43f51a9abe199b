"""A solution's steps as Python of our own making, for the timer, a counterexample's script and an export alike.

It is written from verified data, never from the answer's text. It needs `_torch`, and `_launches` with a callable for
each launch, which takes the grid, the sizes and the kernel's arguments. No tensor's name starts with an underscore.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce
from itertools import count

from tfe_trl.spec.solution import Argument, Call, Candidate, Copy, Fill, Solution, View, Window
from tfe_trl.terms import build as t
from tfe_trl.terms.printing import python_expression
from tfe_trl.terms.term import Term

FUNCTION_NAME = "steps"
_MODULES = {"torch": "_torch", "F": "_torch.nn.functional", "Tensor": "_torch.Tensor"}


def function_source(candidate: Candidate, keeps_buffers: bool = False) -> str:
    """Of a function that takes `_torch`, `_launches`, and every tensor and dimension by name. It returns the outputs.

    A library call makes its result anew, unless the tensors must stay those that were given.
    """
    parameters = ", ".join(["_torch", "_launches", *candidate.tensors, *candidate.domains])
    lines = [*step_lines(candidate, keeps_buffers), f"return [{', '.join(candidate.outputs)}]"]
    return "\n    ".join([f"def {FUNCTION_NAME}({parameters}):", *lines]) + "\n"


def placeholders(candidate: Candidate) -> set[str]:
    """The tensors that need no memory of their own: the library makes them, or they only model a call."""
    steps = [x for x in candidate.solution.steps if isinstance(x, Call) or (isinstance(x, Copy) and x.is_implied)]
    in_place = {x.tensor for x in steps if isinstance(x, Call) and x.written.is_in_place}
    return {x.tensor for x in steps if not (isinstance(x, Copy) and x.source in in_place)}


def step_lines(candidate: Candidate, keeps_buffers: bool = False, first: int = 0) -> list[str]:
    """Its launches are numbered from `first`."""
    writer, numbers, lines = _Writer(candidate), count(first), []
    for step in candidate.solution.steps:
        match step:
            case Solution():
                lines.append(_Writer(Candidate(candidate.problem, step)).launch(next(numbers)))
            case Fill(tensor, value, window):
                lines.append(f"{writer.part(tensor, window)}.fill_({writer.value(value)})")
            case Copy(is_implied=False):
                lines.append(writer.copy(step))
            case Call():
                lines.append(writer.call(step, keeps_buffers))
    return lines


def written(candidate: Candidate, sizes: Iterable[Term]) -> str:
    """As a tuple, over the dimensions."""
    return _Writer(candidate).value(tuple(sizes))


class _Writer:
    def __init__(self, candidate: Candidate) -> None:
        self._candidate = candidate

    def launch(self, number: int) -> str:
        launch = self._candidate.launch
        numbers: dict[str, Argument] = {**self._candidate.constants, **launch.sizes}
        arguments = (self.value(numbers[name]) if name in numbers else name for name in launch.parameters)
        grid, sizes = self.value(launch.grid), self.value(tuple(launch.sizes.values()))
        return f"_launches[{number}]({grid}, {sizes}, {', '.join(arguments)})"

    def copy(self, step: Copy) -> str:
        shape = tuple(n for _, n in step.window) if step.window else self._candidate.tensors[step.tensor].shape
        source = self.value(View(step.source, shape, step.strides, step.offset))
        return f"{self.part(step.tensor, step.window)}.copy_({source})"

    def call(self, step: Call, keeps_buffers: bool) -> str:
        made = step.written
        module, name = made.function.split(".")
        arguments = [*map(self.value, made.arguments), *(f"{key}={self.value(x)}" for key, x in made.named)]
        call = f"{_MODULES[module]}.{name}({', '.join(arguments)})" + "[0]" * made.gives_pair
        if made.is_in_place:
            return call
        result = f"{call}.contiguous().view({self.value(self._candidate.tensors[step.tensor].shape)})"
        return f"{step.tensor}.copy_({result})" if keeps_buffers else f"{step.tensor} = {result}"

    def part(self, tensor: str, window: Window | None) -> str:
        spans = [f"{self.value(start)}:{self.value(t.add(start, extent))}" for start, extent in window or ()]
        return f"{tensor}[{', '.join(spans)}]" if spans else tensor

    def value(self, value: Argument) -> str:
        match value:
            case View():
                return self._view(value)
            case Term():
                return python_expression(self._candidate.bind(value))
            case tuple():
                return f"({', '.join(map(self.value, value))}{',' * (len(value) == 1)})"
            case float() if math.isinf(value):
                return "-" * (value < 0) + "_torch.inf"
        return repr(value)

    def _view(self, view: View) -> str:
        shape = self._candidate.tensors[view.tensor].shape
        packed = tuple(reduce(t.mul, shape[axis + 1 :], t.integer(1)) for axis in range(len(shape)))
        layout = self.value((view.shape, view.strides))
        if view.offset is not t.integer(0):  # the offset of `as_strided` would not count from the tensor's own start
            return f"{view.tensor}.view(-1)[{self.value(view.offset)}:].as_strided{layout}"
        return view.tensor if layout == self.value((shape, packed)) else f"{view.tensor}.as_strided{layout}"
