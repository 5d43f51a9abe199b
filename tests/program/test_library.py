"""Calls that a task lets an answer leave to torch."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from program.samples import AFFINE, HEAD, LAUNCH, NEW, program
from torch import nn

from tfe_trl.datasets_builder.added.task import Code, task_of


def allowing(task, *library):
    return replace(task, module=replace(task.module, library=library))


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
        ("all", "return y", "return torch.relu(y)", "MISMATCH"),
        ("convolution", "return y", "return torch.relu(y)", "INVALID"),
        ("all", "return y", "return nn.functional.gelu(y, approximate='tanh')", "MISMATCH"),
        ("all", "return y", "return torch.sin(y)", "UNSUPPORTED"),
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


AFTER_A_KERNEL = f"""{HEAD}import torch.nn.functional as F

@triton.jit
def copy(X, Y, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(Y + i, tl.load(X + i, i < n), i < n)

class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.LAYER

    def forward(self, x):
        y = torch.empty_like(x)
        copy[(triton.cdiv(x.numel(), 256),)](x, y, x.numel())
        return self.layer(y)
"""


class OneLayer(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = eval(f"nn.{layer}")

    def forward(self, x):
        return self.layer(x.clone())


@cache
def layer_task(layer, training=True):
    free = {"x": {0: torch.export.Dim("B", min=1, max=64)}}
    ranges = {"layer.running_var": (0.1, 4)} if not training else None
    code = Code(OneLayer(layer).train(training), (torch.randn(2, 4, 7, 6),), free, ranges)
    return allowing(task_of("mine@1.0:layer", replace(code, constructor=())), "all")


NEIGHBOURS = {
    "ReLU(True)": "ReLU6(True)",
    "LeakyReLU(0.2)": "LeakyReLU()",
    "ELU()": "SELU()",
    "SELU()": "ELU(1.67)",
    "GELU()": "SiLU()",
    "GELU('tanh')": "GELU()",
    "Sigmoid()": "Hardsigmoid()",
    "Tanh()": "Softsign()",
    "Softsign()": "Hardtanh()",
    "SiLU()": "Mish()",
    "Mish()": "SiLU()",
    "Softplus(2)": "Softplus()",
    "Hardswish()": "SiLU()",
    "Hardsigmoid()": "Sigmoid()",
    "Hardtanh(-2, 0.5)": "Hardtanh(-2, 0.51)",
    "Softmax(1)": "Softmax(2)",
    "LogSoftmax(-1)": "Softmax(-1)",
    "MaxPool2d(2)": "AvgPool2d(2)",
    "MaxPool2d(3, 2, 1)": "MaxPool2d((3, 2), 2, (1, 0))",
    "AvgPool2d(3, 1, 1)": "AvgPool2d(3, 1, 1, count_include_pad=False)",
    "AvgPool2d(2, ceil_mode=True)": "AvgPool2d(2, ceil_mode=True, divisor_override=4)",
    "AdaptiveAvgPool2d(1)": "AdaptiveMaxPool2d(1)",
    "AdaptiveMaxPool2d(3)": "MaxPool2d(2)",
    "LayerNorm(6)": "LayerNorm(6, 1e-3)",
    "RMSNorm(6, 1e-5)": "LayerNorm(6, bias=False)",
    "GroupNorm(2, 4)": "GroupNorm(4, 4)",
    "BatchNorm2d(4)": "InstanceNorm2d(4, affine=True)",
    "InstanceNorm2d(4)": "GroupNorm(2, 4, affine=False)",
}


@pytest.mark.parametrize(("layer", "wrong"), NEIGHBOURS.items())
def test_a_layer_means_what_it_does_in_a_spec(proved, layer, wrong):
    assert proved(AFTER_A_KERNEL.replace("LAYER", layer), layer_task(layer)).kind == "QUICK"
    assert proved(AFTER_A_KERNEL.replace("LAYER", wrong), layer_task(layer)).kind == "UNPROVED"


def test_a_batch_norm_is_in_the_tasks_mode(judged):
    source, task = AFTER_A_KERNEL.replace("LAYER", "BatchNorm2d(4)"), layer_task("BatchNorm2d(4)", False)
    assert judged(source, task).kind == "QUICK"
    assert judged(source.replace("2d(4)", "2d(4, track_running_stats=False)"), task).kind == "MISMATCH"


def test_statistics_that_move_at_one_shape_are_not_read_at_another(judged):
    call = "F.batch_norm(y, self.layer.running_mean, self.layer.running_var, training=len(x) > 8)"
    source = AFTER_A_KERNEL.replace("LAYER", "BatchNorm2d(4)").replace("self.layer(y)", call)
    assert "no other use" in judged(source, layer_task("BatchNorm2d(4)", False)).message


@pytest.mark.parametrize("layer", ["ReLU()", "MaxPool2d(2)"])
@pytest.mark.parametrize("hidden", ["float('nan')", "tl.load(X + i, i < 0)"])
def test_a_maximum_of_the_library_hides_no_nan(proved, layer, hidden):
    stored = f"tl.where(i % 2 == 0, {hidden}, tl.load(X + i, i < n))"
    source = AFTER_A_KERNEL.replace("LAYER", layer).replace("tl.load(X + i, i < n)", stored)
    assert proved(source, layer_task(layer)).verdict != "PASS"


@pytest.mark.parametrize(
    ("operand", "kind"),
    [
        ("torch.full_like(y, 9.0)", "QUICK"),
        ("torch.full_like(y, math.inf)", "UNSUPPORTED"),
        ("torch.full_like(y, 3e38) * 2", "UNSUPPORTED"),
        ("torch.empty_like(y)", "UNSUPPORTED"),
    ],
)
def test_a_call_takes_finite_operands_even_where_its_result_is_not_used(proved, operand, kind):
    source = AFTER_A_KERNEL.replace("LAYER", "ReLU()").replace("return", f"F.gelu({operand}); return")
    assert proved(source, layer_task("ReLU()")).kind == kind


@pytest.mark.parametrize(("end", "passes"), [(-51.0, True), (-50.0000001, False)])
def test_a_calls_numbers_are_rounded_to_fp32(proved, end, passes):
    stored = "tl.where(tl.load(Y + i, i < n) < -50, tl.load(X + i, i < n), 0.0)"
    source = AFTER_A_KERNEL.replace("LAYER", "ReLU()").replace("tl.load(X + i, i < n)", stored)
    source = source.replace("empty_like(x)", f"full_like(x, -99.0).clamp(min={end})")
    assert (proved(source, layer_task("ReLU()")).kind == "QUICK") == passes


@pytest.mark.parametrize(
    ("layer", "library", "kind"),
    [
        ("ReLU(True)", "relu", "QUICK"),
        ("Softmax(1)", "_softmax", "QUICK"),
        ("MaxPool2d(2)", "max_pool2d_with_indices", "QUICK"),
        ("MaxPool2d(2)", "avg_pool2d", "INVALID"),
        ("GroupNorm(2, 4)", "native_group_norm", "QUICK"),
        ("GroupNorm(2, 4)", "native_layer_norm", "INVALID"),
    ],
)
def test_a_call_is_allowed_by_its_name_in_aten(judged, layer, library, kind):
    assert judged(AFTER_A_KERNEL.replace("LAYER", layer), allowing(layer_task(layer), library)).kind == kind
