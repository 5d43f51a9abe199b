"""Compiling a kernel with plain Triton, which needs no GPU, and launching it."""

from functools import cache

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from benchmarks.mutation.tasks import TASKS

TARGET = GPUTarget("cuda", 90, 32)


def variant(task, shape):
    """Which run-time sizes are multiples of 16. As in Triton's JIT, each answer has its own binary."""
    return tuple((name, size % 16 == 0) for name, size in task.sizes(**shape).items())


@cache
def binary(kernel, task_name, sizes):
    task = TASKS[task_name]
    shape, names = task.gpu_shapes[0], task.parameters.split()
    types = {name: "*i64" if isinstance(limit, str) else "*bf16" for name, (_, limit) in task.inputs(**shape).items()}
    types |= dict.fromkeys(task.outputs(**shape), "*fp32" if task.output_dtype == torch.float32 else "*bf16")
    aligned = [*types, *(name for name, is_multiple in sizes if is_multiple)]
    types |= dict.fromkeys(dict(sizes), "i32") | dict.fromkeys(task.scalars, "fp32")
    signature = {name: types.get(name, "constexpr") for name in names}
    attributes = {(names.index(name),): [["tt.divisibility", 16]] for name in aligned}
    source = ASTSource(kernel.function, signature, task.constexprs | dict(kernel.tiles), attributes)
    return triton.compile(source, TARGET, {"num_warps": 4, "num_stages": 3})


def compile_all(kernel, task_name):
    """Fill Triton's cache on disk, for the process that will launch the kernel."""
    task = TASKS[task_name]
    for shape in task.gpu_shapes:
        binary(kernel, task_name, variant(task, shape))


def launch(kernel, task_name, trial):
    grid = (*trial.task.grid(**trial.shape), 1, 1)[:3]
    binary(kernel, task_name, variant(trial.task, trial.shape))[grid](*trial.arguments(kernel.tiles))
    torch.cuda.synchronize()
