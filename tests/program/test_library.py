"""Calls that a task lets an answer leave to torch."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from program.samples import AFFINE, HEAD, LAUNCH, NEW, program
from torch import nn

from tfe_trl.answer.binding.shapes import Box
from tfe_trl.answer.program.calling import Caller
from tfe_trl.answer.program.steps import LibraryCall
from tfe_trl.datasets_builder.added.task import Code, task_of
from tfe_trl.terms.evaluate import evaluate


def allowing(task, *library):
    return replace(task, module=replace(task.module, library=library))


@pytest.mark.parametrize(
    ("call", "shapes"),
    [
        ("F.linear(a, b, c)", [(2, 3, 5), (4, 5), (4,)]),
        ("a @ b", [(2, 1, 3, 5), (4, 5, 2)]),
        ("torch.bmm(a, b)", [(2, 3, 1), (2, 1, 4)]),
        ("F.conv1d(a, b, None, 2, 3, 2)", [(2, 3, 9), (4, 3, 3)]),
        ("F.conv2d(a, b, c, stride=(2, 1), padding=(0, 2), groups=2)", [(1, 4, 7, 5), (6, 2, 3, 2), (6,)]),
        ("F.conv_transpose2d(a, b, c, (3, 2), 1, (2, 0), 2, (1, 2))", [(2, 4, 3, 4), (4, 3, 2, 3), (6,)]),
        ("F.conv_transpose3d(a, b)", [(1, 2, 2, 3, 1), (2, 1, 2, 1, 3)]),
        ("a.mean()", [(3, 4)]),
        ("torch.sum(a, (-1, 0), keepdim=True)", [(3, 4, 5)]),
        ("a / b", [(3, 1, 5), (4, 1)]),
        ("0.3 - a", [(3,)]),
    ],
)
def test_a_calls_formula_is_what_torch_computes(call, shapes):
    lines = [f"{name} = x.new_empty({shape})" for name, shape in zip("abc", shapes, strict=False)]
    source = program(*lines, call, "return torch.empty_like(x)", top="import torch.nn.functional as F")
    steps, _ = Caller(allowing(AFFINE, "all"), source).call(Box.of(AFFINE))
    (step,) = [step for step in steps if isinstance(step, LibraryCall)]
    tensors = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    expected = eval(call, {"F": F, "torch": torch, **dict(zip("abc", tensors, strict=False))})

    def read(name, index):
        operand = tensors[int(name)].numpy()
        return operand[tuple(np.clip(i, 0, size - 1) for i, size in zip(index, operand.shape, strict=True))]

    grid = dict(zip(step.index, np.ix_(*map(np.arange, step.target.storage.shape)), strict=True))
    assert step.target.shape == tuple(expected.shape)
    assert np.allclose(evaluate(step.value, grid, read)[0], expected.numpy())


@cache
def conv_task():
    module = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.LeakyReLU(0.1))
    return task_of("mine@1.0:conv", replace(Code(module, (torch.randn(2, 3, 6, 5),), None, None), constructor=()))


EPILOGUE = f"""{HEAD}
@triton.jit
def leaky(P, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    v = tl.load(P + i, i < n)
    tl.store(P + i, tl.where(v >= 0, v, 0.1 * v), i < n)

class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, padding=1)

    def forward(self, x):
        y = self.conv(x)
        leaky[(2,)](y, y.numel())
        return y
"""


@pytest.mark.parametrize(
    ("library", "old", "new", "kind"),
    [
        ("convolution", "", "", "QUICK"),
        ("mm", "", "", "INVALID"),
        ("all", "3, padding=1", "3, padding=2, dilation=2", "MISMATCH"),
        ("all", "padding=1", "padding=1, padding_mode='reflect'", "UNSUPPORTED"),
        ("all", "[(2,)]", "[(1,)]", "MISMATCH"),
        ("all", "v >= 0", "v <= 0", "MISMATCH"),
        ("all", "v >= 0", "v >= 1", "MISMATCH"),
        ("all", "return y", "return torch.relu(y)", "UNSUPPORTED"),
    ],
)
def test_a_kernel_may_follow_an_allowed_call(judged, library, old, new, kind):
    assert judged(EPILOGUE.replace(old, new), allowing(conv_task(), library)).kind == kind


@pytest.mark.parametrize(
    "launch", [LAUNCH.replace("x.numel(), BL", "0, BL"), f"{LAUNCH}; y = x * self.scale + self.shift"]
)
def test_torch_may_not_do_all_the_work(judged, launch):
    source = program(NEW, "y = x * self.scale + self.shift", launch, "return y")
    assert judged(source, allowing(AFFINE, "all")).kind == "INVALID"
