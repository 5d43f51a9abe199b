"""Reading a program's host code, which costs no proof."""

import re
from dataclasses import replace

import pytest
from program.host_codes import PROGRAMS
from program.in_python import as_python_runs, as_read
from program.samples import AFFINE, HEAD, KERNEL, LAUNCH, NEW, NORM, NORM_PROGRAM, PARAMETERS, program

from tfe_trl.answer.binding.places import Refusal
from tfe_trl.answer.program.plan import plan_program
from tfe_trl.spec import limits

ROWS = (1, 2, 3, 37, 4096)


@pytest.mark.parametrize("code", PROGRAMS)
def test_host_code_means_what_python_and_torch_make_of_it(code):
    assert as_read(PROGRAMS[code], ROWS) == {rows: as_python_runs(PROGRAMS[code], rows) for rows in ROWS}


def refusal(source, task=AFFINE):
    with pytest.raises(Refusal) as caught:
        plan_program(source, task)
    return f"{caught.value.kind} {caught.value} | {caught.value.place and caught.value.place.text}"


def before(*lines, **parts):
    return program(NEW, *lines, LAUNCH, "return y", **parts)


def after(*lines):
    return program(NEW, LAUNCH, *lines)


def tuned(configs, top=""):
    kernel = f"@triton.autotune({configs}, key=['n'])\n{KERNEL}"
    launch = "affine[lambda m: (triton.cdiv(m['n'], m['BLOCK']),)](x, self.scale, self.shift, y, x.numel())"
    return program(NEW, launch, "return y", kernel=kernel, top=top)


@pytest.mark.parametrize(
    ("source", "told"),
    [
        (before("assert x.shape[0] % 8 == 0"), "INVALID When B <= 7: The program refuses a call"),
        (before("assert x.shape[0] >= 8"), "INVALID When B <= 7: The program refuses a call"),
        (before("if len(x) == 4096: raise ValueError"), "INVALID When B == 4096: The program refuses"),
        (before("if len(x) != 512: return x * self.scale + self.shift"), "INVALID When B <= 511: `x \\* self.scale` computes"),
        (before("if len(x) > 600: return y"), "INVALID When B >= 601: No kernel"),
        (after("return torch.relu(y)"), "INVALID `torch.relu` computes in torch"),
        (after("y += 0", "return y"), "INVALID `y \\+= 0` computes in torch"),
        (before("if x[0, 0]: pass"), "INVALID .* reads a tensor's values on the host"),
        (before("n = x.tolist()"), "INVALID `.tolist\\(\\)` reads a tensor's values"),
        (before("self.last = y"), "INVALID The program keeps a tensor between calls. \\| self.last = y"),
        (before("CACHE['y'] = y", top="CACHE = {}"), "INVALID The program keeps a tensor"),
        (before("global calls", "calls = 1"), "INVALID `forward` keeps state between calls"),
        (before("x.zero_()"), "INVALID It fills x, but inputs are read-only"),
        (after("return y.view(-1)"), "INVALID The program returns torch.float32 of shape \\(24 \\* B,\\)"),
        (after("return y, y"), "INVALID The program must return y"),
        (after("return torch.empty_like(x)"), "INVALID No kernel"),
        (before("n = missing"), "INVALID The host code would fail: `missing` is not defined"),
        (program(NEW, LAUNCH.replace("128),)", "128), 70000)"), "return y"), "INVALID The grid .* is past CUDA's limit"),
        (HEAD + KERNEL, "INVALID There is no program"),
        (HEAD + "def forward(:", "INVALID The source is not Python"),
        (before("self.calls += 1", init=f"{PARAMETERS}\nself.calls = 0"), "UNSUPPORTED"),
        (before("seen = self.seen", "seen.append(1)", init=f"{PARAMETERS}\nself.seen = []"), "UNSUPPORTED .* may be shared"),
        (before("a = [1]", "b = a", "a[0] = 2"), "UNSUPPORTED .* may be shared"),
        (before("n = list(self.once)", init=f"{PARAMETERS}\nself.once = zip([1], [2])"), "UNSUPPORTED .* unused iterator"),
        (before("try: pass", "finally: pass"), "UNSUPPORTED The host code is not understood: this use of `try`"),
        (before("n = x.data_ptr()"), "UNSUPPORTED .* `data_ptr` is not modelled"),
        (before(top="import os\nos.system('true')"), "UNSUPPORTED .* `os.system` is not modelled"),
        (before(top="import somewhere"), "UNSUPPORTED .* `somewhere` is imported"),
        (before(top="triton.cdiv = max"), "UNSUPPORTED"),
        (program(init=f"{PARAMETERS}\nself.register_forward_hook(print)"), "UNSUPPORTED"),
        (program() + "\n    def __call__(self, x):\n        return x\n", "UNSUPPORTED"),
        (program() + "\nModelNew.forward = lambda self, x: x\n", "UNSUPPORTED"),
        (program(init=PARAMETERS.replace("nn.Parameter", "", 1)), "UNSUPPORTED .* no parameter"),
        (tuned("[triton.Config({'BLOCK': 64}, pre_hook=print)]"), "UNSUPPORTED .* hook"),
    ],
)  # fmt: skip
def test_what_breaks_a_rule_is_invalid_and_what_is_only_not_understood_is_unsupported(source, told):
    assert re.match(told, refusal(source))


@pytest.mark.parametrize(
    ("source", "told"),
    [
        (program().replace("class ", "import tfe_trl\n@tfe_trl.implements(open('f'))\nclass "), "`open("),
        (f"# coding: unicode_escape\n{program()}", "coding line"),
        (before("n = 0", "[m for i in (0, 1) for m in (n,) for n in (7,)]"), "uses `n` before"),
        (before(top="def f(n):\n    if False: global m"), "`global`"),
        (before(top="f = lambda: 0 if True else (yield)"), "`yield`"),
        (before(top="f = lambda: 0 if True else (n := 1)"), "`:=`"),
        (program() + "\n    c = triton.cdiv\n", "assigned in a class"),
        (before(top="def f(a: [*range(2)]): pass"), "the annotation"),
        (before(top="def f(a: Tensor): pass"), "`Tensor` is not defined"),
        (before("n = __name__ != 'program'"), "`__name__`"),
        (before("n = (not tl.constexpr(1)) is False"), "`is` may only"),
        (before("n = math.nan in [math.nan]"), "NaN"),
        (before(top="from torch import nothing_here"), "is imported"),
        (before("x.numel(())"), "not the arguments"),
        (program(init=f"{PARAMETERS}\nnn.init.nothing_(self.scale)"), "not modelled"),
        (program(init=f"{PARAMETERS}\nself.scale.fill_(1.0)"), "no_grad"),
        (before("with torch.inference_mode(): pass"), "not modelled"),
        (program(kernel=KERNEL.replace("tl.constexpr", "tl.constexpr, debug: tl.constexpr = True")), "a use of its own"),
        (tuned("[triton.Config({}, BLOCK=64)]"), "does not take these arguments"),
        (tuned("[triton.Config({'BLOCK': 64})]").replace(", key=['n']", ""), "needs `key`"),
        (tuned("[triton.Config({'BLOCK': 64})]").replace("key=['n']", "key=['N']"), "this `key`"),
        (tuned("[triton.Config({'BLOCK': n}) for n in (32, 64)], restore_value=['n']"), "passed no tensor"),
    ],
)  # fmt: skip
def test_what_python_would_read_otherwise_or_always_raise_on_is_refused(source, told):
    assert told in refusal(source)


def test_a_call_that_the_task_allows_is_never_invalid():
    task = replace(AFFINE, module=replace(AFFINE.module, library=("all",)))
    assert refusal(after("return torch.sin(y)"), task).startswith("UNSUPPORTED")
    channels_last = "nn.functional.conv2d(x.view(1, -1, 24, 1).permute(0, 3, 1, 2), x.new_ones(2, 1, 1, 1))"
    assert "only for contiguous operands" in refusal(before(channels_last), task)


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        (before("while True: pass"), f"{limits.MAX_HOST_STEPS:,} steps"),
        (before("f(1)", top="def f(n): return f(n) + f(n)"), f"{limits.MAX_CALL_DEPTH} deep"),
        (before("for i in range(10**9): pass"), f"{limits.MAX_SEQUENCE_LENGTH} items"),
        (before("a = (1,)", "for i in range(99): a = (a, a)"), "1,024 items"),
        (before("a = len(x)", "for i in range(99): a = a * a"), f"{limits.MAX_INTEGER_BITS} bits"),
        (before("for i in range(len(x)): pass"), f"{limits.MAX_BOXES} forms"),
        (before(f"for i in range(17): {LAUNCH}"), f"{limits.MAX_PROGRAM_STEPS} steps on the GPU"),
        (before("s = x.new_empty(2**40)", LAUNCH.replace(" y,", " s,")), f"{64 * 4 * 24 * 8194 + 2**30:,}"),
        (before(f"# {'-' * limits.MAX_SOURCE_CHARACTERS}"), f"{limits.MAX_SOURCE_CHARACTERS:,} characters"),
        (tuned("[triton.Config({'BLOCK': n}) for n in range(33)]"), f"{limits.MAX_PROGRAM_CONFIGS} configs"),
        (
            tuned("[triton.Config({'BLOCK': n}) for n in range(1, 33)]").replace(NEW, f"{NEW}; triton.next_power_of_2(len(x))"),
            f"{limits.MAX_PROGRAM_LAUNCHES} launches",
        ),
    ],
)  # fmt: skip
def test_host_code_past_a_limit_is_refused_by_that_limit(source, limit):
    assert f" than {limit}" in refusal(source)


def test_no_python_of_a_program_runs(tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    places = [before(top=touch), before(touch), program(init=touch), before(top=f"def f(a={touch}): pass")]
    assert all(refusal(source).startswith("UNSUPPORTED") for source in [*places, tuned(touch)])
    assert not any(tmp_path.iterdir())


def calls(source, task=AFFINE):
    return [planned.call for planned in plan_program(source, task)]


def test_the_boxes_make_up_the_domain_whatever_the_host_code_does():
    source = NORM_PROGRAM.replace("(width))", "(width), num_warps=2 if rows < 100 else 4 if rows != 4096 else 8)")
    boxes = [planned.box.ranges["M"] for planned in plan_program(source, NORM)]
    assert boxes == [(1, 99), (100, 4095), (4096, 4096), (4097, 65536)]


def test_configs_may_come_from_a_function_and_heuristics_from_the_arguments():
    top = "def configs():\n    found = []\n    for k in (6, 7):\n        found.append(triton.Config({'BLOCK': 2**k}))\n    return found"
    assert ["BLOCK=64" in call for call in calls(tuned("configs()", top))] == [True, False]
    kernel = f"@triton.heuristics({{'BLOCK': lambda a: 32 if a['n'] < 240 else 128}})\n{KERNEL}"
    source = program(NEW, LAUNCH.replace(", BLOCK=128", ""), "return y", kernel=kernel)
    assert ["BLOCK=32" in call for call in calls(source)] == [True, False]


def test_configs_that_are_spelled_alike_are_each_kept():
    kernel = KERNEL.replace("tl.constexpr", "tl.constexpr, E: tl.constexpr = 1")
    kernel = f"@triton.autotune([triton.Config({{}}), triton.Config({{'E': None}})], key=[])\n{kernel}"
    assert ["E=1" in call for call in calls(program(kernel=kernel))] == [True, False]


def test_a_kernels_default_may_be_a_name_that_keeps_its_value():
    kernel = KERNEL.replace("tl.constexpr", "tl.constexpr = V")
    source = program(kernel=kernel, top="V = 128").replace(", BLOCK=128", "")
    assert calls(source) == calls(program())
    assert "`V` is bound after" in refusal(f"{source}V = 64")


def test_a_kernel_may_be_a_static_method():
    method = "".join(f"    {line}\n" for line in ["@staticmethod", *KERNEL.splitlines()])
    assert calls(program(NEW, f"self.{LAUNCH}", "return y", kernel="") + method) == calls(program())


def test_parameters_match_by_name_and_else_by_order_and_shape():
    def passed(init, first="scale", second="shift"):
        launch = LAUNCH.replace("self.scale, self.shift", f"self.{first}, self.{second}")
        return calls(program(NEW, launch, "return y", init=init))[0]

    swapped = "\n".join(PARAMETERS.splitlines()[::-1])
    assert "S=scale, T=shift" in passed(swapped)
    assert "S=scale, T=shift" in passed("self.norm = nn.LayerNorm(width)", "norm.weight", "norm.bias")
    renamed = swapped.replace("shift", "a").replace("scale", "b").replace("(width)", "(1, width, 1)")
    assert "S=shift, T=scale" in passed(renamed, "b", "a")
    with pytest.raises(Refusal, match="matches no one parameter"):
        passed(f"{renamed}\nself.c = nn.Parameter(torch.ones(width))", "a", "b")
