"""The usual test of a kernel: `torch.allclose` with the reference, on normal inputs of one shape."""

import math

import torch

from benchmarks.learning.confinement import OVERRUN
from benchmarks.mutation.tasks import TASKS
from tests.contracts import SPECS

TOLERANCES = {"rtol": 1.6e-2, "atol": 1e-5}  # torch.testing.assert_close's for bf16
TRIALS = 3


def draw(task, shape, device):
    """Normal inputs and outputs full of NaN, with room after each for a kernel that overruns it."""
    spec, tensors = SPECS[task], {}
    for name, tensor in spec.tensors.items():
        extents = spec.extents(tensor.shape, shape)
        room = torch.randn(math.prod(extents) + OVERRUN, device=device).bfloat16()
        tensors[name] = (room if name in spec.inputs else room.fill_(math.nan))[: math.prod(extents)].view(extents)
    return tensors


def is_close(task, shape, device, launch):
    """`launch` runs the kernel on a dict of tensors."""
    for _ in range(TRIALS):
        tensors = draw(task, shape, device)
        expected = TASKS[task].formula(tensors, slice(None))
        launch(tensors)
        if not all(torch.allclose(tensors[name].double(), y, **TOLERANCES) for name, (y, _) in expected.items()):
            return False
    return True
