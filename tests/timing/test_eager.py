"""An added task's own code, rebuilt from its spec, and the check of outputs against it."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from tfe_trl.datasets_builder.added.task import Code, task_of
from tfe_trl.reward.timing import SoundnessAlarm, TimingFailed
from tfe_trl.reward.timing.agreement import compare_all, draw_inputs
from tfe_trl.reward.timing.eager import rebuilt
from tfe_trl.spec.problem import Operation, TensorRef

CPU = torch.device("cpu")


def written_in_place(x):
    y = torch.zeros(x.shape[0], 9, device="cuda")
    y[:, 1:7] = x[:, 0, 0]
    return y.mul_(3).relu_()


CODE = {
    "layers": nn.Sequential(
        nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(24, 3)
    ),
    "attention": lambda x: (
        F.scaled_dot_product_attention(x, x, x, is_causal=True).transpose(1, 2).contiguous().view(x.shape[0], -1)
    ),
    "constants": lambda x: torch.min(x, torch.tensor(0.5)) * torch.tensor([1.0, 2, 3, 4, 5, 6]),
    "several": lambda x: (x.max(1).values, x.argmax(-1), {"total": x.sum(), "signs": x > 0}),
    "named": lambda x: F.gelu(torch.einsum("bchw,bchv->bwv", x, x), approximate="tanh").to(torch.bfloat16),
    "masked": lambda x: torch.cat(x.chunk(2, 1)[::-1], 2).masked_fill(torch.arange(6) > 3, -torch.inf).softmax(-1),
    "in place": written_in_place,
    "cancelled": lambda x: F.instance_norm(x + 5).mean((2, 3)),
}


def added(name):
    free = None if name == "several" else ({0: Dim("B", min=2, max=64)},)
    return task_of("mine@1.0:code", Code(CODE[name], (torch.randn(8, 4, 6, 6),), free))


def by_the_code(name, spec, inputs, monkeypatch):
    zeros = torch.zeros
    monkeypatch.setattr(torch, "zeros", lambda *shape, device=None: zeros(*shape))
    state = {
        path: inputs[x.name].clone().view(()) if x.is_0d else inputs[x.name].clone()
        for path, x in spec.module.parameters.items()
    }
    (x,) = (inputs[given.name] for given in spec.module.arguments.values())
    results = torch.func.functional_call(CODE[name], state, x) if state else CODE[name](x)
    return dict(zip(spec.outputs, map(torch.atleast_1d, torch.utils._pytree.tree_leaves(results)), strict=True))


@pytest.mark.parametrize("name", CODE)
def test_the_rebuilt_code_is_the_users_at_each_timing_shape(name, monkeypatch):
    whole = added(name)
    assert whole.timing_shapes == ([{}] if name == "several" else [{"B": 8}, {"B": 5}])
    for spec in map(whole.timed_at, range(len(whole.timing_shapes))):
        inputs = draw_inputs(spec, spec.timing_shape, torch.Generator().manual_seed(0))
        outputs = by_the_code(name, spec, inputs, monkeypatch)
        assert all(map(torch.equal, rebuilt(spec, CPU)(*inputs.values()), outputs.values()))
        assert compare_all(spec, spec.timing_shape, inputs, outputs) < 0.5
        for wrong, y in outputs.items():
            off = y.clone()
            off.view(-1)[-1] = ~y.view(-1)[-1] if not y.is_floating_point() else y.abs().max() * 2 + 0.01
            with pytest.raises(SoundnessAlarm, match=wrong):
                compare_all(spec, spec.timing_shape, inputs, outputs | {wrong: off})


def test_library_calls_are_kept_whole_so_that_eager_picks_its_own_kernels():
    names = {
        operation.name for name in ("layers", "attention") for operation in added(name).module.graphs[0].operations
    }
    assert names >= {"conv2d.default", "batch_norm.default", "linear.default", "scaled_dot_product_attention.default"}


def test_where_everything_cancels_another_order_of_the_sums_raises_no_alarm():
    spec = added("cancelled")
    inputs = draw_inputs(spec, spec.timing_shape, torch.Generator().manual_seed(0))
    assert compare_all(spec, spec.timing_shape, inputs, {"Y": torch.full((8, 4), 2e-5)}) < 1


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("from_file.default", {"filename": "made", "shared": True, "size": 4}),
        ("save.default", {"item": TensorRef("X"), "filename": "made"}),
        ("_reshape_alias.default", {"self": TensorRef("X"), "size": [9999], "stride": [99]}),
        ("__class__.mro", {}),
        ("nothing.default", {}),
        ("relu.default", {"self": TensorRef("_7")}),
        ("relu.default", {"self": "torch.save"}),
    ],
)
def test_a_spec_can_name_only_public_operations_on_its_own_tensors(name, arguments):
    spec = added("constants").timed_at(0)
    graph = replace(spec.module.graphs[0], operations=(Operation(name, arguments),), outputs=(TensorRef("_0"),))
    with pytest.raises(TimingFailed, match="not valid"):
        rebuilt(replace(spec, module=replace(spec.module, graphs=(graph,))), CPU)
