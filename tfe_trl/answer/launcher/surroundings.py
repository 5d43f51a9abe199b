"""Where a launcher is taken to run: on the target's card, eagerly, with no gradient and no environment variable."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.known_values import Foreign, Library
from tfe_trl.answer.launcher.values import Record, Version
from tfe_trl.answer.program.torch_calls import ON_DEVICE
from tfe_trl.answer.program.values import Device, Native, NoEffect
from tfe_trl.terms.targets import TARGET

DEVICE_INDEX = NoEffect("the number of a device")
DISTRIBUTED_TENSOR = Foreign("torch.distributed.tensor.DTensor")
AUTOGRAD_FUNCTION = Foreign("torch.autograd.Function")
_MAJOR, _MINOR = TARGET.capability
_PROCESSORS = NoEffect("the number of multiprocessors")  # cards of one target differ in it
_PROPERTIES = Record("a device", {"major": _MAJOR, "minor": _MINOR, "multi_processor_count": _PROCESSORS})
_TARGET = Record("the target", {"backend": "cuda", "arch": 10 * _MAJOR + _MINOR, "warp_size": TARGET.warp_size})


def ignored(*arguments: Any, **named: Any) -> None:
    """It has no effect on what the GPU does."""


def _entered(device: Any, /) -> NoEffect:
    if not isinstance(device, Device) and device is not DEVICE_INDEX:
        raise Unreadable("only the device of a tensor can be entered")
    return ON_DEVICE


def _imported(name: Any, /) -> Library | Foreign:
    if name not in ("triton", "torch"):
        raise Unreadable("only running would tell whether a package can be imported")
    return Library(name) if name == "triton" else Foreign(name)


_LOGGER = Record("a logger", {name: Native(name, ignored) for name in ("debug", "info", "warning", "error")})
FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "contextlib.nullcontext": lambda: ON_DEVICE,
    "importlib.import_module": _imported,
    "logging.getLogger": lambda name=None: _LOGGER,
    "packaging.version.Version": Version.of,
    "packaging.version.parse": Version.of,
    "torch.compiler.is_compiling": lambda: False,
    "torch.cuda.current_device": lambda: DEVICE_INDEX,
    "torch.cuda.device": _entered,
    "torch.cuda.get_device_capability": lambda device=None: TARGET.capability,
    "torch.cuda.get_device_properties": lambda device=None: _PROPERTIES,
    "torch.cuda.is_available": lambda: True,
    "torch.is_autocast_enabled": lambda: False,
    "torch.is_grad_enabled": lambda: False,
    "torch.xpu.is_available": lambda: False,
    "triton.runtime.driver.active.get_active_torch_device": lambda: Device(is_indexed=True),
    "triton.runtime.driver.active.get_current_target": lambda: _TARGET,
    "warnings.warn": ignored,
}
CONSTANTS: Mapping[str, Callable[[], Any]] = {
    "torch.version.hip": lambda: None,
    "torch.__version__": lambda: version("torch"),
    "triton.__version__": lambda: version("triton"),
}
