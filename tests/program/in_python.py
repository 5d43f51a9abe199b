"""The oracle of the reader: a test's own program for `AFFINE`, run by Python and torch with no kernel launched."""

import builtins
import inspect
from types import SimpleNamespace

import torch
import triton
from program.samples import AFFINE

from tfe_trl.answer.binding.arithmetic import Quotient
from tfe_trl.answer.binding.shapes import Box, cover, unbounded
from tfe_trl.answer.binding.tensors import Tensor
from tfe_trl.answer.program.calling import Caller
from tfe_trl.answer.program.steps import KernelLaunch, refusing_at
from tfe_trl.terms.term import Term

_BUILTINS = "abs all any bool dict divmod enumerate float int isinstance len list max min range reversed staticmethod sum super"
_BUILTINS += " tuple zip __build_class__"


class _Recorder:
    def __init__(self, function, launches):
        self._signature, self._launches = inspect.signature(function), launches

    def __getitem__(self, grid):
        def launch(*arguments, num_warps=4, num_stages=3, **named):
            given = self._signature.bind(*arguments, **named)
            given.apply_defaults()
            self._launches.append((tuple(grid(given.arguments) if callable(grid) else grid), given.arguments))

        return launch


def _numbered(launches):
    """With each tensor as the number of its memory and an offset, and each number with its type."""
    seen = {}

    def told(value):
        if isinstance(value, torch.Tensor):
            return "tensor", seen.setdefault(value.untyped_storage()._cdata, len(seen)), value.storage_offset()
        if isinstance(value, Tensor):
            return "tensor", seen.setdefault(value.storage, len(seen)), value.offset
        return tuple(map(told, value)) if isinstance(value, tuple) else (type(value), value)

    return [(grid, {name: told(value) for name, value in arguments.items()}) for grid, arguments in launches]


def as_python_runs(source, rows):
    """The launches of a second call, which would show any state that the first had left."""
    launches = []
    fake = SimpleNamespace(**vars(triton) | {"jit": lambda function: _Recorder(function, launches)})

    def importing(name, *rest):
        return fake if name.startswith("triton") else __import__(name, *rest)

    names = {"__name__": "program", "__builtins__": {n: getattr(builtins, n) for n in _BUILTINS.split()} | {"__import__": importing}}
    exec(source, names)
    module = names["ModelNew"](24)
    for _ in range(2):
        launches.clear()
        module(torch.empty(rows, 24))
    return _numbered(launches)


def as_read(source, every_rows):
    """The launches for each number of rows. Raises `Refusal`."""
    found = {}

    def at(value, rows):
        if isinstance(value, Quotient):
            return at(value.dividend, rows) / at(value.divisor, rows)
        if isinstance(value, Tensor):
            return Tensor(value.storage, (), (), at(value.offset, rows))
        if isinstance(value, tuple):
            return tuple(at(item, rows) for item in value)
        return AFFINE.bind(unbounded(value), {"B": rows}).data if isinstance(value, Term) else value

    def work(box):
        with refusing_at(None):
            steps, _ = caller.call(box)
        launches = [step.choices[""] for step in steps if isinstance(step, KernelLaunch)]
        for rows in (rows for rows in every_rows if box.holds({"B": rows})):
            worked_out = [(at(x.grid, rows), {n: at(given.value, rows) for n, given in x.arguments.items()}) for x in launches]
            found[rows] = _numbered(worked_out)

    caller = Caller(AFFINE, source)
    cover(Box.of(AFFINE), work)
    return found
