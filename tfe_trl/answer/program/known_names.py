"""The names of other packages that host code may import or mention. Any other may not exist, and Python would raise."""

from __future__ import annotations

import math
import typing

from tfe_trl.answer.binding.names import is_missing
from tfe_trl.answer.known_values import Foreign, Library
from tfe_trl.answer.program import layers
from tfe_trl.answer.program.values import dtype_of

MODULES = frozenset(
    """__future__ collections functools itertools math numpy operator os random sys tfe_trl time torch torch.cuda
    torch.linalg torch.nn torch.nn.functional torch.nn.init torch.nn.parameter torch.special triton triton.language
    triton.language.extra triton.language.extra.libdevice triton.language.extra.cuda
    triton.language.extra.cuda.libdevice triton.language.math triton.testing typing warnings""".split()
)
_OTHERS = frozenset(
    """tfe_trl.implements torch.Size torch.Tensor torch.contiguous_format torch.device torch.dtype torch.no_grad
    torch.channels_last torch.channels_last_3d torch.nn.Module torch.nn.Parameter
    torch.nn.parameter.Parameter""".split()
)


def is_known(name: Library | Foreign) -> bool:
    package, _, member = name.path.rpartition(".")
    if name.path in MODULES or name.path in _OTHERS or dtype_of(name) or (isinstance(name, Library) and not package):
        return True
    if package in ("math", "typing"):
        return hasattr(math if package == "math" else typing, member)
    if isinstance(name, Library):
        return package in MODULES and not is_missing(name)
    return package == "torch.nn" and member in layers.KINDS
