"""How programs and added tasks are paid: over which shapes and configs, against what, and with which check on the GPU."""

import importlib
import json
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from program.samples import AFFINE, HEAD, KERNEL, NORM, NORM_PROGRAM
from program.test_corpus import LABELS, ROOT, task
from timing.problems import needs_gpu
from torch.export import Dim

import tfe_trl as tfe
from tfe_trl.datasets_builder.adaptation import over_domains
from tfe_trl.datasets_builder.baseline import baseline
from tfe_trl.reward import timing
from tfe_trl.reward.timing.agreement import compare_all, draw_inputs
from tfe_trl.spec.encoding import dumps, loads
from tfe_trl.spec.settings import Span

CONFIGS = "@triton.autotune([triton.Config({'BLOCK': 128}), triton.Config({'BLOCK': 256})], key=[])\n"
BY_SIZE = f"""{HEAD}
{CONFIGS}{KERNEL}

def forward(x, scale, shift):
    y, n = torch.empty_like(x), x.numel()
    if x.shape[0] > 100:
        y.zero_()
    affine[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, scale, shift, y, n)
    return y
"""
BEHIND_A_CONVOLUTION = f"""{HEAD}
@triton.jit
def doubled(Y, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(Y + i, 2 * tl.load(Y + i, i < n), i < n)

def forward(x, w):
    y = torch.nn.functional.conv2d(x, w).relu_()
    doubled[(triton.cdiv(y.numel(), 256),)](y, y.numel())
    return y
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("TFE_PROJECT", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in [name for name in sys.modules if name.partition(".")[0] == "winners"]:
        del sys.modules[name]


def affine(**options):
    examples, free = (torch.randn(512, 24), torch.randn(24), torch.randn(24)), {0: Dim("B", min=2, max=4096)}
    return tfe.spec.add(
        "mine:affine", lambda x, scale, shift: x * scale + shift, examples, dynamic_shapes={"x": free}, **options
    )


def convolution():
    examples = torch.randn(8, 16, 32, 32), torch.randn(32, 16, 3, 3)
    return tfe.spec.add("mine:conv", lambda x, w: 2 * torch.conv2d(x, w).relu(), examples, library="all")


@pytest.fixture
def gpu(monkeypatch):
    """PyTorch takes 64 µs. An answer takes 1 µs for each row, and four times that with the config that suits it less."""

    def time(candidate, digest, *_):
        (rows,) = candidate.timing_shape.values()
        is_suited = ("256" in candidate.solution.source) == (rows > 100)
        return SimpleNamespace(latency_us=64 if digest is None else rows * (1 if is_suited else 4), timer="t", card="c")

    timer = Mock(time=Mock(side_effect=time))
    monkeypatch.setattr(timing, "GpuTimer", lambda: timer)
    return timer.time


def speedups(completions, spec, **columns):
    return tfe.KernelReward(perf="gpu", score="speedup")(
        completions=completions, spec=[spec] * len(completions), **columns
    )


def test_a_program_is_paid_the_geometric_mean_of_each_boxs_best_config_and_exported_with_those(gpu, command, project):
    spec = affine(timing_shapes=[{"B": 2}, {"B": 32}, {"B": 512}])
    assert speedups([BY_SIZE, BY_SIZE + "\n", "No idea."], spec) == pytest.approx([2, 2, 0])
    assert gpu.call_count == 3 + 2 * 3

    status, said = command("export", "winners", "--level", "quick")
    assert status == 0 and "QUICK  mine@1.0:affine" in said
    (entry,) = json.loads((project / "winners/export.json").read_text())["tasks"]
    assert (entry["level"], entry["certificate"], entry["latency_us"]) == ("quick", None, pytest.approx(32))
    assert sorted(("fill_" in call, "BLOCK=256" in call) for call in entry["launches"].values()) == [
        (False, False),
        (True, True),
    ]
    package = project / "winners" / entry["package"]
    assert not any("def forward" in file.read_text() for file in package.glob("*.py"))
    assert command("verify", str(package / "program.txt"), "--key", spec.key)[0] == 0
    with pytest.raises(ValueError, match="B is 1, but"):
        importlib.import_module(f"winners.{entry['package']}").launch(torch.ones(1, 24), torch.ones(24), torch.ones(24))


def test_several_steps_are_not_exported_as_if_lean_had_proved_them(library, command):
    assert tfe.KernelReward()(completions=[BEHIND_A_CONVOLUTION], spec=[convolution()]) == [1]
    status, said = command("export", "winners")
    assert status == 3 and "use the quick level" in said


def test_a_program_that_disagrees_at_any_shape_or_config_never_passes_again(gpu):
    fine = gpu.side_effect

    def time(candidate, digest, *rest):
        if digest and candidate.timing_shape == {"B": 321} and "128" in candidate.solution.source:
            raise timing.SoundnessAlarm("Y[0] is off.")
        return fine(candidate, digest, *rest)

    gpu.side_effect, spec = time, affine()
    assert speedups([BY_SIZE], spec) == [0]
    assert tfe.verify(BY_SIZE, spec).kind == "ERROR"


def test_a_pulled_task_times_a_program_and_its_baseline_at_each_of_its_shapes(gpu):
    spec = loads(dumps(over_domains(NORM, {"M": Span.parse("1..4096@64@9")})))
    assert "timed at 64 and 9" in tfe.gym.make(spec).reset().prompt
    assert speedups([NORM_PROGRAM], spec, form=["program"], baseline=[baseline(spec)])[0] > 0
    assert [call.args[0].timing_shape["M"] for call in gpu.call_args_list] == [64, 9, 64, 9]


def test_a_task_without_a_graph_cannot_be_timed(gpu):
    with pytest.raises(tfe.TfeError, match="no graph"):
        tfe.gym.make(AFFINE, perf="gpu")


@pytest.mark.parametrize(
    "shapes", [[], {"B": 4}, [{"B": 1}], [{"M": 4}], [{"B": 4.0}], [{"B": n} for n in range(2, 11)]]
)
def test_bad_timing_shapes_are_refused(shapes):
    with pytest.raises(tfe.TfeError, match="tim"):
        affine(timing_shapes=shapes)


def exported_error(command, spec):
    assert command("export", "winners", "--level", "quick")[0] == 0
    (entry,) = json.loads(Path("winners/export.json").read_text())["tasks"]
    inputs = draw_inputs(spec, spec.timing_shape, torch.Generator("cuda"))
    result = importlib.import_module(f"winners.{entry['package']}").launch(*inputs.values())
    return compare_all(spec, spec.timing_shape, inputs, {"Y": torch.atleast_1d(result)})


@needs_gpu
@pytest.mark.parametrize("name", sorted(name for name, label in LABELS.items() if label == "right"))
def test_on_a_gpu_a_right_program_is_timed_and_its_export_agrees(name, command):
    spec = task(name.partition("/")[0])
    result = tfe.gym.make(spec, perf="gpu").step((ROOT / f"{name}.py").read_text())
    assert result.latency_us > 0, result.message
    assert exported_error(command, spec.timed_at(len(spec.timing_shapes) - 1)) < 1


@needs_gpu
def test_on_a_gpu_library_calls_are_timed_against_pytorch_and_not_rounded_to_tf32(command):
    spec = convolution()
    assert 0.2 < speedups([BEHIND_A_CONVOLUTION], spec)[0] < 2
    assert exported_error(command, spec) < 0.002 and torch.backends.cudnn.allow_tf32


@needs_gpu
def test_on_a_gpu_a_program_that_differs_from_the_code_raises_an_alarm():
    spec = affine(timing_shapes=[{}])
    ((product, total),) = (graph.operations for graph in spec.module.graphs)
    other = replace(spec.module.graphs[0], operations=(product, replace(total, name="sub.Tensor")))
    result = tfe.gym.make(replace(spec, module=replace(spec.module, graphs=(other,))), perf="gpu").step(BY_SIZE)
    assert (result.kind, result.reward) == ("ERROR", 0)
