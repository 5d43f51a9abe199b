"""A grid of one axis, whose number a kernel divides up into the coordinates of a tile."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from program.samples import HEAD
from torch import nn

from tfe_trl.datasets_builder.added.task import Code, task_of


@cache
def task():
    layer = nn.ConvTranspose3d(2, 5, 3, stride=2, padding=1, dilation=2, bias=False)
    return task_of("mine@1.0:wide", replace(Code(layer, (torch.randn(3, 2, 16, 32, 32),), None, None), constructor=()))


SPREAD = f"""{HEAD}
@triton.jit
def source(place, tap, stride, length):
    at = place + 1 - 2 * tap
    return at // stride, (at % stride == 0) & (at // stride >= 0) & (at // stride < length)


@triton.jit
def spread(X, W, Y, stride):
    number = tl.program_id(0)
    image, channel, tile = number // 405, number % 405 // 81, number % 405 % 81
    d = tile // 9 * 4 + tl.arange(0, 4)[:, None, None]
    h = tile % 9 // 3 * 32 + tl.arange(0, 32)[None, :, None]
    w = tile % 3 * 32 + tl.arange(0, 32)[None, None, :]
    total = tl.zeros((4, 32, 32), tl.float32)
    for c in range(2):
        for i in range(3):
            for j in range(3):
                for k in range(3):
                    z, deep = source(d, i, stride, 16)
                    y, high = source(h, j, stride, 32)
                    x, wide = source(w, k, stride, 32)
                    read = tl.load(X + (((image * 2 + c) * 16 + z) * 32 + y) * 32 + x, deep & high & wide, 0.0)
                    total += read * tl.load(W + (c * 5 + channel) * 27 + i * 9 + j * 3 + k)
    tl.store(Y + (((image * 5 + channel) * 33 + d) * 65 + h) * 65 + w, total, (d < 33) & (h < 65) & (w < 65))


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(2, 5, 3, 3, 3))

    def forward(self, x):
        y = x.new_empty(3, 5, 33, 65, 65)
        spread[(3 * 405,)](x, self.weight, y, 2)
        return y
"""


@pytest.mark.parametrize(
    ("old", "new", "passes"),
    [("", "", True), ("c * 5 + channel", "c * 5 + image", False), ("3 * 405,", "3 * 405 - 1,", False)],
)
def test_an_element_is_traced_to_each_digit_of_its_program(proved, old, new, passes):
    report = proved(SPREAD.replace(old, new), task())
    assert (report.verdict == "PASS") == passes, report.message
