"""A pulled task and an added one, and programs for them."""

import textwrap

from contracts import SPECS

from tfe_trl.spec.problem import Dimension, Input, Launch, Module, Output, Problem, TensorRef
from tfe_trl.terms import build as t

NORM = SPECS["smol_norm"]
HEAD = "import math\nimport torch\nimport torch.nn as nn\nimport triton\nimport triton.language as tl\n"
NORM_PROGRAM = f"""{HEAD}

@triton.jit
def rms(x_ptr, w_ptr, y_ptr, stride, width, eps, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * stride + i, i < width, 0.0).to(tl.float32)
    y = x * tl.rsqrt(tl.sum(x * x) / width + eps) * tl.load(w_ptr + i, i < width, 0.0).to(tl.float32)
    tl.store(y_ptr + row * stride + i, y, i < width)


def forward(X, W):
    rows, width = X.shape
    Y = torch.empty_like(X)
    rms[(rows,)](X, W, Y, X.stride(0), width, 1e-5, BLOCK=triton.next_power_of_2(width))
    return Y
"""

_B, _b, _c = map(t.var, "Bbc")
_SHAPE, _WIDTH = (_B, t.integer(24)), (t.integer(24),)
AFFINE = Problem(
    "mine@1.0:affine",
    "elementwise",
    {"x": Input(_SHAPE, "f32", -100, 100), "scale": Input(_WIDTH, "f32", -4, 4), "shift": Input(_WIDTH, "f32", -4, 4)},
    {"y": Output(_SHAPE, "f32", (_b, _c), t.add(t.mul(t.read("x", [_b, _c]), t.read("scale", [_c])), t.read("shift", [_c])))},
    {},
    {},
    {"B": Dimension(1, 4096, 512)},
    Launch(("x", "scale", "shift", "y"), ()),
    Module(
        "class Model(nn.Module): ...",
        (24,),
        {"x": TensorRef("x")},
        {"scale": TensorRef("scale"), "shift": TensorRef("shift")},
        TensorRef("y"),
    ),
)
KERNEL = """@triton.jit
def affine(X, S, T, Y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + i, i < n)
    tl.store(Y + i, x * tl.load(S + i % 24) + tl.load(T + i % 24), i < n)
"""
PARAMETERS = "self.scale = nn.Parameter(torch.ones(width))\nself.shift = nn.Parameter(torch.zeros(width))"
NEW = "y = torch.empty_like(x)"
LAUNCH = "affine[(triton.cdiv(x.numel(), 128),)](x, self.scale, self.shift, y, x.numel(), BLOCK=128)"


def program(*forward, init=PARAMETERS, top="", kernel=KERNEL):
    """For `AFFINE`. By default it is right."""
    init, body = (textwrap.indent(lines, " " * 8) for lines in (init, "\n".join(forward or (NEW, LAUNCH, "return y"))))
    return f"""{HEAD}{top}

{kernel}

class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
{init}

    def forward(self, x):
{body}
"""
