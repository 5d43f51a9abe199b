"""Each library call and layer, as it is read, against torch in float64: values, shapes, strides and what is overwritten."""

import json

import numpy as np
import pytest
import torch
from program.samples import HEAD
from torch import nn

from tfe_trl.answer.binding.entry import scratch_of
from tfe_trl.answer.binding.places import Refusal
from tfe_trl.answer.binding.shapes import Box
from tfe_trl.answer.program import layers
from tfe_trl.answer.program.calling import Caller
from tfe_trl.answer.program.library.catalogue import MODELLED
from tfe_trl.answer.program.plan import _Planner
from tfe_trl.answer.program.steps import Copy, LibraryCall, refusing_at
from tfe_trl.spec import host_code
from tfe_trl.spec.encoding import read_candidate, solution_data
from tfe_trl.spec.problem import Input, Launch, Module, Output, Problem, TensorRef
from tfe_trl.spec.solution import Candidate, Solution
from tfe_trl.terms import build as t
from tfe_trl.terms.evaluate import evaluate

ROW, LINES, IMAGES, VOLUMES = (3, 7), (2, 4, 9), (2, 4, 7, 6), (2, 2, 4, 5, 6)
CHANNELS = (4,)


class Case:
    """`call` is of the tensors a, b, c and so on, which are copies of the inputs, and of `layer`."""

    def __init__(self, call, shapes, layer="None", training=True):
        names = "abcde"[: len(shapes)]
        self.source = f"""{HEAD}import torch.nn.functional as F
class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = {layer}
    def forward(self, {", ".join(names)}):
        {"; ".join(f"{name} = {name}.clone()" for name in names)}
        layer = self.layer
        {call if "y = " in call else f"y = {call}"}
        return y, a
"""
        torch.manual_seed(0)
        exec(self.source, scope := {})
        self.module, self.training = scope["ModelNew"]().double().train(training is not False), training
        self.arguments = {name: 3 * torch.randn(shape, dtype=torch.float64) for name, shape in zip(names, shapes, strict=True)}
        self.own = {path: x.uniform_(0.5, 2).clone() for path, x in self.module.state_dict().items() if x.is_floating_point()}

    def by_torch(self):
        with torch.no_grad():
            return self.module(*self.arguments.values())

    def task(self, results):
        def sizes(x):
            return tuple(map(t.integer, x.shape or (1,)))

        parameters = {path: TensorRef(path.replace(".", "_")) for path in self.own}
        inputs = {name: Input(sizes(x), "f32", -100, 100) for name, x in self.tensors().items()}
        outputs = {name: Output(sizes(y), "f32", (), t.ZERO) for name, y in zip("YZ", results, strict=True)}
        returns = tuple(TensorRef(name, not y.shape) for name, y in zip("YZ", results, strict=True))
        buffers = tuple(path for path in self.own if "running" in path)
        arguments = {name: TensorRef(name, not x.shape) for name, x in self.arguments.items()}
        module = Module("", (), arguments, parameters, returns, buffers, ("all",), training=self.training)
        return Problem("mine@1.0:call", "elementwise", inputs, outputs, {}, {}, {}, Launch((*inputs, *outputs), ()), module)

    def tensors(self):
        return self.arguments | {path.replace(".", "_"): x for path, x in self.own.items()}

    def read(self, results):
        task = self.task(results)
        self.caller = Caller(task, self.source)
        with refusing_at(None):
            return self.caller.call(Box.of(task))

    def as_timed(self, steps, outputs):
        """By the host code that is written for the steps, once they have been to another process."""
        task = self.caller.reader.task
        planner = _Planner(steps, outputs, Box.of(task), self.caller.reader)
        scratch = {name: scratch_of(storage) for storage, name in planner._scratch.items()}
        planned = tuple(planner.choices(step)[0].step for step in steps)
        idle = Solution("", Launch((*task.tensors, *scratch), (t.integer(1),), scratch=scratch), after=planned)
        candidate = read_candidate(task, json.loads(json.dumps(solution_data(Candidate(task, idle)))))
        shapes = {name: candidate.extents(x.shape, {}) for name, x in candidate.tensors.items()}
        shapes |= dict.fromkeys(host_code.placeholders(candidate), (0,))
        tensors = {name: torch.full(shape, torch.nan).double() for name, shape in shapes.items()}
        tensors |= {name: x.clone().view(shapes[name]) for name, x in self.tensors().items()}
        exec(host_code.function_source(candidate), scope := {})
        return scope["steps"](torch, [lambda *arguments: None], **tensors)

    def check(self):
        expected = self.by_torch()
        steps, outputs = self.read(expected)
        memory = {x: self.tensors()[x.name].numpy().reshape(x.shape) for step in steps for x in step.storages if x.name}
        for step in steps:
            memory[step.target.storage] = replayed(step, memory)
        for storage, name in outputs.items():
            wanted = expected["YZ".index(name)]
            np.testing.assert_allclose(memory[storage].reshape(wanted.shape), wanted, rtol=1e-8, atol=1e-9)
        for found, wanted in zip(self.as_timed(steps, outputs), expected, strict=True):
            np.testing.assert_allclose(found.reshape(wanted.shape), wanted, rtol=1e-8, atol=1e-9)
        *_, last = (step.target for step in steps if isinstance(step, LibraryCall) or step is steps[0])
        assert last.shape != expected[0].shape or last.strides == expected[0].stride()


def replayed(step, memory):
    shape = step.target.storage.shape
    grid = np.ix_(*map(np.arange, shape))
    if isinstance(step, Copy):
        window = step.window or [(0, size) for size in shape]
        block, source = np.ix_(*(np.arange(extent) for _, extent in window)), step.source
        result = memory.get(step.target.storage, np.zeros(shape)).copy()
        places = source.offset + sum(map(np.multiply, block, source.strides))
        result[tuple(slice(start, start + extent) for start, extent in window)] = memory[source.storage].ravel()[places]
        return result

    def read(name, index):
        operand = memory[step.operands[int(name)].storage]
        return operand[tuple(np.clip(i, 0, size - 1) for i, size in zip(index, operand.shape, strict=True))]

    return np.broadcast_to(evaluate(step.value, dict(zip(step.index, grid, strict=True)), read)[0], shape)


OF_ANY_SIGN = "neg abs exp tanh sigmoid erf relu reciprocal square".split()
POINTWISE = [
    *(form.format(name) for name in OF_ANY_SIGN for form in ("torch.{}(a)", "a.{}()", "a.{}_()")),
    *(form.format(name) for name in ("log", "sqrt", "rsqrt") for form in ("torch.{}(a.abs())", "a.abs().{}()", "a.abs_().{}_()")),
    *(f"F.{name}(a{more})" for name in "relu relu6 selu silu mish hardswish hardsigmoid".split() for more in ("", ", True")),
    *(f"F.{name}(a)" for name in "tanh sigmoid softsign leaky_relu elu gelu softplus hardtanh".split()),
    *(form.format(name) for name in ("clamp", "clip") for form in ("torch.{}(a, -1, 0.3)", "a.{}(max=0)", "a.{}_(2, 1)")),
    *(f"a ** {exponent}" for exponent in (0, 1, 2.0, 3, -2)),
    *(f"a.abs().pow({exponent})" for exponent in (0.5, -0.5, 2.5, 0.3)),
    *("torch.pow(a, 2)", "a.pow_(2)", "-a", "0.3 - a", "2 / a", "a.clamp(-math.inf, 1)", "torch.clamp(a, min=1, max=math.inf)"),
    *("F.leaky_relu(a, -2, inplace=True)", "F.elu(a, alpha=0.3, inplace=True)", "F.hardtanh(a, -2, 0.5, True)"),
    *("F.gelu(a, approximate='tanh')", "F.softplus(a, 2, 25)", "F.softplus(a, beta=0.5)"),
    *("y = F.relu(a, inplace=True); y.neg_()", "y = F.relu(a); y.neg_()", "a[1].relu_()", "y = a; y *= a", "y = 0; y += a; y.neg_()"),
    *("y = F.dropout(a, 0.3, False); y.neg_()", "y = F.dropout(a, 0.0); y.neg_()"),
]  # fmt: skip
PAIRS = [
    *(form.format(name) for name in "add sub mul div".split() for form in ("torch.{}(a, b)", "a.{}(b)", "a.{}_(b)")),
    *(form.format(name) for name in "max min maximum minimum".split() for form in ("torch.{}(a, b)", "b.{}(a)")),
    "y = a; y -= b",
]
REDUCTIONS = [
    *(form.format(name) for name in "sum mean amax amin logsumexp".split() for form in ("torch.{}(a, (-1, 0), keepdim=True)", "a.{}(dim=1)")),
    *(f"a.{name}()" for name in "sum mean max min".split()),
    *(form.format(name) for name in ("softmax", "log_softmax") for form in ("torch.{}(a, 1)", "a.{}(-1)", "F.{}(a, dim=0)")),
    *("torch.max(a, 1)[0]", "a.min(dim=-1, keepdim=True).values", "values, _ = torch.min(a, 0, True); y = values"),
]  # fmt: skip
FUNCTIONS = [
    *((call, [ROW]) for call in POINTWISE),
    *((call, [LINES, (4, 1)]) for call in PAIRS),
    *((call, [LINES]) for call in REDUCTIONS),
    ("F.softmax(a, 1)", [(3, 1)]),
    ("a.logsumexp(1)", [(3, 1)]),
    ("a.min(1)[0]", [(3, 1)]),
    ("F.relu(a, True)", [()]),
    ("F.linear(a, b, c)", [(2, 3, 5), (4, 5), (4,)]),
    ("a @ b", [(2, 1, 3, 5), (4, 5, 2)]),
    ("torch.matmul(a, b.t()).matmul(b)", [(3, 5), (4, 5)]),
    ("torch.mm(a, b).mm(b)", [(3, 4), (4, 4)]),
    ("torch.bmm(a, b).bmm(c)", [(2, 3, 1), (2, 1, 4), (2, 4, 2)]),
    ("F.conv1d(a, b, None, 2, 3, 2)", [(2, 3, 9), (4, 3, 3)]),
    ("F.conv2d(a, b, c, stride=(2, 1), padding=(0, 2), groups=2)", [(1, 4, 7, 5), (6, 2, 3, 2), (6,)]),
    ("F.conv3d(a, b, padding=1)", [VOLUMES, (1, 2, 2, 1, 3)]),
    ("F.conv_transpose1d(a, b, groups=4)", [LINES, (4, 1, 2)]),
    ("F.conv_transpose2d(a, b, c, (3, 2), 1, (2, 0), 2, (1, 2))", [(2, 4, 3, 4), (4, 3, 2, 3), (6,)]),
    ("F.conv_transpose3d(a, b)", [(1, 2, 2, 3, 1), (2, 1, 2, 1, 3)]),
    ("F.max_pool1d(a, 3, 2, 1, 2, True)", [LINES]),
    ("F.max_pool1d(a, [2])", [ROW]),
    ("F.max_pool2d(a, (3, 2), None, (1, 0), ceil_mode=True)", [IMAGES]),
    ("F.max_pool2d(a, (2,), (3,), (1,), (2,))", [LINES]),
    ("F.max_pool3d(a, 2, (1, 2, 3), 1, (1, 2, 1), True)", [VOLUMES]),
    ("F.max_pool3d(a, (2,), (1,), (1,), (1,))", [VOLUMES]),
    ("F.avg_pool1d(a, 4, None, 2, True, False)", [LINES]),
    ("F.avg_pool2d(a, 3, None, 1, True)", [IMAGES]),
    ("F.avg_pool2d(a, (3, 2), 2, 1, True, divisor_override=5)", [IMAGES]),
    ("F.avg_pool2d(a, a.shape[2:])", [IMAGES]),
    ("F.avg_pool3d(a, (3,), (2,), (1,), ceil_mode=True, count_include_pad=False)", [VOLUMES]),
    ("F.adaptive_avg_pool1d(a, 4)", [LINES]),
    ("F.adaptive_avg_pool2d(a, 1)", [IMAGES]),
    ("F.adaptive_avg_pool3d(a, (3, 7, 1))", [VOLUMES]),
    ("F.adaptive_max_pool1d(a, (11,))", [ROW]),
    ("F.adaptive_max_pool2d(a, (3, 4), False)", [IMAGES]),
    ("F.adaptive_max_pool3d(a, 2)", [VOLUMES]),
    ("F.layer_norm(a, a.shape[1:], b, c, 0.1)", [LINES, (4, 9), (4, 9)]),
    ("F.layer_norm(a, [9], bias=b)", [LINES, (9,)]),
    ("F.rms_norm(a, (9,), b, 0.1)", [LINES, (9,)]),
    ("F.group_norm(a, 2, b, c, 0.1)", [IMAGES, CHANNELS, CHANNELS]),
    ("F.group_norm(a, 4, b)", [LINES, CHANNELS]),
    ("F.group_norm(a, 1)", [ROW]),
    ("F.batch_norm(a, None, None, None, b, True)", [IMAGES, CHANNELS]),
    ("F.batch_norm(a, b, c.abs(), d, e, eps=0.1)", [LINES, *[CHANNELS] * 4]),
    ("F.instance_norm(a, weight=b, eps=0.1)", [IMAGES, CHANNELS]),
    ("F.instance_norm(a, bias=b)", [LINES, CHANNELS]),
]


@pytest.mark.parametrize(("call", "shapes"), FUNCTIONS)
def test_a_call_is_what_torch_computes(call, shapes):
    Case(call, shapes).check()


def test_each_modelled_call_is_among_those():
    calls = " ".join(call for call, _ in FUNCTIONS)
    assert [path for path in MODELLED if f"{path.removeprefix('Tensor')}(" not in calls] == []


LAYERS = [
    *((f"{kind}()", ROW) for kind in "Identity Sigmoid Tanh Softsign GELU Softplus Hardtanh ELU LeakyReLU".split()),
    *((f"{kind}({inplace})", ROW) for kind in "ReLU ReLU6 SELU SiLU Mish Hardswish Hardsigmoid".split() for inplace in ("", True)),
    *((layer, ROW) for layer in ("LeakyReLU(0.2, True)", "ELU(0.3, True)", "GELU('tanh')", "Softplus(3)", "Hardtanh(-2, 3, True)")),
    *((layer, LINES) for layer in ("Softmax(1)", "LogSoftmax(dim=-1)", "Flatten()", "Flatten(0, 1)", "Dropout(0.0)", "Linear(9, 2)")),
    ("Conv1d(4, 2, 3, 2, 1, 2, 2)", LINES),
    ("Conv2d(4, 2, 3, bias=False)", IMAGES),
    ("Conv3d(2, 2, 2)", VOLUMES),
    ("ConvTranspose1d(4, 2, 3, 2, 1, 1, 2, True, 2)", LINES),
    ("ConvTranspose2d(4, 2, 2)", IMAGES),
    ("ConvTranspose3d(2, 1, 2)", VOLUMES),
    ("MaxPool1d(3, 2, 1, 2, False, True)", LINES),
    ("MaxPool2d([2, 3])", IMAGES),
    ("MaxPool3d(3, ceil_mode=True)", VOLUMES),
    ("AvgPool1d(2, padding=1, count_include_pad=False)", LINES),
    ("AvgPool2d(3, 2, 1, True, True, 4)", IMAGES),
    ("AvgPool3d(3, ceil_mode=True)", VOLUMES),
    *((f"Adaptive{kind}Pool{len(shape) - 2}d(3)", shape) for kind in ("Avg", "Max") for shape in (LINES, IMAGES, VOLUMES)),
    *((f"LayerNorm({given})", LINES) for given in ("9", "(4, 9), 0.1, False", "9, bias=False")),
    *((f"RMSNorm({given})", LINES) for given in ("9, 0.1", "[4, 9], 0.1, False")),
    *((f"GroupNorm({given})", IMAGES) for given in ("2, 4", "4, 4, 0.1, False")),
    ("BatchNorm1d(7)", ROW),
    ("BatchNorm1d(4, momentum=None)", LINES),
    ("BatchNorm2d(4, 0.1, affine=False)", IMAGES),
    ("BatchNorm3d(2, track_running_stats=False)", VOLUMES),
    ("InstanceNorm1d(4)", LINES),
    ("InstanceNorm2d(4, 0.1, affine=True)", IMAGES),
    ("InstanceNorm3d(2)", VOLUMES),
]  # fmt: skip


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("layer", "shape"), LAYERS)
def test_a_layer_is_what_torch_computes(layer, shape, training):
    Case("layer(a)", [shape], f"nn.{layer}", training).check()


@pytest.mark.parametrize(("layer", "training"), [("Dropout()", False), ("InstanceNorm1d(4, track_running_stats=True)", True)])
def test_a_layer_is_modelled_in_just_one_mode(layer, training):
    Case("layer(a)", [LINES], f"nn.{layer}", training).check()
    for other in (not training, None):
        assert refusal(Case("layer(a)", [LINES], f"nn.{layer}", other)).kind == "UNSUPPORTED"


def test_each_layer_is_among_those():
    assert layers.KINDS - {layer.partition("(")[0] for layer, _ in LAYERS} == {"Embedding"}


@pytest.mark.parametrize("layer", [layer for layer, _ in LAYERS])
def test_a_layers_settings_are_torchs(layer):
    kind, _, rest = layer.partition("(")
    made = layers.Layers().function(f"torch.nn.{kind}", *eval(f"(lambda *given, **named: (given, named))({rest.replace('[', '(').replace(']', ')')}"))
    real = eval(f"nn.{layer.replace('[', '(').replace(']', ')')}", {"nn": nn})
    settings = {name: x for name, x in made.attributes.items() if not isinstance(getattr(real, name), torch.Tensor)}
    assert repr(settings) == repr({name: getattr(real, name) for name in settings})


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("pool", ["max_pool1d(a, {}, {}, {}, 2, {})", "avg_pool1d(a, {}, {}, {}, {})", "avg_pool1d(a, {}, {}, {}, {}, False)"])
def test_small_pools_are_torchs_or_refused(pool, ceil_mode):
    checked = 0
    for length, taps, stride, padding in np.ndindex(5, 4, 3, 3):
        case = Case(f"F.{pool.format(taps + 1, stride + 1, padding, ceil_mode)}", [(1, 1, length + 1)])
        try:
            case.by_torch()
        except RuntimeError:
            assert refusal(case).kind == "UNSUPPORTED"
            continue
        try:
            checked += case.check() is None
        except Refusal as refused:
            assert refused.kind == "UNSUPPORTED"
    assert checked > 50


def refusal(case):
    with pytest.raises(Refusal) as raised:
        case.read([case.arguments["a"]] * 2)
    return raised.value


@pytest.mark.parametrize(
    "call",
    [
        *("F.softmax(a)", "F.softmax(a, 1, dtype=torch.float16)", "F.softplus(a, 1, 5)", "F.softplus(a, 0)", "F.gelu(a, 'tanh')"),
        *("F.gelu(a, approximate='sigmoid')", "F.relu(a, 1)", "torch.relu(a, True)", "a.gelu()", "torch.gelu(a)", "F.exp(a)"),
        *("F.hardtanh(a, 1, 0)", "a.clamp()", "a.clamp(b)", "a.clamp(math.inf)", "a.clamp(max=1e39)", "F.leaky_relu(a, 1e-50)"),
        *("a.half() - 1.0004", "70000 - a.half()", "torch.div(0.001, a.half())", "a.half() ** 4.015", "a.bfloat16() ** 3", "a * 1e-50"),
        *("a.half().logsumexp(1)", "F.softsign(a.half())"),
        *("a.half().clamp(max=1e5)", "a ** b", "2 ** a", "a ** 9", "torch.add(a, a, alpha=2)", "torch.exp(a, out=a)", "+a", "~a"),
        *("torch.maximum(a, 0)", "a.maximum_(a)", "a.add_(a[0])", "F.relu(a.transpose(2, 3))", "F.relu(a.int())"),
        *("a.max(1)[1]", "a.max(1).indices", "a.max(1)", "a.max((1, 2))", "a.amax((1, 1))", "a.amax(())", "a.max(keepdim=True)"),
        *("v, y = a.max(1)", "v, i = a.max(1); y = a + i", "F.dropout(a)", "F.dropout(a, 2, False)"),
        *("F.max_pool2d(a, 2, return_indices=True)", "F.max_pool2d(a, 2, padding=2)", "F.max_pool2d(a, 8)", "F.max_pool1d(a, 2)"),
        *("F.max_pool2d(a, 2, 0)", "F.avg_pool2d(a, 2, divisor_override=0)", "F.avg_pool1d(a[0], 2, divisor_override=None)"),
        *("F.avg_pool3d(a, 5, padding=2)", "F.adaptive_avg_pool2d(a, (None, 2))", "F.adaptive_avg_pool2d(a, (2,))"),
        *("F.adaptive_max_pool2d(a, 2, True)", "F.layer_norm(a, 6)", "F.layer_norm(a, (6,), eps=0)", "F.rms_norm(a, (6,))"),
        *("F.group_norm(a, 2, None, b)", "F.group_norm(a, 2, b.half())", "F.group_norm(b.view(1, 4), 4)"),
        *("F.batch_norm(b.view(1, 4), None, None, training=True)", "F.batch_norm(a, None, None, training=True, momentum=None)"),
        *("F.instance_norm(b.view(1, 4, 1))", "F.instance_norm(a, b, b, use_input_stats=False)"),
    ],
)  # fmt: skip
def test_what_is_not_modelled_is_unsupported(call):
    assert refusal(Case(call, [IMAGES, CHANNELS])).kind == "UNSUPPORTED"


@pytest.mark.parametrize(
    ("call", "layer"),
    [
        *((call, "None") for call in ("F.layer_norm(a, (7,))", "F.layer_norm(a, (6,), b)", "F.group_norm(a, 3)", "b[:1].add_(a)")),
        ("F.batch_norm(a, None, None)", "None"),
        *(("layer(a)", f"nn.{layer}") for layer in ("BatchNorm1d(4)", "BatchNorm3d(4)", "BatchNorm2d(3)", "InstanceNorm1d(4)")),
    ],
)  # fmt: skip
def test_what_torch_refuses_is_invalid(call, layer):
    case = Case(call, [IMAGES, CHANNELS], layer)
    with pytest.raises((RuntimeError, ValueError)):
        case.by_torch()
    assert "would fail" in str(refusal(case))


@pytest.mark.parametrize(
    "call",
    [
        "y = layer(a); a = a + layer.running_mean[0]",
        "a = a * layer.running_var[0]; y = layer(a)",
        "F.batch_norm(layer(a), layer.running_mean, layer.running_var)",
        "F.batch_norm(a, layer.weight, layer.bias, training=True)",
        "F.batch_norm(a, b, b.clone(), training=True)",
        "F.batch_norm(a, layer.running_mean, None, training=True)",
        "F.instance_norm(a, layer.running_mean, layer.running_var, layer.running_var)",
        "layer.running_mean.relu_()",
    ],
)
def test_running_statistics_that_move_have_no_other_use(call):
    assert refusal(Case(call, [IMAGES, CHANNELS], "nn.BatchNorm2d(4)")).kind == "UNSUPPORTED"
