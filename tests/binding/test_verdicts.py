"""`tfe-trl verify` on bound kernels, from the file to the verdict."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from binding.kernels import GATHER, GATHER_ARGS, GATHER_GRID, HEADER, NORM, NORM_ARGS, SOFTMAX, bound, gather, norm
from runtime.samples import MISMATCH, RIGHT

import tfe_trl as tfe


@pytest.fixture
def result(verify):
    return lambda source, *options: json.loads(verify(source, "--json", *options)[1])


def test_a_pass_shows_what_was_checked(verify, folder):
    code, out, _ = verify(norm() + "open('ran', 'w')\n")
    assert code == 0 and out.startswith("PASS QUICK  m@1.0:smol_norm  rms\n")
    assert "domain     M in 1..65536" in out
    assert "rms[(M,)](out=Y, out_stride=576, x=X, x_stride=576, gain=W, saved=scratch(M, dtype=tl.float32)" in out
    assert "scratch    saved (no value is checked)" in out
    assert not (folder / "ran").exists()


def test_a_library_is_bound_on_the_command_line(result):
    options = ["--kernel", "gather", "--key", "m:embed", "--grid", GATHER_GRID, "--args", GATHER_ARGS]
    raw = result(HEADER + NORM + GATHER, *options)
    assert (raw["kind"], raw["kernel"], raw["reward"]) == ("QUICK", "gather", 1.0)
    assert [launch["when"] for launch in raw["binding"]["launches"]] == ["M == 1", "M >= 2"]
    assert "implements" not in raw["source"]


@pytest.mark.parametrize(
    ("source", "kind", "fault", "region", "line"),
    [
        (norm("X.stride(0)", "H + 8"), "UNSAFE", "out_of_bounds", "M >= 2", 9),
        (norm("scratch(M)", "scratch(4096)"), "UNSAFE", "out_of_bounds", "M >= 4097", 11),
        (norm("saved + row", "saved"), "UNSAFE", "race", "M >= 2", 11),
        (norm("scratch(M)", "W"), "UNSAFE", "input_written", "True", 11),
        (norm("gain + cols,", "saved + row + 0 * cols,"), "UNSAFE", "race", "True", 12),
        (norm("H, eps", "H, 1e-3"), "MISMATCH", "wrong_value", "True", 13),
        (norm("args=", "grid='min(M, 4096)', args="), "MISMATCH", "unwritten", "M >= 4097", None),
        (norm("next_power_of_2(H)", "1024 if M < 60000 else 512"), "MISMATCH", "unwritten", "M >= 60000", None),
        (gather("Y, M,", "Y, M - 1,"), "MISMATCH", "unwritten", "True", None),
        (gather("Y, M,", "Y, min(M, 9),"), "MISMATCH", "unwritten", "M >= 10", None),
    ],
    ids=["stride", "small scratch", "shared scratch", "input", "reread", "eps", "short grid", "tile", "rows", "few"],
)
def test_a_wrong_kernel_or_launch_fails(result, source, kind, fault, region, line):
    raw = result(source)
    assert (raw["kind"], raw["counterexample"]["fault"], raw["holds_when"]) == (kind, fault, region), raw["message"]
    assert raw["line"] == raw["counterexample"]["line"] == line
    assert line is None or raw["message"].endswith(f"\nLine {line}: {source.splitlines()[line - 1].strip()}")


def test_a_tile_may_follow_the_shape(result):
    tile = "1 if N == 1 else 2 if N == 2 else 4096 if N <= 4096 else 16384"
    raw = result(bound(SOFTMAX, "softmax", args=f"X, Y, N, N, {tile}"))
    assert raw["kind"] == "QUICK", raw["message"]
    assert len(raw["binding"]["launches"]) == 4


def test_a_tiny_shape_keeps_the_whole_tasks_limit_on_work(result):
    kernel = SOFTMAX.replace("TILE)\n", "TILE)\n    if width > TILE:\n        return\n", 1)
    raw = result(bound(kernel, "softmax", args="X, Y, N, N, 16384"))
    assert raw["kind"] == "QUICK", raw["message"]


def test_the_jit_makes_a_constant_of_a_one(result):
    source = gather("rows < tokens)", "rows < tokens.to(tl.int64))")
    raw = result(source)
    assert (raw["kind"], raw["line"]) == ("INVALID", 9) and raw["message"].startswith("When M == 1: ")
    assert result(source.replace("@triton.jit", "@triton.jit(do_not_specialize=['tokens'])"))["kind"] == "QUICK"


def test_each_argument_has_the_jits_type(result):
    types = {"H": "int32", "0": "int32", "-M": "int32", "2**31": "int64", "M * 2**31": "int64", "2**63": "uint64"}
    types |= {"True": "int1", "0.5": "float32", "eps": "float32"}
    checks = [f"p{place}.dtype == tl.{dtype}" for place, dtype in enumerate(types.values())]
    checks += ["wide.dtype == tl.int64", "real.dtype == tl.float32", "none is None", "pair[0] == 1", "mode == 'a'"]
    parameters = "".join(f", p{place}" for place in range(len(types))) + ", wide: tl.int64, real: float, none, pair"
    body = "".join(f"    tl.static_assert({check})\n" for check in checks)
    kernel = NORM.replace("):\n", f"{parameters}, mode: tl.constexpr = 'a'):\n{body}", 1)
    args = f"{NORM_ARGS.replace('TILE=', '')}, {', '.join(types)}, 1, 3, None, X.stride()[1:]"
    raw = result(bound(kernel, "smol_norm", args=args))
    assert raw["kind"] == "QUICK", raw["message"]


def test_a_value_that_no_size_can_hold_is_exact(result):
    source = norm("H, eps", "H, 0 - M * 2**32, eps").replace("width, epsilon", "width, debt, epsilon")
    right = source.replace("saved + row", "saved + row + debt + tl.num_programs(0).to(tl.int64) * 2**32")
    assert [result(right)["kind"], result(right.replace("+ debt", "+ debt + 1"))["kind"]] == ["QUICK", "UNSAFE"]


def test_every_config_is_checked(result):
    configs = "@triton.autotune([triton.Config({'TILE': n}, num_warps=8) for n in (1024, 512)], key=[])\n"
    raw = result(bound(configs + NORM, "smol_norm", args=NORM_ARGS.rpartition(",")[0]))
    assert [launch["kind"] for launch in raw["binding"]["launches"]] == ["QUICK", "MISMATCH"]
    assert raw["message"].startswith("With TILE=512, num_warps=8, num_stages=3: ")


def test_a_fault_is_traced_into_another_file(result, folder):
    helper = "@triton.jit\ndef keep(at, value):\n    tl.store(at + ONE, value)\n"
    (folder / "tools.py").write_text(f"{HEADER}ONE = tl.constexpr(1)\n{helper}")
    raw = result("import tools\n" + norm("tl.store(saved", "tools.keep(saved"))
    assert raw["message"].endswith(f"\nLine 8 of {folder / 'tools.py'}: tl.store(at + ONE, value)")


def test_code_that_only_running_would_choose_must_be_right_both_ways(result):
    choice = "if on_amd():\n    from triton.language import {} as root\nelse:\n    from triton.language.extra.libdevice import rsqrt as root\n"  # noqa: E501
    both = result(norm("tl.rsqrt", "root") + choice.format("rsqrt"))
    assert (both["kind"], len(both["binding"]["launches"])) == ("QUICK", 2)
    one = result(norm("tl.rsqrt", "root") + choice.format("sqrt"))
    assert (one["kind"], one["counterexample"]) == ("UNPROVED", None) and "k.py, line 14" in one["message"]


def test_every_annotated_kernel_is_checked_and_the_gravest_leads(verify, result):
    plain = RIGHT.replace("@triton.jit", "@tfe.implements('m:smol_norm')\n@triton.jit")
    source = plain + norm("H, eps", "H, 1e-3") + norm()
    code, out, _ = verify(source)
    assert code == 1 and out.endswith("\n3 checked: 2 PASS, 1 FAILED\n")
    raw = result(source)
    assert raw["kind"] == "MISMATCH"
    assert [(each["kernel"], each["verdict"]) for each in raw["kernels"]] == [
        ("kernel", "PASS"),
        ("rms", "FAILED"),
        ("rms", "PASS"),
    ]
    assert result(source, "--kernel", "kernel").keys() == tfe.gym.make("m:smol_norm").step(RIGHT).raw.keys()
    assert result(source, "--key", "m:smol_norm")["kind"] == "QUICK"


def test_a_policy_cannot_bind_its_own_kernel():
    env = tfe.gym.make("m:smol_norm")
    narrowed = "@tfe.implements('m:smol_norm', grid='(1,)', args={'BLOCK': 512})\n@triton.jit"
    assert env.step(RIGHT.replace("@triton.jit", narrowed)).kind == "QUICK"
    mended = "@tfe.implements('m:qwen_norm', args={'eps': 1e-6})\n@triton.jit"
    assert env.step(MISMATCH.replace("@triton.jit", mended)).kind == "MISMATCH"
    assert env.step(norm()).kind == "INVALID"


def test_at_run_time_the_annotation_changes_nothing(folder):
    (folder / "k.py").write_text(norm())
    assert type(runpy.run_path("k.py")["rms"]).__name__ == "JITFunction"
    assert tfe.implements("no such task", grid="(", args=3)(print) is print


def test_a_counterexample_is_saved_as_a_script_that_shows_it(verify):
    assert verify(norm("saved + row", "saved + row + 1"), "--script", "show.py")[0] == 1
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "show.py"], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stdout) == (1, "The kernel wrote outside saved.\n"), done.stderr


def test_the_manuals_example_prints_what_the_manual_shows(verify):
    page = (Path(__file__).parents[2] / "docs/own-kernels.md").read_text()
    page = re.sub(r"HuggingFaceTB/[^:\s]+:layers\[\*\]\.input_norm", "m@1.0:smol_norm", page)
    source, shown = re.search(r"```python\n(.*?)```.*?verify norm.py\n(.*?)```", page, re.DOTALL).groups()
    assert verify(source, file="norm.py")[1] == shown
    assert verify(source.replace("TILE=", "TILES="), file="norm.py")[2] in page
