"""One launch of a bound kernel: its grid, options and arguments, for a box of shapes and one config."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfe_trl.answer.binding import tensors
from tfe_trl.answer.binding.annotations import Arguments, Binding, Given
from tfe_trl.answer.binding.arithmetic import Quotient, simplest
from tfe_trl.answer.binding.expressions import TRITON_DEFAULTS
from tfe_trl.answer.binding.modules import Function
from tfe_trl.answer.binding.names import Names, Undefined
from tfe_trl.answer.binding.places import Mistake, Place, Refusal, Unreadable, advice, as_mistake, as_unsupported
from tfe_trl.answer.binding.shapes import Box, fixed, unbounded
from tfe_trl.answer.binding.signature import Signature
from tfe_trl.answer.binding.tensors import Size, Storage, Tensor
from tfe_trl.answer.known_values import Closure, Config, Foreign, Library, is_literal, literal, plain
from tfe_trl.spec.problem import Problem
from tfe_trl.terms import build as t
from tfe_trl.terms.printing import formula
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term
from tfe_trl.verdicts import Kind

_CHOICES = {"num_warps": (1, 2, 4, 8, 16, 32), "num_stages": tuple(range(1, 17))}
_OPTIONS = (*_CHOICES, "num_ctas")
_VOCABULARY = {
    "scratch": tensors.scratch,
    "cdiv": Library("triton.cdiv"),
    "next_power_of_2": Library("triton.next_power_of_2"),
    "torch": Foreign("torch"),
}


@dataclass(frozen=True)
class HostLaunch:
    grid: tuple[Size, ...]
    arguments: Mapping[str, Given]  # for each parameter, in order, worked out
    num_warps: int
    num_stages: int

    def spelled(self, name: str) -> str:
        """As host code would write it."""
        arguments = {parameter: given.value for parameter, given in self.arguments.items()}
        arguments |= {"num_warps": self.num_warps, "num_stages": self.num_stages}
        return f"{name}[{spelled(self.grid)}]({', '.join(f'{n}={spelled(x)}' for n, x in arguments.items())})"


def spelled(value: Any) -> str:
    match value := plain(value):
        case Term():
            return formula(unbounded(value))
        case Quotient(dividend, divisor):
            return " / ".join(f"({text})" if " " in text else text for text in map(spelled, (dividend, divisor)))
        case tuple():
            return f"({', '.join(map(spelled, value))}{',' * (len(value) == 1)})"
        case Tensor(storage, offset=offset) if offset != 0:
            return f"{spelled(Tensor.of(storage))} + {spelled(offset)}"
        case Tensor(storage=Storage(name, shape, dtype)):
            return name or f"scratch({', '.join(map(spelled, shape))}, dtype=tl.{tensors.DTYPES[dtype]})"
        case Function(node):
            return node.name
        case Library():
            return value.spelling
    return literal(value) if is_literal(value) else "something that no kernel takes"


def work_out(
    binding: Binding, signature: Signature, config: Config | None, task: Problem, box: Box, names: Names
) -> HostLaunch:
    """Raises `Mistake` or `Refusal`."""
    return Host(binding, signature, task, box, names).launch(config)


class Host:
    """Stands in for the code that launches the kernel."""

    def __init__(self, binding: Binding, signature: Signature, task: Problem, box: Box, names: Names) -> None:
        self._binding, self._signature, self._task, self._box, self._names = binding, signature, task, box, names
        self._arguments = binding.arguments or Arguments(signature.function.place)
        self._of_task = names_of(task, box)
        self._tiles = list(task.offered.tiles)
        self._given: dict[str, Given] = {}
        self._values: dict[str, Any] = {}
        self._pending: list[str] = []

    def launch(self, config: Config | None) -> HostLaunch:
        self._take_named(config)
        self._take_positional()
        self._take_the_rest()
        for name in self._given:
            self._value_of(name)
        self._check_replay()
        for name, (heuristic, place) in self._signature.heuristics.items():
            self._check_known(name, place)
            with as_unsupported(place):
                self._values[name] = self._names.evaluator.call(heuristic, [self._shown_to(name)], {})
            self._given[name] = Given(None, place)
        for name in self._values.keys() - self._signature.parameters.keys() - set(_OPTIONS):
            if not self._names.harmless_options[name](plain(self._values[name])):
                raise Refusal(Kind.UNSUPPORTED, f"The launch option `{name}` is not modelled at this value.")
        if type(ctas := self._values.get("num_ctas", 1)) is not int or ctas != 1:
            raise Refusal(Kind.UNSUPPORTED, "Clusters of programs (`num_ctas`) are not modelled.")
        arguments = {name: Given(self._values[name], self._given[name].where) for name in self._signature.parameters}
        return HostLaunch(self._grid(), arguments, self._option("num_warps"), self._option("num_stages"))

    def _shown_to(self, heuristic: str | None) -> Any:
        """What the lambda of a heuristic, or of the grid, is called with."""
        return self._in_the_key(self._values) if heuristic else self._of_task | self._values

    def _in_the_key(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """A replayed launch keeps what its heuristics gave, so they may see only what its key holds."""
        if not self._signature.is_replayed:
            return dict(values)
        keyed = {name for name, parameter in self._signature.parameters.items() if parameter.is_specialised}
        return {name: x for name, x in values.items() if name in keyed and not isinstance(x, Tensor | tuple)}

    def _check_replay(self) -> None:
        """A replayed launch shows its grid the default of a `tl.constexpr`, even if another value is passed."""
        passed = {*list(self._signature.parameters)[: len(self._arguments.positional)], *self._arguments.named}
        for name, parameter in self._signature.parameters.items() if self._signature.is_replayed else ():
            if name in passed and parameter.is_constexpr and parameter.default and self._has_a_function_as_grid():
                message = (
                    f"`{name}` is passed and has a default, which `libentry` would show the grid from the second call."
                )
                raise Refusal(Kind.UNSUPPORTED, message)

    def _has_a_function_as_grid(self) -> bool:
        return bool(self._binding.grid and not isinstance(self._binding.grid.value, tuple | ast.Tuple))

    def _take_named(self, config: Config | None) -> None:
        for name, value in config.settings.items() if config else ():
            if value is not None or name in self._signature.parameters:
                self._take(name, Given(value, self._signature.function.place))
        if config and "num_ctas" in (*self._arguments.named, *self._signature.heuristics):
            raise Refusal(Kind.UNSUPPORTED, "`num_ctas` is given, and each config of `triton.autotune` passes it too.")
        for name, given in self._arguments.named.items():
            self._take(name, given)

    def _take_positional(self) -> None:
        parameters = iter(self._signature.parameters)
        for given in self._arguments.positional:
            items = [given]
            if isinstance(given.value, ast.Starred):
                values = self._evaluate(Given(ast.Tuple([given.value]), given.where))
                items = [Given(value, given.where) for value in values]
            for item in items:
                if (name := next(parameters, None)) is None:
                    count = len(self._signature.parameters)
                    raise Mistake(item.where, f"`{self._binding.name}` takes {count} arguments, and more are given")
                self._take(name, item)

    def _take(self, name: str, given: Given) -> None:
        self._check_known(name, given.where)
        if name in self._given:
            is_tuned = any(name in config.settings for config in self._signature.configs)
            raise Mistake(given.where, f"`{name}` is {'set by `triton.autotune`' if is_tuned else 'given twice'}")
        self._given[name] = given

    def _check_known(self, name: str, where: Place | str) -> None:
        if name not in self._signature.parameters and name not in (*_OPTIONS, *self._names.harmless_options):
            hint = advice(name, [*self._signature.parameters, *_CHOICES], "it takes")
            raise Mistake(where, f"`{self._binding.name}` has no parameter `{name}`; {hint}")

    def _take_the_rest(self) -> None:
        """The task fills in by name, but leaves a tile's size to the kernel's own default."""
        function, missing = self._signature.function, []
        for name, parameter in self._signature.parameters.items():
            if name in self._given or name in self._signature.heuristics:
                continue
            if name in self._of_task and not (name in self._tiles and parameter.default):
                self._given[name] = Given(self._of_task[name], function.place)
            elif parameter.default:
                with as_unsupported(function.place):
                    self._given[name] = Given(self._names.at_definition(parameter.default, function), function.place)
            else:
                missing.append(f"`{name}`")
        if missing:
            wanted = f"args has no value for {', '.join(missing)} of `{self._binding.name}`"
            raise Mistake(
                self._arguments.where, wanted + f"; the task has {', '.join(self._of_task)}" * bool(self._of_task)
            )

    def _value_of(self, name: str) -> Any:
        if name not in self._values:
            if name in self._pending:
                raise Unreadable(f"`{name}` depends on itself")
            self._pending.append(name)
            self._values[name] = self._evaluate(self._given[name])
            self._pending.pop()
        return self._values[name]

    def _evaluate(self, given: Given, is_grid: bool = False) -> Any:
        in_file = self._names.lookup(self._binding.module, self._binding.module.table)

        def lookup(name: str) -> Any:
            # Where the task and the kernel share a name, the grid and the size of a tile mean the kernel's.
            is_the_kernels = name in self._given and self._pending[-1:] != [name]
            if is_the_kernels and (is_grid or name in self._tiles or name not in self._of_task):
                return self._value_of(name)
            if name in self._of_task or name in _VOCABULARY:
                return {**_VOCABULARY, **self._of_task}[name]
            try:
                return in_file(name)
            except Undefined as error:
                raise Unreadable(f"{error}; {advice(error.name, self._of_task, 'the task has')}") from None

        with as_mistake(given.where):
            value = (
                self._names.evaluator.value(given.value, lookup) if isinstance(given.value, ast.expr) else given.value
            )
            if is_grid and isinstance(value, Closure):
                return self._names.evaluator.call(value, [self._shown_to(None)], {})
            return value

    def _grid(self) -> tuple[Size, ...]:
        given = self._binding.grid
        if given is None:  # the task's, over the kernel's tiles
            tiles = {t.var(name): plain(self._values[name]) for name in self._tiles if name in self._values}
            for variable, size in tiles.items():
                if not _is_integer(size) or fixed(size) < 1:
                    raise Mistake(self._given[variable.name].where, f"`{variable.name}` must be a positive integer")
            values = {variable: t.integer(fixed(size)) for variable, size in tiles.items()}
            return tuple(_size(substitute(axis, values), self._task, self._box) for axis in self._task.offered.grid)
        grid = plain(self._evaluate(given, is_grid=True))
        grid = grid if isinstance(grid, tuple) else (grid,)
        if not 1 <= len(grid) <= 3 or not all(map(_is_integer, grid)):
            raise Mistake(given.where, f"the grid must be one, two or three integers, not {spelled(grid)}")
        return grid

    def _option(self, name: str) -> int:
        value = plain(self._values.get(name, TRITON_DEFAULTS[name]))
        if not _is_integer(value) or fixed(value) not in _CHOICES[name]:
            allowed = "a power of two up to 32" if name == "num_warps" else "in 1..16"
            raise Mistake(self._given[name].where, f"`{name}` must be {allowed}, not {spelled(value)}")
        return fixed(value)


def _is_integer(value: Any) -> bool:
    return isinstance(value, Term) or type(value) is int


def _size(term: Term, task: Problem, box: Box) -> Size:
    return simplest(box.bounded(task.bind(term)))


def names_of(task: Problem, box: Box) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for name, tensor in task.tensors.items():
        names[name] = Tensor.of(Storage(name, tuple(_size(axis, task, box) for axis in tensor.shape), tensor.dtype))
    sizes = {name: t.var(name) for name in task.domains} | dict(task.offered.sizes)
    return names | {name: _size(size, task, box) for name, size in sizes.items()} | task.constants
