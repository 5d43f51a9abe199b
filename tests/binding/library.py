"""A small package of kernels with their launchers, as a library would write it."""

import textwrap
from pathlib import Path

from binding.kernels import NORM

HEAD = "import functools\nimport os\nimport torch\nimport triton\nimport triton.language as tl\n"
LAUNCH = "rms[(rows,)](y, y.stride(0), x, x.stride(0), weight, saved, width, eps, TILE=tile_for(width))"
UTILS = f"""{HEAD}
from contextlib import contextmanager

LEAST = 64


def tile_for(width):
    tile = max(LEAST, triton.next_power_of_2(width))
    if tile > 65536:
        raise ValueError(f"{{width}} is too wide")
    return tile


@contextmanager
def on_device_of(tensor):
    if torch.compiler.is_compiling():
        yield
        return
    with getattr(torch, tensor.device.type).device(tensor.device.index):
        yield


def packed(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        args = [x.contiguous() if isinstance(x, torch.Tensor) else x for x in args]
        return function(*args, **{{name: x for name, x in kwargs.items()}})

    return wrapper
"""


def norms(launch=LAUNCH, top="", decorators="", kernel=NORM, end="", result="y, x, saved, width"):
    """For `m:smol_norm`. By default it is right."""
    return f"""{HEAD}import logging
import einops
from .utils import on_device_of, packed, tile_for

logger = logging.getLogger(__name__)
{top}

{decorators}
{kernel}

@packed
def rms_norm(x: torch.Tensor, weight: "Unknown", eps=1e-3):
    rows, width = x.shape
    logger.debug(f"{{rows}} rows")
    y, saved = torch.empty_like(x), torch.empty(rows, device=x.device)
    with on_device_of(x):
{textwrap.indent(launch, " " * 8)}
    return {result}


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        y, _, saved, ctx.width = rms_norm(x, weight, eps)
        ctx.save_for_backward(x, saved)
        return y

    @staticmethod
    def backward(ctx, dy):
        return einops.anything(dy)


{end}
"""


def write(source, package="lib", **others):
    """Gives the path of `source`. In the names of the other files, `__` is a slash."""
    for name, text in {"norms": source, "utils": UTILS, **others}.items():
        file = Path(package, f"{name.replace('__', '/')}.py")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        for folder in file.parents[:-1]:
            (folder / "__init__.py").touch()
    return Path(package, "norms.py")
