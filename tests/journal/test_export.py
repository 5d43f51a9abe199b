import importlib
import json
import math
import os
import re
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
import torch
from contracts import SPECS, restated
from journal.scores import add, latest, paid, trainer
from runtime.samples import ALSO_RIGHT, KEY, MISMATCH, RIGHT, SPEC, SPEC_TEXT, UNSAFE
from timing.problems import needs_gpu, right_kernel

import tfe_trl as tfe
from tfe_trl.answer.kernel.source import annotated, read_kernel
from tfe_trl.cli import runs
from tfe_trl.reward.timing.agreement import compare_all, draw_inputs
from tfe_trl.runs.export import choosing, packages
from tfe_trl.runs.journal.records import Kernel
from tfe_trl.spec.lock import read_lock
from tfe_trl.spec.solution import Candidate
from tfe_trl.store import alarms
from tfe_trl.terms import build as t
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.triton_ir.launch import compile_verified
from tfe_trl.verdicts import Kind
from tfe_trl.workers import Report, verify_all
from tfe_trl.workers.batch import verify_configs

PACKAGE = "smollm2_135m_instruct_input_norm"
CONFIGS = "[triton.Config({'BLOCK': 1024}, num_warps=2), triton.Config({'BLOCK': 2048}, num_warps=8)]"
TUNED = RIGHT.replace("@triton.jit", f"@triton.autotune({CONFIGS}, key=[])\n@triton.jit")


@pytest.fixture
def lean_refuses(library, monkeypatch, tmp_path):
    """In place of Lean, which accepts every source that holds none of this list's strings."""
    refused, certificate = [], tmp_path / "Kernel_0.lean"
    certificate.write_text("-- a proof")

    def proved(report):
        if report.verdict != "PASS":
            return report
        if any(part in report.text for part in refused):
            return replace(report, kind=Kind.UNPROVED, message="No rule fits.")
        return replace(report, kind=Kind.PROVED, certificate=str(certificate))

    def verify(jobs, level, folder):
        return [list(map(proved, reports)) for reports in verify_configs(jobs, folder=folder)]

    monkeypatch.setattr(choosing, "verify_configs", verify)
    return refused


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes a kernel as an export does, without proving it, and imports the package."""

    def write(spec, source="", config=None):
        text = read_kernel(Candidate.plain(spec, source or f"@triton.jit\n{spec.signature}\n    pass")).text
        report = Report(Kind.PROVED, "", config=config)
        proved = choosing.Attempt(
            Kernel("", "", "", "", None, 1, text), annotated(text, spec.annotation), report, [report]
        )
        packages._write(tmp_path / "exported", packages._package(spec, proved))
        importlib.invalidate_caches()
        return importlib.import_module("exported")

    monkeypatch.syspath_prepend(tmp_path)
    yield write
    for name in ("exported", "exported.kernel", "exported.launching"):
        sys.modules.pop(name, None)


def manifest(project):
    return json.loads((project / "out/export.json").read_text())["tasks"]


def test_the_fastest_config_is_proved_and_its_folder_stands_alone(project, command, library, monkeypatch):
    reward = tfe.KernelReward(perf=lambda text: 5.0 if "num_warps=8" in text else 9.0)
    reward(completions=[ALSO_RIGHT, TUNED + "open('ran', 'w')\n", MISMATCH], spec=[SPEC_TEXT] * 3)
    status, output = command("export", "out")
    assert (status, "Exported 1 of 1 task" in output) == (0, True), output
    (entry,) = manifest(project)
    assert (entry["package"], entry["latency_us"], entry["spec_in_lock"]) == (PACKAGE, 5.0, True)
    assert entry["config"] == {"BLOCK": 2048, "num_warps": 8, "num_stages": 3}
    source = (project / "out" / PACKAGE / "kernel.py").read_text()
    assert SPEC.annotation in source and "'ran'" not in source
    launcher = (project / "out" / PACKAGE / "__init__.py").read_text()
    assert "num_warps=8" in launcher and "576, 2048)" in launcher

    shutil.rmtree(project / ".tfe")
    monkeypatch.delenv("TFE_PROJECT")
    monkeypatch.chdir(project / "out")
    status, output = command("verify", f"{PACKAGE}/kernel.py", "--json")
    assert (status, json.loads(output)["config"]) == (0, entry["config"])
    certificate = project / "out" / entry["certificate"]
    assert f"-- Key: {KEY}\n-- Launch: BLOCK=2048, num_warps=8" in certificate.read_text()
    assert all((certificate.parent / name).read_text() == text for name, text in library.sources.items())
    lean = [library.toolchain.lean, certificate]
    assert subprocess.run(lean, env=library.environment(library.compiled()), capture_output=True).returncode == 0


def test_what_the_journal_claims_is_checked_and_the_next_fastest_is_taken(project, command, lean_refuses):
    cache, alarmed = project / ".tfe", RIGHT.replace("* w\n", "* w * 1.0\n")
    alarms.raise_alarm(cache, verify_all([Candidate.plain(SPEC, alarmed)])[0].identity, alarmed, "It disagreed.")
    lean_refuses.append("/ tl.sqrt")
    planted = RIGHT + "open('ran', 'w')\n"
    add(cache, paid(MISMATCH, 1.0), paid(alarmed, 2.0), paid(ALSO_RIGHT, 3.0), paid(planted, 4.0), paid(TUNED, 5.0))
    status, output = command("export", "out", "--key", KEY.replace("@1.0", ""))
    (entry,) = manifest(project)
    assert (status, entry["latency_us"]) == (0, 4.0)
    assert [each["kind"] for each in entry["passed_over"]] == ["MISMATCH", "ERROR", "UNPROVED"]
    assert "passed over the kernel of step 1 (3.0 µs on H100), which is UNKNOWN UNPROVED: No rule fits." in output
    assert "'ran'" not in (project / "out" / PACKAGE / "kernel.py").read_text()


def test_a_task_with_no_proved_kernel_is_reported_and_not_written(project, command, lean_refuses):
    lean_refuses.append("/ tl.sqrt")
    other = replace(SPEC, key="some/model@1.0:norm")
    add(project / ".tfe", paid(ALSO_RIGHT), paid(RIGHT, spec=other))
    status, output = command("export", "out")
    assert status == 3 and f"NOT EXPORTED  {KEY}" in output and "no tfe.lock with this key" in output
    assert [entry["package"] for entry in manifest(project)] == [None, "model_norm"]
    assert sorted(path.parent.name for path in project.glob("out/*/kernel.py")) == ["model_norm"]
    assert list(read_lock(project / "out/tfe.lock")) == ["some/model"]


def test_an_alarm_bans_a_kernel_though_the_cache_is_gone_or_triton_is_another(project, command, lean_refuses):
    cache = project / ".tfe"
    add(cache, paid(RIGHT, 1.0), paid(ALSO_RIGHT, 2.0))
    alarms.raise_alarm(cache, verify_all([Candidate.plain(SPEC, RIGHT)])[0].identity, RIGHT, "It disagreed.")
    (recorded,) = (kernel.identity for kernel in latest(cache).kernels if kernel.text == ALSO_RIGHT)
    alarms.raise_alarm(cache, recorded, ALSO_RIGHT, "It disagreed.")  # which is not its identity today
    alarms._raised_here.clear()
    shutil.rmtree(cache)
    status, output = command("export", "out")
    assert (status, output.count("Soundness alarm"), list(project.glob("out/*/kernel.py"))) == (3, 2, [])


def test_the_alarms_of_another_project_come_with_its_run(project, command, lean_refuses):
    add(project / "other/.tfe", paid(RIGHT))
    alarms.raise_alarm(
        project / "other/.tfe", verify_all([Candidate.plain(SPEC, RIGHT)])[0].identity, RIGHT, "It disagreed."
    )
    status, output = command("export", "out", "--run", *project.glob("other/*/runs-v1/*"))
    assert status == 3 and "Soundness alarm" in output


def test_the_winner_of_a_damaged_file_is_exported(project, command, lean_refuses):
    add(project / ".tfe", paid(RIGHT, 1.0))
    (file,) = project.glob("*/runs-v1/*")
    file.write_bytes(bytes(100) + file.read_bytes()[100:])
    add(project / ".tfe", paid(ALSO_RIGHT, 2.0))
    status, output = command("export", "out")
    assert (status, manifest(project)[0]["latency_us"], "Saved from it: 1 kernel" in output) == (0, 1.0, True)


def test_a_second_export_finishes_the_first_and_touches_nothing_in_it(project, command, lean_refuses):
    lean_refuses.append("/ tl.sqrt")
    add(project / ".tfe", paid(RIGHT), paid(ALSO_RIGHT, spec=replace(SPEC, key="some/model@1.0:norm")))
    name = latest(project / ".tfe").name
    assert command("export", "out")[0] == 3
    (edited := project / "out" / PACKAGE / "__init__.py").write_text("# edited")
    (mine := project / "out/model_norm").write_text("mine")
    lean_refuses.clear()
    add(project / ".tfe", paid(RIGHT), state=trainer())
    assert f"holds kernels of run {name}" in command("export", "out")[1]

    status, output = command("export", "out", "--run", name)
    assert status == 0 and "Exported 2 of 2" in output
    assert [entry["package"] for entry in manifest(project)] == [PACKAGE, "model_norm_2"]
    assert (edited.read_text(), mine.read_text(), len(read_lock(project / "out/tfe.lock"))) == ("# edited", "mine", 2)
    assert "already holds this export" in command("export", "out", "--run", name)[1]
    alarms.raise_alarm(project / ".tfe", manifest(project)[0]["identity"], RIGHT, "It disagreed.")
    assert "since raised a soundness alarm" in command("export", "out", "--run", name)[1]


def test_an_export_that_stops_at_any_write_can_be_run_again(project, command, lean_refuses, monkeypatch):
    add(project / ".tfe", paid(RIGHT))
    (reports,) = choosing.verify_configs([Candidate.plain(SPEC, RIGHT)], "proof", project / ".tfe")
    monkeypatch.setattr(choosing, "verify_configs", lambda jobs, **_: [reports] * len(jobs))
    library = replace(packages.find_library(), sources={"Tfe.lean": "-- a library"})
    monkeypatch.setattr(packages, "find_library", lambda: library)

    def contents(name):
        return {str(path.relative_to(name)): path.is_dir() or path.read_text() for path in Path(name).rglob("*")}

    def failing(move, moves, last):
        def moved(*paths):
            if next(moves) == last:
                raise OSError(28, "No space left on device")
            return move(*paths)

        return moved

    assert command("export", "whole")[0] == 0
    for last in count():
        with monkeypatch.context() as patch:
            moves = count()
            for move in ("replace", "rename"):
                patch.setattr(os, move, failing(getattr(os, move), moves, last))
            if command("export", f"out{last}")[0] == 0:
                break
        assert command("export", f"out{last}")[0] == 0
        assert contents(f"out{last}") == contents("whole")
    assert last > 5


def test_a_line_that_is_cited_can_be_looked_up(project, command, lean_refuses):
    add(project / ".tfe", paid(UNSAFE))
    file, line = re.search(r"its text is in (.*), and line (\d+)", command("export", "out")[1]).groups()
    assert "W + cols)" in Path(file).read_text().splitlines()[int(line) - 1]
    assert Path("out", manifest(project)[0]["passed_over"][0]["source"]) == Path(file)


def test_an_export_says_what_it_is_doing(project, command, lean_refuses, monkeypatch):
    said, echo, verify = [], runs.typer.echo, choosing.verify_configs
    alive = threading.Event()

    def heard(text, **options):
        said.append(text)
        if text.startswith("Still proving"):
            alive.set()
        echo(text, **options)

    def slowly(jobs, **options):
        assert f"Proving {KEY}: the kernel of step 1 (10.0 µs on H100)" in said and alive.wait(60)
        return verify(jobs, **options)

    monkeypatch.setattr(runs, "SILENT_SECONDS", 0.05)
    monkeypatch.setattr(runs.typer, "echo", heard)
    monkeypatch.setattr(choosing, "verify_configs", slowly)
    add(project / ".tfe", paid(RIGHT))
    assert command("export", "out")[0] == 0


@pytest.mark.parametrize("name", ["torch", "code", "deep/numpy", "train"])
def test_a_folder_that_a_module_would_shadow_is_refused_at_once(project, command, lean_refuses, name):
    (project / "train.py").touch()
    add(project / ".tfe", paid(RIGHT))
    status, output = command("export", name)
    assert (status, "name another folder" in output, (project / name).exists()) == (2, True, False)


def test_the_import_that_is_shown_works(project, command, lean_refuses):
    add(project / ".tfe", paid(RIGHT))
    manual = (Path(__file__).parents[2] / "docs/runs.md").read_text()
    documented = re.search(r"^tfe-trl export (\w+)", manual, re.MULTILINE)[1]
    assert f"from {documented}.gpt2_mlp_act import launch" in manual
    names = [documented, "deep/er", "my-kernels", "class", "torch/mine", project / "absolute"]
    lines = [command("export", name)[1].partition("To launch one: ")[2] for name in names]
    assert lines[0] == f"from {documented}.{PACKAGE} import launch\n"
    program = "import sys\npath = sys.path[:]\n"
    for name, line in zip(names, lines, strict=True):
        program += f"{line}assert launch.__code__.co_filename.startswith({str(project / name)!r})\n"
        program += f"sys.path[:] = path; sys.modules.pop({PACKAGE!r}, None)\n"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_spec_that_is_not_the_locked_one_is_refused(project):
    narrow = replace(SPEC, domains={"M": replace(SPEC.domains["M"], hi=4096)})
    add(project / ".tfe", paid(RIGHT, spec=narrow))
    (choice,) = choosing.choices(latest(project / ".tfe"), read_lock(project / "tfe.lock"))
    assert (choice.spec, choice.objection) == (None, "The run's spec differs from the one in tfe.lock.")


def test_a_spec_that_a_damaged_run_has_lost_is_taken_from_the_lock(project):
    add(project / ".tfe", paid(RIGHT))
    (choice,) = choosing.choices(replace(latest(project / ".tfe"), tasks=[]), read_lock(project / "tfe.lock"))
    assert (choice.spec, choice.is_locked, choice.waiting[0].text) == (SPEC, True, RIGHT)


def test_latencies_of_two_cards_are_not_compared(tmp_path):
    add(tmp_path, paid("a", 9.0), paid("b", 8.0), paid("c", 1.0, card="H200"))
    (choice,) = choosing.choices(latest(tmp_path), {})
    assert [kernel.text for kernel in choice.waiting] == ["b", "a", "c"]


def test_mistakes_get_one_sentence_and_overwrite_nothing(project, command, library, monkeypatch):
    def refusal(*arguments):
        status, output = command("export", *arguments)
        assert status == 2 and not (project / "out").exists()
        return output

    assert "There is no run" in refusal("out")
    add(project / ".tfe", paid(RIGHT))
    assert "There is no run 'other'" in refusal("out", "--run", "other")
    assert "cannot be read" in refusal("out", "--run", "tfe.lock")
    assert "not an empty folder" in refusal(".")
    assert "input_norm" in refusal("out", "--key", KEY + "al")
    monkeypatch.setenv("TFE_LEAN", str(project / "absent"))
    assert "needs Lean" in refusal("out")


def bf16(*shape, fill=0.0):
    return torch.full(shape, fill, dtype=torch.bfloat16)


@pytest.mark.parametrize(
    ("task", "inputs", "words"),
    [
        ("smol_norm", (bf16(3, 576), bf16(576)), "on one GPU"),
        ("smol_norm", (bf16(0, 576), bf16(576)), "M is 0, but"),
        ("smol_norm", (bf16(1, 576).expand(65537, 576), bf16(576)), "only for 1..65536"),
        ("smol_norm", (bf16(3, 512), bf16(576)), r"X must be torch.bfloat16 \[3, 576\]"),
        ("smol_norm", (bf16(2, 3, 576), bf16(576)), "2-dimensional"),
        ("smol_norm", (bf16(3, 576), bf16(576).float()), "not torch.float32"),
        ("smol_norm", (bf16(3, 576), None), "W must be a tensor"),
        ("smol_norm", (bf16(576, 3).T, bf16(576)), "contiguous"),
        ("smol_norm", (bf16(3, 576), bf16(577)[1:]), "multiple of 16 bytes"),
        ("smol_norm", (bf16(3, 576), bf16(576).requires_grad_()), "no backward"),
        ("smol_norm", (bf16(3, 576), bf16(576, fill=-16384)), "W holds -16384"),
        ("smol_norm", (bf16(3, 576, fill=math.nan), bf16(576)), "X holds nan"),
        ("gelu", (bf16(3072 * 2 + 8),), r"must be torch.bfloat16 \[6144\]"),
        ("softmax", (bf16(1, 16385),), "N is 16385"),
        ("loss", (bf16(2, 248320), torch.tensor([-100, 5])), "on one GPU"),
        ("loss", (bf16(2, 248320), torch.tensor([-100, -1])), "T holds -1, but .* 0..248319 or -100"),
    ],
)
def test_the_launcher_refuses_what_the_proof_does_not_cover(package, task, inputs, words):
    with pytest.raises(ValueError, match=words):
        package(SPECS[task]).launch(*inputs)


def test_a_dimension_that_no_input_shows_is_an_argument(package):
    (x,) = SPECS["gelu"].inputs.values()
    spec = replace(SPECS["gelu"], inputs={"X": replace(x, shape=(t.mul(t.var("M"), t.var("M")),))})
    with pytest.raises(ValueError, match=r"\[9\]"):
        package(spec).launch(bf16(4), M=3)


@needs_gpu
@pytest.mark.parametrize("rows", [1, 131, 256])
@pytest.mark.parametrize("task", ["tuned", "gelu", "softmax", "loss", "add_norm", "matmul", "descriptors"])
def test_the_launcher_runs_the_binary_that_was_timed(package, task, rows):
    spec = SPECS[{"tuned": "smol_norm", "descriptors": "matmul"}.get(task, task)]
    if task == "tuned":
        spec, source = restated(spec, constexprs={**spec.constexprs, "BLOCK": 2048}, num_warps=8), TUNED
    else:
        source = DESCRIPTORS if task == "descriptors" else right_kernel(task)
    shape = spec.timing_shape | {"M": rows}
    exported, binaries = package(spec, source), []
    (launch,) = exported._launches
    exported._launches[0] = lambda *arguments: binaries.append(launch(*arguments))
    inputs = draw_inputs(spec, shape, torch.Generator("cuda"))
    results = exported.launch(*inputs.values())
    outputs = dict(zip(spec.outputs, results if len(spec.outputs) > 1 else [results], strict=True))
    assert compare_all(spec, shape, inputs, outputs) < 1
    kernel = read_kernel(Candidate.plain(spec, source))
    timed = compile_verified(Candidate.plain(spec, kernel.text), translate(kernel).digest, shape)
    assert instructions(binaries[0]) == instructions(timed)


def instructions(binary):
    lines = binary.asm["ptx"].partition(".file")[0].splitlines()
    code = [line.partition("//")[0].strip() for line in lines]
    return [line for line in code if line and not line.startswith((".loc", "$L__tmp", "$L__func"))]


DESCRIPTORS = """
@triton.jit
def kernel(X, W, Y, M, N: tl.constexpr, K: tl.constexpr,
           BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    xs = tl.make_tensor_descriptor(X, [M, K], [K, 1], [BLOCK_M, BLOCK_K])
    ws = tl.make_tensor_descriptor(W, [N, K], [K, 1], [BLOCK_N, BLOCK_K])
    ys = tl.make_tensor_descriptor(Y, [M, N], [N, 1], [BLOCK_M, BLOCK_N])
    row, column = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        total = tl.dot(xs.load([row, k]), ws.load([column, k]).T, total)
    ys.store([row, column], total.to(tl.bfloat16))
"""
