"""Programs that Python, torch or Triton's JIT would take otherwise than they seem."""

import random
import textwrap
import warnings
from dataclasses import replace

import pytest
import torch
from program.samples import AFFINE, KERNEL, LAUNCH, NEW, PARAMETERS, program
from program.test_host_code import before, calls, refusal

from tfe_trl.answer.binding.places import Refusal
from tfe_trl.answer.binding.shapes import Box
from tfe_trl.answer.program.calling import Caller
from tfe_trl.answer.program.layers import KINDS
from tfe_trl.answer.program.plan import plan_program
from tfe_trl.answer.program.steps import refusing_at

WITH_LIBRARY = replace(AFFINE, module=replace(AFFINE.module, library=("all",)))
WITH_C = KERNEL.replace("tl.constexpr", "tl.constexpr, C: tl.constexpr = 0")
HELPER = "@triton.jit\ndef h(x): return x\n"
HIDING = "@triton.heuristics({'C': lambda a: ('''\ndef affine(): \"\"\"\n''', 1)[1]})\n"


def passing(*constants, kernel=WITH_C, top=""):
    return program(NEW, *(f"{LAUNCH[:-1]}, C={each})" for each in constants), "return y", kernel=kernel, top=top)


def in_class(lines):
    head, body = textwrap.indent(f"@staticmethod\n{KERNEL}", "    ").split("):\n")
    return program(NEW, f"self.{LAUNCH}", "return y", kernel="") + f"{head}):\n{lines}\n{body}"


def constructing(*lines):
    return program(init="\n".join([PARAMETERS, *lines]))


def calling(helpers, call):
    return program(top=helpers, kernel=KERNEL.replace("x * ", f"{call} * "))


def annotating(annotation, top=""):
    return program(top=top, kernel=KERNEL.replace("n, BLOCK", f"n: {annotation}, BLOCK"))


def defaulting(default, top=""):
    return program(top=top, kernel=WITH_C.replace("= 0", f"= {default}"))


def postponed(source):
    return f"from __future__ import annotations\n{source}"


TUNED = "@triton.autotune([triton.Config({}, n) for n in (2, 4)], [], restore_value=['C'])\n"
BUFFER = PARAMETERS.replace("self.scale = nn.Parameter(", "self.register_buffer('scale', ")
RESTORED = f"@triton.autotune([triton.Config({{}}, n) for n in (2, 4)], [], restore_value=['S'])\n{KERNEL}"
REFUSED = {
    "cut other code": [
        program(kernel=f'{HIDING}{WITH_C.rstrip()}  # """'),
        in_class("# a comment"),
        in_class('        s = """\n    a"""'),
        in_class("").replace("@staticmethod\n", "@staticmethod\n# a comment\n"),
        program(top="@(\n  triton.jit)\ndef unused(): pass"),
    ],
    "Triton may take": [
        calling(f"{HELPER}old = h\n{HELPER}", "old(h(x))"),
        calling(HELPER + HELPER.replace("h(", "h__fp32("), "h__fp32(h(x))"),
    ],
    "cache may not tell apart": [
        *(passing(a, b) for a, b in [(2, 2.0), (True, 1.0), (0.0, -0.0), ((1, (2,)), (1, (2.0,))), (2, "'2'")]),
        *(passing(a, b) for a, b in [(None, "'None'"), ("tl.float32", "'fp32'"), ("'a-b'", "'a'")]),
        passing("2 if len(x) < 9 else 2.0"),
        passing("(old,)", "(h,)", top=f"{HELPER}old = h\n{HELPER}"),
        passing(1, "tl.constexpr(1.0)", kernel=WITH_C.replace("C: tl.constexpr", "C")),
        program(kernel=f"@triton.autotune([triton.Config({{'C': c}}) for c in (2, 2.0)], [])\n{WITH_C}"),
    ],
    "is not its value": [
        before(f"n = {code}")
        for code in """min(tl.constexpr(1), 2); list([tl.constexpr(None)]); f"{tl.constexpr(1)}"; 5 % tl.constexpr(2)
        math.sqrt(tl.constexpr(2.0)); int(tl.constexpr(2.0)); {'a': 1}[tl.constexpr('a')]; len(tl.constexpr((1,)))
        tl.constexpr((tl.constexpr(1),)); torch.full_like(x, tl.constexpr(1.0)); x[tl.constexpr(0)]
        x.permute(tl.constexpr((1, 0)))""".replace("\n", ";").split(";")
    ],
    "looked for in a dict": [before("n = tl.constexpr('a') in {'a': 1}"), before("n = [1] in {}")],
    "passed a list": [
        passing("(1, [2])"),
        passing("tl.constexpr([1])"),
        program(kernel=WITH_C.replace("= 0", "= [1]")),
        program(kernel=f"@triton.heuristics({{'C': lambda a: [1]}})\n{WITH_C}"),
        passing("([y],)", kernel=WITH_C.replace("C: tl.constexpr", "C")),
    ],
    "holds a list": [calling("C = tl.constexpr([1])", "C[0]"), calling(HELPER.replace("(x)", "(x, C: tl.constexpr = [1])"), "h(x)")],
    "a name of the file": [calling(HELPER.replace("h(", "min("), "min(x, x)").replace("    x =", "    if False: min = 0\n    x =")],
    "expanded view": [program(kernel=RESTORED).replace("x, self.scale", "x, self.scale.expand(2, 24)")],
    "positive integers": [constructing("torch.Tensor([24])"), constructing("torch.FloatTensor((24,))")],
    "not known to take": [
        constructing("nn.Parameter(torch.zeros(3, dtype=torch.int32))"),
        constructing("nn.Conv2d(3, 4, 1, groups=2)"),
        constructing("torch.ones(3, device='nowhere')"),
        constructing("self.scale.view(2, 12).zero_()"),
    ],
    "not known with these": [constructing("nn.ReLU(1, 2, 3)"), before("y.copy_(src=x)"), before("torch.full_like(x, 1, size=2)")],
    "only numbers": [constructing("torch.ones(3) @ 2")],
    "from a new tensor": [constructing("self.register_buffer('b', 0)")],
    "is replaced": [
        constructing("self.register_parameter('b', None)", "self.b = 1"),
        constructing("self.b = 1", "self.register_buffer('b', None)"),
    ],
    "second name": [constructing("self.register_buffer('b', torch.ones(2))", "self.c = self.b")] + [
        program(NEW, LAUNCH.replace("self.scale", use), "return y", init=f"{BUFFER}\n{kept}")
        for kept, use in [("self.t = (self.scale,)", "self.t[0]"), ("b = self.scale; self.f = lambda: b", "self.f()")]
    ],
    "`zero_` is not modelled": [constructing("with torch.no_grad(): self.f = self.scale.zero_"), before("f = y.zero_")],
    "passed or restored too": [
        passing(1, kernel=f"@triton.heuristics({{'C': lambda a: 2}})\n{WITH_C}"),
        program(kernel=f"{TUNED}@triton.heuristics({{'C': lambda a: 2}})\n{WITH_C}"),
    ],
    "to a tensor": [program(kernel=f"@triton.heuristics({{'C': lambda a: a['X']}})\n{WITH_C}")],
    "whose value is not known": [program(NEW, f"k = {LAUNCH}", "if k is not None: y.zero_()", "return y")],
    "the type of `n`": [
        *map(annotating, ["tl.const", "'tl.tl.int8'", "'in_tt8'", "'*ki32'", "int | None", "tuple", "bool", "1"]),
        *(annotating("A", f"A = {x}") for x in ("tl.constexpr(1)", "'i32'", "int", "torch.Tensor")),
        *map(postponed, [annotating("'i64'"), annotating("int8", "int8 = tl.int64")]),
    ],
    "a literal or a name": [
        *map(defaulting, ["sum([1, 2])", "[tl for tl in (1,)][0]", "{'e': 1}['e']"]),
        defaulting("get()", "def get(): return 1"),
        defaulting("float(1)", "def float(x): return x"),
    ],
    "a number or None": [passing(1, kernel=WITH_C.replace("C: tl.constexpr = 0", f"C={x}")) for x in ("'a'", "2**70")],
    "left unspecialised": [
        program(kernel=KERNEL.replace("jit", f"jit(do_not_specialize{how}=['BLOCK'])")) for how in ("", "_on_alignment")
    ],
    "passes it too": [program(kernel=RESTORED).replace("BLOCK=128", "BLOCK=128, num_ctas=1")],
    "one row or column": [
        before("self.scale.view(2, 12) @ x.new_ones(3, 12, 1)"),
        before("x @ x.new_ones(3, 24, 2)"),
        before("self.scale.view(1, 2, 12) @ x.new_ones(3, 12, 1)"),
        before("self.scale.view(1, 1, 24) @ x.new_ones(len(x), 24, 2)"),
    ],
    "adds nothing": [before(f"torch.nn.functional.pad(x[:1].t(), {amounts})") for amounts in ("()", "(0, 0)")],
    "without elements": [before("x.new_empty(0)[None]"), before("x.new_empty(0)[...] = 1")],
    "the launch option": [
        program(kernel=f"@triton.heuristics({{'{name}': lambda a: 0}})\n{KERNEL}") for name in ("maxnreg", "debug")
    ],
    "a tensor's `permute`": [before("x[0, 0].permute()")],
    "more than 64 forms": [passing("1e39 / len(x)", kernel=WITH_C.replace("C: tl.constexpr", "C"))],
    "only with integers": [
        before(f"s = {code}")
        for code in ("x.shape + (1.5,)", "(x,) + x.size()[1:]", "x.shape * 2 + (1,) + (tl.constexpr(3),)")
    ],
    "runs twice": [program(kernel=f"for _ in range(2):\n{textwrap.indent(KERNEL, '    ')}")],
    "cannot be computed": [before(f"triton.next_power_of_2({n})") for n in ("2**64 + 1", "-1.0")],
    "none of the dtypes": [before("x.to(dtype='cuda')"), before("x.to(dtype=x)")],
    "must be on the device": [before("x.to(device=torch.float32)"), before("x.to(device=x)")],
    "is bound again": [program(top=f"{HELPER}h = 1"), program(top="math = 1")],
    "may hold only": [before("tl.constexpr(x)"), before("tl.constexpr(self)"), before("tl.constexpr({})")],
    "no plain method": [program().replace("    def __init__", "    @staticmethod\n    def __init__")],
    "`isinstance` is known only": [before("isinstance(1, [int])")],
    "`num_ctas`": [program().replace("BLOCK=128", "BLOCK=128, num_ctas=1.0")],
    "holds itself": [constructing("self.me = self")],
    "only with `dim`": [before("x.sum(keepdim=True)")],
    "two underscores": [before("def f(__a): return 1", "f(__a=1)"), before("[1 for __a in (0,)]")],
    "`nothing` is not modelled": [before("n = x.nothing")],
    "a use of its own": [program(kernel=WITH_C.replace("C:", "params:"))],
    "a grid is modelled only": [program(NEW, LAUNCH.replace("(triton.cdiv(x.numel(), 128),)", "range(9, 10)"), "return y")],
}  # fmt: skip


@pytest.mark.parametrize(
    ("source", "told"), [pytest.param(x, told, id=told) for told, sources in REFUSED.items() for x in sources]
)
def test_what_would_run_otherwise_is_unsupported(source, told):
    found = refusal(source, WITH_LIBRARY)
    assert found.startswith("UNSUPPORTED") and told in found


@pytest.mark.parametrize(
    "call",
    """float( half( to( to(x, to(x.dtype, to(x.device, to(x.device,x.dtype, new_empty(3, new_ones(3, new_full((3,),1.0,
    clone( contiguous(""".split(),
)
def test_a_keyword_that_torch_refuses_is_refused_even_if_it_is_none(call):
    refused = 0
    for keyword in ("dtype", "device", "size", "memory_format", "other"):
        try:
            eval(code := f"x.{call} {keyword}=None)", {"x": torch.ones(2, 24)})
        except TypeError:
            refused += 1
            assert refusal(before(code)).startswith("UNSUPPORTED"), code
    assert refused


def test_a_lambda_in_a_decorator_hides_no_name_from_the_kernel():
    kernel = "@triton.heuristics({'C': lambda h: 1})\n" + WITH_C.replace("x * ", "h(x) * ")
    assert "def h(x)" in plan_program(program(top=HELPER, kernel=kernel), AFFINE)[0].candidate.solution.source
    assert refusal(program(kernel=kernel)).startswith("INVALID `h` is not defined")


def test_type_parameters_are_refused():  # as bad syntax before Python 3.12
    assert "type parameters" in (found := refusal(program(top="def f[V](): pass"))) or found.startswith("INVALID")


def test_a_constructor_may_return_nothing():
    assert refusal(constructing("return self")).startswith("INVALID The host code would fail: the constructor")


@pytest.mark.parametrize(
    "source",
    [
        in_class('        """A docstring\n\n        of several lines.\n        """'),
        program(kernel=KERNEL.replace("    x =", "# a comment\n    x =")),
        program(top=KERNEL.replace("x * ", "")),
        *map(annotating, ["int", "tl.int64", "'i32'", "tl.tensor", "torch.Tensor"]),
        postponed(annotating("tl.int32")),
        before("s = (2,) + x.shape[:-1] + (len(x),)", "assert s[1:2] == (len(x),)", "x.to(device='cuda', dtype=x.dtype)"),
        before("n = triton.cdiv(len(x), B) + B * 2", "s = torch.empty((2, B), device=x.device)", top="B = tl.constexpr(8)"),
        before("x.new_empty(3, dtype=None, device=None)", "x[0, 0].permute(())", "x.float()"),
        constructing("self.w = nn.Parameter(torch.Tensor(2, 3))", "self.c = nn.Conv2d(4, 4, 3, padding='same', groups=2)"),
        program(NEW, LAUNCH.replace("(triton.cdiv(x.numel(), 128),)", "self.grid"), "return y")
        + "    def grid(self, meta): return (triton.cdiv(meta['n'], meta['BLOCK']),)",
    ],
)  # fmt: skip
def test_their_ordinary_neighbours_are_read(source):
    assert calls(source) == calls(program())


@pytest.mark.parametrize("constants", [(2, 2, 3.0), (None, "'relu'", "'gelu'"), (True, False)])
def test_constants_that_the_cache_tells_apart_are_read(constants):
    assert calls(passing(*constants))[0].count("affine[") == len(constants)


VALUES = """0; 1; 1; 2; 2; 2; 3; 4; 4; -1; -1.0; 0.5; 7; True; False; None; 'same'; 'cpu'; (); (2,); (0, 0); (1, 0); [2, 2]
(2, -1); torch.int8; torch.half; t; t""".replace("\n", ";").split(";")
KEYWORDS = "dtype device dim keepdim bias groups padding stride requires_grad size value other src input x eps".split()
IN_A_CONSTRUCTOR = [
    *(f"nn.{kind}" for kind in [*sorted(KINDS), "Parameter", "init.uniform_", "init.constant_", "init.xavier_normal_"]),
    *(f"torch.{name}" for name in "empty ones randn Tensor tensor full".split()),
    *(f"t.{name}" for name in "size view fill_ uniform_ normal_".split()),
]
IN_FORWARD = [
    *(f"torch.{name}" for name in "empty_like full_like squeeze flatten transpose numel clone t sum add div mm".split()),
    *(
        f"t.{name}"
        for name in """size stride view reshape flatten squeeze unsqueeze movedim expand narrow select chunk permute
        transpose to new_empty new_full copy_ fill_ view_as type_as sum mean sub matmul""".split()
    ),
]


def is_read(call, is_constructor):
    lines = ["t = torch.ones(2, 2)" if is_constructor else "t = x.new_empty(2, 2)", call]
    source = program("return x", init="\n".join(lines)) if is_constructor else program(*lines, "return x")
    try:
        caller = Caller(WITH_LIBRARY, source.replace(KERNEL, ""))
        with refusing_at(None):
            caller.call(Box.of(WITH_LIBRARY))
    except Refusal:
        return False
    return True


def misread(seed, count):
    """The random calls that are read although torch refuses them, and how many are read."""
    rng, wrong, read = random.Random(seed), [], 0
    for _ in range(count):
        is_constructor = rng.random() < 0.5
        given = rng.choices(VALUES, k=rng.choice((0, 1, 1, 2, 2, 3, 3)))
        given += [f"{rng.choice(KEYWORDS)}={rng.choice(VALUES)}"] * (rng.random() < 0.4)
        call = f"{rng.choice(IN_A_CONSTRUCTOR if is_constructor else IN_FORWARD)}({','.join(given)})"
        if is_read(call, is_constructor):
            read += 1
            try:
                with warnings.catch_warnings(action="ignore"):
                    eval(call, {"torch": torch, "nn": torch.nn, "t": torch.ones(2, 2)})
            except Exception as error:
                wrong.append(f"{call}: {error}"[:150])
    return wrong, read


def test_a_random_call_is_read_only_if_torch_takes_it():
    wrong, read = misread(0, 600)
    assert not wrong and read > 20
