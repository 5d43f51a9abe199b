"""What some parts of public libraries come to on the target. They load modules or files, and so cannot be read."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from tfe_trl.answer.binding.modules import definition
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.tensors import Tensor
from tfe_trl.answer.known_values import Config, Foreign, Library, List
from tfe_trl.answer.launcher.decorators import Calling
from tfe_trl.answer.launcher.names import PackageNames
from tfe_trl.answer.launcher.unreached import files_with, package_of
from tfe_trl.answer.program import views
from tfe_trl.answer.program.values import Native

_GEMS_DEFAULTS = {"num_stages": 2, "num_warps": 4, "num_ctas": 1}
_GEMS_NVIDIA, _GEMS_TARGET = "runtime/backend/_nvidia", "runtime/backend/_nvidia/hopper"
_FLA_INACTIVE = ("TritonAscendBackend", "GluonBackend")  # for other hardware, and off unless a variable is set


def by_import_path(reader: Calling, names: PackageNames) -> dict[str, Any]:
    known = _Known(reader, names)
    functions: dict[str, Callable[..., Any]] = {
        "fla.backends.dispatch": known.dispatch,
        "fla.utils.input_guard": known.input_guard,
        "fla.utils.contiguous": known.input_guard,
        "flag_gems.runtime.get_heuristic_config": known.heuristics,
        "flag_gems.runtime.get_tuned_config": known.configs,
        "liger_kernel.utils.is_npu_available": lambda: False,
    }
    return {
        **{path: Native(path, function) for path, function in functions.items()},
        "fla.utils.autocast_custom_fwd": Native("autocast_custom_fwd", lambda function, /: function),
        "flag_gems.runtime.torch_device_fn": Foreign("torch.cuda"),
        "flag_gems.utils.triton_lang_helper.tl_extra_shim": Library("triton.language.extra.cuda.libdevice"),
        "unsloth.device_type.DEVICE_TYPE": "cuda",
        "unsloth.kernels.utils.torch_gpu_device": Foreign("torch.cuda.device"),
    }


class _Known:
    def __init__(self, reader: Calling, names: PackageNames) -> None:
        self._reader, self._names = reader, names

    def _package(self, name: str) -> Path:
        if (folder := package_of(self._reader.trace.place.path)).name != name:
            raise Unreadable(f"the files of {name} are read only for a launcher among them")
        return folder

    def input_guard(self, fn: Any = None, *, no_guard_contiguous: Any = False) -> Native:
        """It enters the tensors' device, and makes some of them contiguous."""

        def call(*arguments: Any, **named: Any) -> Any:
            if not all(views.is_contiguous(x) for x in (*arguments, *named.values()) if isinstance(x, Tensor)):
                raise Unreadable("`input_guard` is modelled only for contiguous tensors")
            return self._reader.call(fn, arguments, named)

        return Native("input_guard", call if fn else self.input_guard)

    def dispatch(self, function: Any, /) -> Any:
        """It calls the function itself, unless a backend that is active has registered another for it."""
        at_work = self._reader.trace.place  # the `def` that it decorates
        name = next((each.node.name for each in self._reader.written.values() if each.place == at_work), None)
        if name is None or isinstance(function, str):
            raise Unreadable("`dispatch` is modelled only as the plain decorator of a function")
        for _, tree in files_with(self._package("fla"), rf"register\([^)]*\b{name}\b"):
            for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
                given = {word.arg: ast.unparse(word.value) for word in call.keywords}
                is_for_it = ast.unparse(call.func) == "register" and name in ast.unparse(call)
                is_inactive = given.get("backend") in _FLA_INACTIVE and given.get("default_enable", "False") == "False"
                if is_for_it and not is_inactive:
                    raise Unreadable(f"a backend may take the place of `{name}`")
        return function

    def heuristics(self, op_name: Any) -> Any:
        package = self._package("flag_gems")
        files = [
            self._names.file(package / _GEMS_TARGET),
            self._names.file(package / _GEMS_NVIDIA / "heuristics_config_utils"),
        ]
        for module in (each for each in files if each and definition(each.table, "HEURISTICS_CONFIGS")):
            table = self._names.lookup(module, module.table)("HEURISTICS_CONFIGS")
            if isinstance(table, dict) and isinstance(op_name, str) and op_name in table:
                return table[op_name]
        raise Unreadable("FlagGems has no such heuristics")

    def configs(self, op_name: Any) -> List:
        import yaml

        package = self._package("flag_gems")
        try:
            files = (package / folder / "tune_configs.yaml" for folder in (_GEMS_TARGET, _GEMS_NVIDIA))
            tables = (yaml.safe_load(file.read_text()) or {} for file in files if file.is_file())
            entries = next(table[op_name] for table in tables if op_name in table)
            return List(config for entry in entries for config in _gems_configs(entry))
        except (OSError, StopIteration, LookupError, TypeError, ValueError, yaml.YAMLError):
            raise Unreadable("these configs cannot be read from FlagGems' `tune_configs.yaml`") from None


def _gems_configs(entry: Mapping[str, Any]) -> list[Config]:
    """An entry is one config or, with `gen`, every choice from some lists."""
    if "gen" not in entry:
        return [Config({**entry["META"], **{name: entry.get(name, x) for name, x in _GEMS_DEFAULTS.items()}})]

    def choices(sources: Mapping[str, Any]) -> list[dict[str, Any]]:
        lists = (x if isinstance(x, list) else [x] if isinstance(x, int) else entry[x] for x in sources.values())
        return [dict(zip(sources, chosen, strict=True)) for chosen in product(*lists)]

    meta, options = entry["param_map"]["META"], {n: x for n, x in entry["param_map"].items() if n in _GEMS_DEFAULTS}
    constants = choices(meta) if isinstance(meta, dict) else [each["META"] for each in choices({"META": meta})]
    return [Config({**each, **_GEMS_DEFAULTS, **chosen}) for each in constants for chosen in choices(options)]
