"""A library's own launcher gets a verdict with no binding, and only a counterexample fails it."""
# ruff: noqa: E501 (a case is one line)

import json

import pytest
from binding.kernels import HEADER, NORM, NORM_ARGS, norm
from binding.library import HEAD, LAUNCH, UTILS, norms, write

import tfe_trl as tfe
from tfe_trl.answer.binding.places import Refusal
from tfe_trl.answer.program.plan import plan_program

KEY = "m:smol_norm"


def checked(source, launcher="rms_norm", others=None, key=KEY, **options):
    return tfe.verify(write(source, **others or {}), key, launcher=launcher, **options)


def test_the_command_shows_the_call_and_its_steps(verify):
    write(norms())
    code, out, _ = verify(norms(), "--launcher", "Norm.apply", "--key", KEY, file="lib/norms.py")
    assert code == 0 and "Norm(x=X, weight=W, eps=eps)" in out and "epsilon=1e-05, TILE=1024" in out
    code, out, _ = verify(
        norms(), "--launcher", "rms_norm", "--key", KEY, "--args", "eps=1.0", "--json", file="lib/norms.py"
    )
    assert (code, json.loads(out)["kind"], json.loads(out)["call"]) == (
        1,
        "MISMATCH",
        "rms_norm(eps=1.0, x=X, weight=W)",
    )


def test_a_fault_is_placed_in_the_file_that_has_it():
    kernels = HEAD + NORM.replace("tl.load(gain + cols, mask=cols < width, other=0.0)", "tl.load(gain + cols)")
    result = checked(norms(top="from lib.kernels import rms", kernel=""), others={"kernels": kernels})
    assert (result.kind, result.raw["line"], result.counterexample["line"]) == ("UNSAFE", 12, 12)
    assert result.message.endswith("lib/kernels.py: gains = tl.load(gain + cols)")


def test_an_output_that_the_host_zeroes():
    adding = NORM.replace(
        "values * scale * gains,", "values * scale * gains + tl.load(out + row * out_stride + cols, cols < width),"
    )
    assert checked(norms(f"y.zero_()\n{LAUNCH}", kernel=adding)).kind == "QUICK"
    assert checked(norms(f"y.fill_(1)\n{LAUNCH}", kernel=adding)).kind == "MISMATCH"


def test_a_launcher_that_works_in_place_is_given_a_copy():
    source = norms(
        f"y = x\n{LAUNCH}", kernel=NORM.replace("    gains =", "    tl.debug_barrier()\n    gains ="), result="y"
    )
    assert checked(source, args="X.clone()").kind == "QUICK"
    also_writes = checked(norms(f"{LAUNCH}\n{LAUNCH.replace('(y, y', '(x, x')}"))
    assert also_writes.kind == "UNSUPPORTED" and "X.clone()" in also_writes.message


def test_an_output_may_be_an_argument():
    source = (
        norms()
        .replace("eps=1e-3)", "out, eps)")
        .replace("torch.empty_like(x)", "out")
        .replace("return y, x,", "return")
    )
    assert checked(source, args="X, W, Y").kind == "QUICK"


def test_results_that_could_be_confused_must_be_named():
    source = norms(f"{LAUNCH}\nother = torch.zeros_like(x)", result="other, y")
    with pytest.raises(tfe.TfeError, match="more than one could be Y"):
        checked(source)
    assert checked(source, returns="_, Y").kind == "QUICK"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (norms(f"{LAUNCH}\ny = torch.roll(y, 0)"), "`torch.roll` is not modelled"),
        (norms(f"assert rows < 100\n{LAUNCH}"), "When M >= 100"),
        (norms(f"if x[0, 0].item():\n    {LAUNCH}"), "reads a tensor's values"),
        (norms("y = x * weight"), "No kernel"),
        (norms(result="y.float()"), "is to be a new bf16[M, 576]"),
        (norms(LAUNCH.replace("eps,", "undefined,")), "`undefined` is not defined"),
        (norms(kernel=NORM.replace("    gains =", "    tl.static_print(f'{TILE}')\n    gains =")), "in a kernel"),
    ],
)
def test_what_would_be_invalid_in_an_answer_is_unknown(source, reason):
    result = checked(source)
    assert result.kind == "UNSUPPORTED" and reason in result.message


def test_a_bound_kernel_need_not_keep_the_rules_of_an_answer():
    result = tfe.verify(norm("    gains =", "    tl.static_print(f'{TILE}')\n    gains ="))
    assert (result.kind, result.raw["line"]) == ("UNSUPPORTED", 12)


def test_what_only_running_would_decide_is_checked_each_way():
    def either(first, second):
        top = f"if einops.is_fast():\n    SCALE = {first}\nelse:\n    SCALE = {second}"
        return checked(norms(LAUNCH.replace("eps,", "eps * SCALE,"), top)).kind

    assert [either(1, 1.0), either(1, 1e5), either(1e5, 1), either(1e5, 1e6)] == [
        "QUICK",
        "UNPROVED",
        "UNPROVED",
        "MISMATCH",
    ]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"launcher": "rms_nrom"}, "did you mean rms_norm?"),
        ({"launcher": "rms", "args": "Y, 1, X, 1, W, W, H, eps, 1"}, "is a kernel"),
        ({"args": "X, W, epss"}, "did you mean eps?"),
        ({"args": "X, X"}, "is not passed W"),
        ({"args": "wieght=W"}, "did you mean weight?"),
        ({"returns": "_, _, _, Y"}, r"returns \(bf16\[.*\], X, f32\[.*\], _\)"),
        ({"grid": "M"}, "takes no --kernel, --grid"),
        ({"key": None}, "give --key"),
        ({"key": "m:act_mul"}, "needs `x`, `weight`"),
        ({"launcher": None, "returns": "Y"}, "needs --launcher"),
    ],
)
def test_a_mistake_in_the_options_gives_no_verdict(options, error):
    with pytest.raises(tfe.TfeError, match=error):
        checked(norms(), **options)


@pytest.mark.parametrize(
    "source",
    [
        norms(),
        HEAD + NORM + UTILS + "@packed\ndef forward(X, W):\n    return X",
        HEAD + NORM.replace("@triton.jit\n", "") + "rms = triton.jit(rms)\ndef forward(X, W):\n    return X",
        HEAD + "from flag_gems.utils import libentry\n@libentry()\n" + NORM + "def forward(X, W):\n    return X",
        HEAD + NORM + "def forward(X, W):\n    Y = torch.empty_like(X)\n"
        "    rms[(len(X),)](Y, 576, X, 576, W, torch.empty_like(X), 576, 1e-5, 1024, enable_fp_fusion=True)\n    return Y",
    ],
)
def test_a_program_gets_none_of_this(source):
    write(source)
    with pytest.raises(Refusal, match="not understood"):
        plan_program(source, tfe.spec.get(KEY))


UNJITTED = HEADER + NORM.replace("@triton.jit\n", "")
UNTILED = NORM_ARGS.rpartition(",")[0]


@pytest.mark.parametrize(
    ("source", "args", "launch"),
    [
        (UNJITTED + "k = triton.jit(rms)", NORM_ARGS, "TILE=1024"),
        (
            UNJITTED + "rms = triton.jit(rms)\nk = triton.heuristics({'TILE': lambda a: 2048})(rms)",
            UNTILED,
            "TILE=2048",
        ),
        (HEADER + "from flag_gems.utils import libentry\n@libentry()\n" + NORM + "k = rms", NORM_ARGS, "TILE=1024"),
        (
            HEADER
            + "more = {'key': []}\n@triton.autotune([triton.Config({'TILE': 4096})], **more)\n"
            + NORM
            + "k = rms",
            UNTILED,
            "TILE=4096",
        ),
        (HEADER + NORM + "k = rms", NORM_ARGS + ", enable_fp_fusion=False, maxnreg=128", "TILE=1024"),
    ],
)
def test_a_binding_sees_past_wrappers(planned, source, args, launch):
    parts = planned(source, key=KEY, kernel="k", args=args).parts
    assert parts and all(launch in part.launch and not isinstance(part.job, Refusal) for part in parts)


@pytest.mark.parametrize(
    ("source", "args", "reason"),
    [
        (UNJITTED + "k = rms\nother = triton.jit(rms)", NORM_ARGS, "may make one of it"),
        (UNJITTED + "import fast\nk = fast.wrap(1)(triton.jit(rms))", NORM_ARGS, "only running the decorator"),
        (
            HEADER + "more = {'pre_hook': print}\n@triton.autotune([], [], **more)\n" + NORM + "k = rms",
            NORM_ARGS,
            "a hook",
        ),
        (HEADER + NORM + "k = rms", NORM_ARGS + ", launch_pdl=True", "at this value"),
        (HEADER + NORM + "k = rms", NORM_ARGS + ", maxnreg=0", "at this value"),
        (HEADER + NORM + "k = rms", NORM_ARGS + ", maxnreg=64.5", "at this value"),
    ],
)
def test_a_binding_is_unknown_past_any_other(planned, source, args, reason):
    (part,) = planned(source, key=KEY, kernel="k", args=args).parts
    assert part.job.kind == "UNSUPPORTED" and reason in str(part.job)
