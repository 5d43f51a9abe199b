import re
import runpy

import pytest
import triton
from contracts import SPECS, configured

from tfe_trl.answer.kernel.refusals import InvalidKernel, KernelError, UnsupportedKernel
from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.spec import limits
from tfe_trl.spec.allowed import PATHS
from tfe_trl.spec.encoding import dumps, loads
from tfe_trl.spec.prompt import prompt
from tfe_trl.spec.solution import Candidate
from tfe_trl.spec.tuning import objection, ranges
from tfe_trl.triton_ir.frontend import translate

GELU = SPECS["gelu"]
KERNEL = """@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    i = tl.arange(0, 32)
    x = tl.load(X + i).to(tl.float32)
    """
ARGUMENTS = ("x", "x, x", "i", "i, i", "x, 0", "x, x, x", "1, i", "i, 32", "Y.to(tl.pointer_type(tl.int32)), 1")
USES = {
    "tl.atomic_cas": "tl.atomic_cas(Y.to(tl.pointer_type(tl.int32)), 0, 1)",
    "tl.dot_scaled": "a = tl.zeros((32, 32), tl.bfloat16); tl.dot_scaled(a, None, 'bf16', a, None, 'bf16')",
    "tl.make_block_ptr": "tl.make_block_ptr(X, [N], [1], [0], [32], [0])",
    "flatten": "for j in tl.range(N, flatten=True): tl.store(Y + j, 0)",
    "warp_specialize": "for j in tl.range(N, warp_specialize=True): tl.store(Y + j, 0)",
    "volatile": "tl.load(X, volatile=True)",
}


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("loss", ["Operation: loss", "T: i64[M] in 0..248319 or -100", "Y: f32[M], output", "Launch: grid (M,)"]),
        ("act_mul", ["mlp.act_mul (activation)", "N = 17408 * M (int32), BLOCK = 2048", "grid (cdiv(N, BLOCK),)"]),
        ("attention", ["every step before the store counts as fp32"]),
        ("softmax", ["M in 1..65536", "N in 1..16384", "N (int32)"]),
        ("smol_norm", ["input_norm (norm)", "eps = 1e-5 (fp32), H = 576", "Y = bf16(bf16(X[m, h] / sqrt("]),
        ("matmul", ["grid (cdiv(M, BLOCK_M), cdiv(N, BLOCK_N))", "K = 17408", "computed from each config's tiles"]),
    ],
)
def test_the_prompt_states_the_whole_task(name, lines):
    spec, release = SPECS[name], ".".join(triton.__version__.split(".")[:2])
    text = prompt(spec, "sm_90a", "triton")
    for part in (spec.lean, spec.formula, f"Triton {release} ", "sm_90a", str(limits.MAX_OPERATIONS), *lines):
        assert part in text


@pytest.mark.parametrize("task", SPECS)
def test_the_outline_in_the_prompt_is_a_module_that_triton_and_the_verifier_both_take(task, tmp_path):
    spec = SPECS[task]
    (outline,) = re.findall(r"```python\n(.*?)```", prompt(spec), re.DOTALL)
    assert spec.annotation in outline
    assert [config.values for config in read_kernel(Candidate.plain(spec, outline)).configs] == [spec.offered.config]
    (tmp_path / "outline.py").write_text(outline)
    assert runpy.run_path(str(tmp_path / "outline.py"))["kernel"].fn.arg_names == list(spec.offered.parameters)


@pytest.mark.parametrize("task", SPECS)
def test_the_ranges_in_the_prompt_are_the_allowed_ones(task):
    spec = SPECS[task]
    for name, (lo, hi) in ranges(spec).items():
        assert f"{name} {lo}..{hi}" in prompt(spec)
        assert [objection(spec, {name: n}) is None for n in (lo // 2, lo, hi, hi * 2)] == [False, True, True, False]
        assert (objection(spec, {name: hi - 1}) is None) == (name == "num_stages")
        assert loads(dumps(configured(spec, {name: lo}))).outputs == spec.outputs


def refusal(source):
    try:
        translate(read_kernel(Candidate.plain(GELU, source)))
    except KernelError as error:
        return error


def refusal_of_a_call(name):
    """With the first arguments that Triton takes."""
    for use in [USES[name]] if name in USES else (f"{name}({arguments})" for arguments in ARGUMENTS):
        if not isinstance(error := refusal(KERNEL + use), InvalidKernel):
            break
    return error


def listed():
    found = re.search(r"Refused: (.*); the options (.*); all of libdevice but (.*)\.", prompt(GELU))
    return [part.split(", ") for part in found.groups()]


def test_each_function_that_the_prompt_refuses_is_refused():
    names = listed()[0]
    assert {"tl.atomic_*", "tl.inline_asm_elementwise", "triton.heuristics"} <= set(names)
    assert ("tl.make_block_ptr" in names) == isinstance(refusal_of_a_call("tl.make_block_ptr"), InvalidKernel)
    for name in set(names) - {"tl.make_block_ptr"}:
        readable = [path for path in PATHS if re.fullmatch(name.replace("*", ".*"), path)]
        for path in readable:
            assert isinstance(refusal_of_a_call(path), UnsupportedKernel), path
        if not readable:
            assert callable(eval(name, {"triton": triton, "tl": triton.language}))
            assert "not allowed" in str(refusal(f"{KERNEL}{name}(x)"))


def test_each_option_that_the_prompt_refuses_is_refused():
    options = listed()[1]
    assert {"volatile", "maxnreg"} <= set(options)
    for name in options:
        if name in USES:
            assert isinstance(refusal(KERNEL + USES[name]), UnsupportedKernel), name
        else:
            places = (f"[triton.Config({{}}, {name}=2)], []", f"[triton.Config({{}})], [], {name}=2")
            reasons = [str(refusal(f"@triton.autotune({place})\n{KERNEL}")) for place in places]
            assert any(f"`{name}` is not allowed" in reason for reason in reasons), name


def test_the_prompt_lists_exactly_the_libdevice_functions_that_are_modelled():
    functions = [path for path in PATHS if path.startswith("libdevice.")]
    assert {path for path in functions if refusal_of_a_call(path) is None} == {f"libdevice.{n}" for n in listed()[2]}


def test_the_rules_are_short_and_the_same_for_every_task():
    (rules,) = {prompt(spec).partition("\n\n")[0] for spec in SPECS.values()}
    assert len(rules) < 2000
