"""With TRITON_INTERPRET=1: for each file TASK-NUMBER.py, print whether its kernel passes the `allclose` test."""

import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch

from benchmarks.learning.closeness import is_close
from benchmarks.mutation import on_cpu
from benchmarks.mutation.runner import load
from benchmarks.mutation.tasks import TASKS
from tests.contracts import SPECS


def launch(kernel, task, shape, tensors):
    spec = SPECS[task]
    values = tensors | task_values(TASKS[task], shape)
    inputs, outputs = ({n: SimpleNamespace(tensor=tensors[n]) for n in names} for names in (spec.inputs, spec.outputs))

    def arguments(tiles):
        return [(values | dict(tiles))[name] for name in spec.offered.parameters]

    on_cpu.launch(
        kernel, SimpleNamespace(task=TASKS[task], shape=shape, inputs=inputs, outputs=outputs, arguments=arguments)
    )


def task_values(task, shape):
    return task.sizes(**shape) | task.scalars | task.constexprs


torch.manual_seed(0)
for path in sys.argv[1:]:
    task = Path(path).stem.partition("-")[0]
    shape = SPECS[task].timing_shape | {"M": 2}  # a row is a program, and the interpreter is slow
    print(is_close(task, shape, "cpu", partial(launch, load(path), task, shape)))
