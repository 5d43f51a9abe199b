"""Each kind of PyTorch code becomes a spec that computes what the code does, or is refused with its reason."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from tfe_trl.datasets_builder.added.task import Code, task_of
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch import derive
from tfe_trl.datasets_builder.pytorch.dataflow import flatten
from tfe_trl.spec.text import with_roundings
from tfe_trl.terms import build as t
from tfe_trl.terms.evaluate import evaluate

B, L = Dim("B", min=1, max=512), Dim("L", min=1, max=4096)
_random = torch.Generator().manual_seed(0)
ROWS, OTHER, LINES, PLANES, BLOCKS = (
    torch.randn(shape, generator=_random) for shape in ((4, 6), (4, 6), (2, 6, 9), (2, 6, 7, 8), (2, 2, 4, 5, 6))
)
POSITIVE, MASK, IDS = ROWS.sigmoid(), OTHER > 0, torch.tensor([5, 0, 2, 2])


def task(code, *examples, shapes=None, ranges=None):
    return task_of("mine:f", Code(code, examples, shapes, ranges))


def huge(*shape):
    return torch.empty(shape, device="meta")


def shifted(x):
    y = torch.empty_like(x)
    y[:, 1:] = x[:, :-1]
    y[:, 0] = 1
    y[y < 0] = 0
    return y.mul_(2)


KINDS = {
    "activations": (lambda x: F.hardswish(x) + F.mish(x) * F.selu(x) - F.gelu(x) + F.logsigmoid(x), ROWS),
    "powers": (lambda x: x**1.5 + x**0.3 + 2**x, POSITIVE),
    "scalars and masks": (lambda x, mask, scale: torch.where(mask & (x > 0), x * scale, -1), ROWS, MASK, 0.1),
    "constants": (lambda x: torch.min(x, torch.tensor(0.5, device="cuda" if x.is_cuda else "cpu")), ROWS),
    "reductions": (lambda x: (x.sum((0, 2)), x.amin(1), x.std(), x.logsumexp((1, 3)), x.norm(dim=2)), PLANES),
    "positions": (lambda x: (x.argmax(1), x.argmin(), *x.max(0)), ROWS),
    "counts": (lambda x: ((x > 0).sum(1), (x > 0).all(0), x > 1), ROWS),
    "scans": (lambda x: (x.flip(1).cumsum(1).flip(1), x.cumprod(0), x.cummax(1).values), ROWS),
    "products": (lambda x, y: torch.einsum("bij,ki->bkj", x, y) * (y @ y[0])[:, None], LINES, ROWS),
    "convolution": (nn.Conv2d(6, 4, (3, 2), stride=(2, 1), padding=1, dilation=(1, 2), groups=2), PLANES),
    "transposed": (nn.ConvTranspose1d(6, 4, 3, 2, padding=1, output_padding=1, groups=2, dilation=2), LINES),
    "in three dimensions": (nn.Sequential(nn.Conv3d(2, 3, 2), nn.ReLU(True), nn.MaxPool3d(2)), BLOCKS),
    "reflected": (nn.Conv1d(6, 2, 3, padding=1, padding_mode="reflect"), LINES),
    "max pool": (nn.MaxPool2d(3, 2, 1, dilation=2, ceil_mode=True), PLANES),
    "average pool": (nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), PLANES),
    "adaptive pool": (nn.AdaptiveAvgPool2d((4, 3)), PLANES),
    "batch statistics": (nn.BatchNorm2d(6), PLANES),
    "running statistics": (nn.BatchNorm1d(6).eval(), LINES),
    "instance norm": (nn.InstanceNorm1d(6, affine=True), LINES),
    "group and layer norm": (nn.Sequential(nn.GroupNorm(3, 6), nn.LayerNorm((6, 9))), LINES),
    "layouts": (lambda x: torch.cat([x.T.reshape(4, 6), x.roll(2, 1)[:, ::2], x[:, [-1, 2]]], 1), ROWS),
    "writes": (shifted, ROWS),
    "gathers": (lambda x, i: (x.gather(1, i[:, None]), x[:, i], x.T.index_add(0, i, x[:, :4])), ROWS, IDS),
    "losses": (lambda x, i: {"a": F.cross_entropy(x, i), "b": [F.smooth_l1_loss(x, x.T.reshape(4, 6))]}, ROWS, IDS),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), PLANES),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_spec_gives_what_the_code_itself_does(kind):
    code, *examples = KINDS[kind]
    spec = task(code, *examples)
    held = code.state_dict() if isinstance(code, nn.Module) else {}
    named = [*zip(spec.module.arguments.values(), examples, strict=True)]
    named += [(ref, held[path]) for path, ref in spec.module.parameters.items()]
    inputs = {ref.name: np.atleast_1d(x.numpy().copy()) for ref, x in named if isinstance(x, torch.Tensor)}

    def read(name, index):
        return inputs[name][tuple(np.clip(i, 0, n - 1) for i, n in zip(index, inputs[name].shape, strict=True))]

    for ref, result in zip(flatten(spec.module.returns), flatten(code(*examples)), strict=True):
        y = spec.outputs[ref.name]
        grid = np.ix_(*map(range, spec.extents(y.shape, {})))
        values, _ = evaluate(y.value, dict(zip(y.index, grid, strict=True)), read)
        assert values.shape == (result.shape or (1,)) and ref.is_0d == (not result.shape)
        np.testing.assert_allclose(values, result.detach().double().numpy(), rtol=1e-4, atol=1e-5)


def test_free_dimensions_stay_symbols():
    spec = task(lambda x: x.cumsum(1)[:, ::2] / x.shape[0], ROWS, shapes={"x": {0: B, 1: L}})
    assert spec.formula == "Y[i0, i1] = sum(X[i0, k] for k in range(2 * i1 + 1)) / B"
    assert spec.extents(spec.outputs["Y"].shape, {"B": 3, "L": 9}) == (3, 5)
    assert spec.timing_shape == {"B": 4, "L": 6}


def test_two_free_axes_come_apart_again_after_a_product():
    spec = task(nn.Linear(9, 3, bias=False), LINES, shapes=({0: B, 1: L},))
    assert spec.formula == "Y[i0, i1, i2] = sum(INPUT[i0, i1, k] * WEIGHT[i2, k] for k in range(9))"


def test_a_free_axis_may_be_indexed_by_its_own_positions():
    spec = task(lambda x, ids: x[torch.arange(x.shape[0]), ids], ROWS, IDS, shapes=({0: B}, {0: B}))
    assert spec.formula == "Y[i0] = X[i0, IDS[i0]]"


def test_a_derived_dimension_and_a_tensor_of_its_name():
    spec = task(lambda b: b[::2] - b[1::2], ROWS, shapes=({0: 2 * Dim("b", max=2)},))
    assert spec.formula == "Y[i0, i1] = B_2[2 * i0, i1] - B_2[2 * i0 + 1, i1]"
    assert (spec.domains["B"].lo, spec.domains["B"].hi) == (1, 2)


def test_a_huge_problem_needs_no_data():
    with torch.device("meta"):
        module = nn.Sequential(nn.Linear(2**16, 2**15), nn.GroupNorm(512, 2**15))
    spec = task(module, huge(2**20, 2**16))
    assert math.prod(spec.extents(spec.outputs["Y"].shape, {})) == 2**35
    assert "range(65536)" in spec.formula and module[1].num_groups == 512


def test_a_long_chain_is_stored_and_printed_as_a_graph():
    def chain(x):
        for _ in range(40):
            x = x * x.sigmoid()
        return x

    assert len(task(chain, ROWS).formula) < 2000


def test_the_steps_that_the_code_rounds_are_marked():
    spec = task(lambda x, y: x.float().exp().tanh().bfloat16() * y + y, ROWS.bfloat16(), OTHER.bfloat16())
    assert with_roundings(spec.as_modelled("Y_2")) == "bf16(bf16(bf16(tanh(exp(X[i0, i1]))) * Y[i0, i1]) + Y[i0, i1])"


def test_a_module_is_left_as_it_was():
    module = nn.BatchNorm1d(6)
    assert task(module, ROWS).module.training is True
    assert module.num_batches_tracked == 0 and type(module.running_mean) is torch.Tensor


@pytest.mark.parametrize(
    ("code", "example", "ends"),
    [
        (torch.relu, POSITIVE, (-100, 100)),
        (torch.relu, torch.tensor([0.5, -250.5]), (-251, 251)),
        (torch.exp, ROWS, (-80, 80)),
        (lambda x: x.exp().argmax(1), ROWS, (-80, 80)),
        (lambda x: x.T.cumprod(0), huge(4, 4000), (-1, 1)),
        (torch.sqrt, POSITIVE, (0, 100)),
        (torch.log, POSITIVE, (2.0**-24, 100)),
        (lambda x: torch.where(x > 0, x.sqrt(), x.exp()), POSITIVE, (-100, 100)),
        (lambda x: F.conv1d(x, x, padding=1).softmax(1), LINES, (-100, 100)),
        (lambda x: x / x.norm(), ROWS, (-100, 100)),
        (lambda x: x * x * x, ROWS.half(), (-30, 30)),
        (nn.Embedding(10, 3), IDS, (0, 9)),
    ],
)
def test_a_range_is_narrowed_only_to_keep_the_result_finite(code, example, ends):
    first = next(iter(task(code, example).inputs.values()))
    assert (first.lo, first.hi) == ends


def test_given_ranges_and_parameters():
    spec = task(nn.Linear(6, 3), ROWS, ranges={"input": (-0.5, 1e4), "bias": (0, 1)})
    assert [(x.lo, x.hi) for x in spec.inputs.values()] == [(-0.5, 10000), (-4, 4), (0, 1)]


def test_an_ignored_target_of_the_example_is_in_the_range():
    targets = task(lambda x, targets: F.cross_entropy(x, targets), ROWS, torch.tensor([1, -100, 3, 0])).inputs[
        "TARGETS"
    ]
    assert (targets.lo, targets.hi, targets.also) == (0, 5, (-100,))


class Counter(nn.Module):
    def __init__(self, is_in_a_buffer):
        super().__init__()
        self.register_buffer("total", torch.zeros(6))
        self.is_in_a_buffer, self.calls = is_in_a_buffer, 0

    def forward(self, x):
        self.calls += not self.is_in_a_buffer
        return x * self.calls + (self.total.add_(x[0]) if self.is_in_a_buffer else 0)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (lambda x: x.sort().values, r"uses sort.*line \d+ of test_added_code.py"),
        (lambda x: x.no_such_method(), r"AttributeError.*line \d+ of test_added_code.py"),
        (lambda x: x if x.sum() > 0 else -x, "reads a tensor's values"),
        (lambda x: x[x > 0], "takes a shape from them"),
        (lambda x: x + torch.rand_like(x), "rand_like, whose result is random"),
        (nn.Dropout(0.1), "dropout in training mode"),
        (lambda x: x.relu_(), "writes to its input x"),
        (Counter(True), "keeps state between calls, in total"),
        (Counter(False), "keeps state between calls, in calls"),
        (lambda x: x + torch.empty_like(x), "has not written"),
        (lambda x: x.long(), "converts to torch.int64"),
        (lambda x: x.double(), "its result is torch.float64"),
        (lambda x: (x > 0).to(torch.int8) * 100 * 2, "may overflow torch.int8"),
        (lambda x: (x, 3), "must return a tensor"),
        (lambda x: 1 / x, "a divisor may be zero"),
        (lambda x: x * 2 if x.shape[0] > 100 else x, r"only if B <= 100.*line \d+"),
        (lambda x: x * len(x), "only if B == 4"),
        (lambda x: x * 2 if x.shape[0] == 1 else x, "where B = 1, the formula .* differs"),
        (lambda x: x * 2 if x.shape[0] == 3 else x, "where B = 3, the formula .* differs"),
        (lambda x: x.squeeze(), "where B = 1, its results have other shapes"),
    ],
)
def test_code_that_is_no_task_is_refused_with_the_reason(code, reason):
    with pytest.raises(Untraceable, match=reason):
        task(code, ROWS, shapes=({0: B},))


def test_a_branch_at_one_row_shows_in_a_huge_problem_too():
    with pytest.raises(Untraceable, match="where B = 1"):
        task(lambda x: x * (2 if x.shape[0] == 1 else 3), huge(4, 2**30), shapes=({0: B},))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"ranges": {"xx": (0, 1)}}, "no tensor xx.*did you mean x"),
        ({"ranges": {"x": (1, 0)}}, "must be .least, greatest"),
        ({"ranges": {"x": (-1000, 1000)}}, "may not be finite.*x in -1000..1000"),
        ({"ranges": {"ids": (0, 6)}}, "index in 0..6 may lie outside an axis of 6"),
        ({"shapes": {"y": {0: B}}}, "no argument y"),
        ({"shapes": {"x": {2: B}}}, "no axis 2"),
        ({"shapes": {"x": {0: Dim.AUTO}}}, "needs a named Dim"),
        ({"shapes": {"x": {0: Dim("B", min=8)}}}, "has the size 4"),
        ({"shapes": {"x": {0: B, 1: B}}}, "another size"),
    ],
)
def test_bad_ranges_and_shapes_are_refused(options, reason):
    with pytest.raises(Untraceable, match=reason):
        task(lambda x, ids: x.exp().index_select(1, ids), ROWS, IDS, **options)


def reads_one_further(rule):
    return lambda it, out, index, *args: rule(it, out, (*index[:-1], t.add(index[-1], 1)), *args)


def takes_the_last_of_equals(rule):
    def wrong(it, out, index, x, axis):
        flipped = type(x)(x.data, 0)
        last = t.sub(it.shape(x)[axis], 1)
        it.leaves[flipped] = lambda place: it.at(x, (place[0], t.sub(last, place[1])))
        return t.sub(last, rule(it, out, index, flipped, axis))

    return wrong


@pytest.mark.parametrize(
    ("operation", "fault", "code", "example"),
    [
        ("convolution", reads_one_further, nn.Conv1d(6, 2, 3, padding=1), LINES),
        ("convolution", reads_one_further, nn.Conv2d(64, 32, 3, padding=1), huge(256, 64, 512, 512)),
        ("tanh", lambda rule: lambda *args: t.mul(rule(*args), t.real("1.000001")), torch.tanh, ROWS),
        ("clamp", lambda rule: lambda it, out, index, x, *_: it.at(x, index), lambda x: x.clamp(max=50), PLANES),
        ("argmax", takes_the_last_of_equals, lambda x: x.argmax(1), ROWS),
        ("native_layer_norm", lambda rule: lambda *args: rule(*args[:-1], 1e-6), nn.LayerNorm(6), huge(2**24, 6)),
    ],
)
def test_the_check_against_torch_finds_a_wrong_rule(monkeypatch, operation, fault, code, example):
    monkeypatch.setitem(derive.RULES, operation, fault(derive.RULES[operation]))
    with pytest.raises(Untraceable, match="differs from torch's result"):
        task(code, example)


def test_a_rule_that_is_wrong_only_at_large_sizes_is_found_by_its_outline(monkeypatch):
    right = derive.RULES["relu"]

    def wrong(it, out, index, x):
        return it.at(x, index) if out.shape[0] > 2000 else right(it, out, index, x)

    monkeypatch.setitem(derive.RULES, "relu", wrong)
    with pytest.raises(Untraceable, match="does not run the same on smaller tensors"):
        task(torch.relu, huge(2**30))
