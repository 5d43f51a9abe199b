"""What Triton or torch acts on when a program really runs, though no verified step shows it."""

import textwrap
from dataclasses import replace

import pytest
import torch
from program.samples import AFFINE, HEAD, KERNEL, LAUNCH, NEW, PARAMETERS, program
from program.test_host_code import before, calls, refusal

from tfe_trl.answer.program.plan import plan_program
from tfe_trl.datasets_builder.added.task import Code, task_of

IN_EVAL = replace(AFFINE, module=replace(AFFINE.module, training=False))
HELPER = "@triton.jit\ndef h(x): return x\n"
PLAIN = "def f(): pass\n"
ASKING = "class Sub(nn.Module):\n    def forward(self, x): return x[:1] if self.training else x\n"


def in_kernel(lines, top=""):
    return program(top=top, kernel=KERNEL.replace("    x =", f"{textwrap.indent(lines, '    ')}\n    x ="))


def in_helper(lines):
    return in_kernel("g(X)", f"@triton.jit\ndef g(X):\n{textwrap.indent(lines, '    ')}\n")


def named(name):
    return program().replace("affine", name)


def returning(annotation, top=""):
    return program(top=top, kernel=KERNEL.replace("constexpr):", f"constexpr) -> {annotation}:"))


def on_grid(grid):
    return program(NEW, LAUNCH.replace("(triton.cdiv(x.numel(), 128),)", grid), "return y")


def constructing(line, *forward, top=""):
    return program(*forward, NEW, LAUNCH, "return y", init=f"{PARAMETERS}\n{line}", top=top)


STATEMENTS = {
    "annotated only": [
        "z: tl.constexpr\nz = -7",
        "z: 'tl.constexpr' = -7",
        "z: tl.store(X, 5.0)",
        "z: tl.tensor = tl.atomic_add(X, 1.0)",
        "c: tl.constexpr = tl.constexpr\nz: c = -7",
    ],
    "chain of assignments": ["if False:\n    a = b = 1"],
    "plain string": ["assert True, tl.store(X, 5.0)", "assert True, f'{X}'", "tl.device_assert(True, f'{X}')"],
}
REFUSED = {
    **{told: [f(x) for x in lines for f in (in_kernel, in_helper)] for told, lines in STATEMENTS.items()},
    "in PTX": list(map(named, ["_", "ядро", "A7", "WARP_SZ", "function_name", "inlined_at", "global_smem"])),
    "cannot return a value": [program(kernel=f"{KERNEL}    return {value}\n") for value in ("x", "n, 1")],
    "may take for it": [in_kernel("z = [f for f in (1, 2)]", PLAIN), in_kernel("if False:\n    z = f\n    f = 1", PLAIN)],
    "in the annotation": [returning("f", PLAIN), returning("triton.jit")],
    "a plain function": [
        in_kernel("if False:\n    z = triton.jit"),
        in_kernel("if False:\n    z = str_to_ty", "from triton.language import str_to_ty"),
        in_kernel("z = D.is_floating()", "D = tl.float32"),
    ],
    "hash a member": [in_kernel("z = D.value.is_floating()", "D = tl.constexpr(tl.float32)")],
    "only if it is made with": [
        in_kernel("z = inf", "from math import inf"),
        in_kernel("z = root(4.0)", "root = math.sqrt"),
        in_kernel("z = least(1, 2)", "least = min"),
    ],
    "against a copy": [
        in_kernel("z = C", "C = tl.constexpr(math.nan)"),
        in_kernel("z = C(1)", f"{HELPER}C = tl.constexpr(h)"),
    ],
    "2,147,483,647 programs": list(map(on_grid, ["(65536, 32768)", "(2048, 2048, 1024)", "(len(x), 1024, 512)"])),
    "overflow in torch": [
        before(code)
        for code in ("x.expand(2**40, 2**40, -1, -1)", "x[::2**60]", "x[:1, :1].expand(2, 2)[::2**63 - 1]")
    ],
    "Its constructor takes": [
        constructing("self.a = nn.Parameter(torch.zeros(2**34))"),
        constructing("self.a = nn.Linear(2**17, 2**17)"),
        constructing("t = torch.zeros(2**27); self.a = [t.clone() for _ in range(200)]"),
    ],
    "no submodule": [
        constructing("self.a = [nn.Dropout(0.5)]", "x = self.a[0](x)"),
        constructing("d = nn.Dropout(0.5); self.a = lambda x: d(x)", "x = self.a(x)"),
    ],
    "`self.training` is not modelled": [constructing("self.a = {'b': Sub()}", "x = self.a['b'](x)", top=ASKING)],
}


@pytest.mark.parametrize(
    ("source", "told"), [pytest.param(x, told, id=told) for told, sources in REFUSED.items() for x in sources]
)
def test_what_would_run_otherwise_is_unsupported(source, told):
    found = refusal(source, IN_EVAL)
    assert found.startswith("UNSUPPORTED") and told in found


@pytest.mark.parametrize(
    "source",
    [
        in_kernel("z: tl.constexpr = 4\nw: c = 4", "c = tl.constexpr"),
        in_kernel("assert n > 0, 'empty'\ntl.static_assert(BLOCK > 1, f'{BLOCK}')"),
        in_kernel("f = 1\nz = [f + j for j in (1, 2)]", PLAIN),
        in_kernel("z = cdiv(4, 2) + exp(1.0) + math.pi + min(1, 2)", "from triton import cdiv\nexp = tl.exp"),
        in_kernel("z = tl.float32.is_floating() + C.value", "C = tl.constexpr(math.inf)"),
        in_kernel("z = tanh(libdevice.erf(1.0))", "from triton.language.extra import libdevice\ntanh = libdevice.tanh"),
        in_helper("return X"),
        program(kernel=f"{KERNEL}    return None\n"),
        returning("None"),
        returning("tl.tensor"),
        before("x.expand(2**20, -1, -1)[::2**30]"),
        constructing("self.a = nn.Linear(1024, 1024)"),
        constructing("self.a = nn.Dropout(0.5); self.b = [self.a]", "x = self.b[0](self.a(x))"),
        constructing("self.a = Sub()", "x = self.a(x)", top=ASKING),
    ],
)
def test_their_ordinary_neighbours_are_read(source):
    assert [each.call for each in plan_program(source, IN_EVAL)] == calls(program())


def test_the_largest_grid_is_read():
    assert calls(on_grid("(65536, 32767)"))[0].startswith("affine[(65536, 32767)]")


PIPELINED = f"""{HEAD}
@triton.jit
def product(X, W, Y, depth, stride, start):
    i = tl.arange(0, 128)
    total = tl.zeros((128, 128), tl.float32)
    for k in range(0, depth, 128):
        x = tl.load(X + start + i[:, None] * depth + k + i[None, :])
        total = tl.dot(x, tl.load(W + start + (k + i[:, None]) * stride + i[None, :]), total)
    tl.store(Y + i[:, None] * stride + i[None, :], total)

def forward(x, w):
    y = x.new_empty(128, 128)
    product[(1,)](x, w, y, 256, 128, 0, num_stages=STAGES)
    return y
"""


def test_shared_memory_must_suffice_once_triton_knows_that_sizes_are_aligned(judged):
    task = task_of("mine@1.0:product", Code(lambda x, w: x @ w, (torch.ones(128, 256).half(), torch.ones(256, 128).half())))
    assert judged(PIPELINED.replace("STAGES", "3"), task).kind == "QUICK"
    assert "393,216 bytes of shared memory" in judged(PIPELINED.replace("STAGES", "6"), task).message
