"""What a kernel's decorators and annotations tell Triton's JIT."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tfe_trl.answer.binding.annotations import is_annotation
from tfe_trl.answer.binding.expressions import TRITON_DEFAULTS, quoted
from tfe_trl.answer.binding.modules import Function, Import, definition
from tfe_trl.answer.binding.names import Names
from tfe_trl.answer.binding.places import Place, Refusal, Unreadable, as_unsupported
from tfe_trl.answer.known_values import Closure, Config, Foreign, Library, plain
from tfe_trl.verdicts import Kind

_UNREAD = "?"
_TYPE = re.compile(r"(u?int|[iu]|b?float|bf|fp)(1|8|16|32|64)(?:_t)?")
_FAMILIES = {"i": "int", "u": "uint", "fp": "float", "bf": "bfloat"}
_ALIASES = {"int": "int32", "float": "float32", "bool": "int1", "u1": "int1", "half": "float16", "double": "float64"}
_HOOKS = {"reset_to_zero": 3, "pre_hook": 5, "post_hook": 6}  # Triton makes a hook of the first
_POINTER = re.compile(r"(?:.*pointer_type\(|\*k?|const )?([\w.]+)(?:\)|\s*\*)?")


@dataclass(frozen=True)
class Parameter:
    name: str
    is_constexpr: bool = False
    dtype: str | None = None  # that its annotation forces on it, such as "int64"
    is_pointer: bool = False  # to that dtype
    is_specialised: bool = True  # whether the JIT makes a constant of a 1
    default: ast.expr | None = None


@dataclass
class Signature:
    function: Function
    parameters: dict[str, Parameter] = field(default_factory=dict)
    configs: tuple[Config, ...] = ()
    heuristics: dict[str, tuple[Closure, Place]] = field(default_factory=dict)  # in the order in which they run
    before_tuning: frozenset[str] = frozenset()  # the heuristics that run before a config is chosen
    restored: tuple[Any, ...] = ()  # the parameters whose values the autotuner puts back after each trial
    zeroed: tuple[Any, ...] = ()  # those that it sets to zero instead


def read_signature(function: Function, names: Names) -> Signature:
    """Raises `Refusal`."""
    signature, unspecialised = Signature(function), None
    for node in function.node.decorator_list:
        place = function.module.place(node.lineno)
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        if is_annotation(call, Names(), function.module):
            continue
        with as_unsupported(place):
            meaning = names.at_definition(call.func, function)
            name = meaning.path.rpartition(".")[2] if isinstance(meaning, Library) else None
            if unspecialised is not None or name not in ("jit", "autotune", "heuristics"):
                raise Unreadable(f"only running the decorator {quoted(call.func)} would tell what it does")
            if name == "jit":
                unspecialised = plain(_argument(call, "do_not_specialize", function, names)) or ()
                if not isinstance(unspecialised, tuple):
                    raise Unreadable("`do_not_specialize` is not a list")
            elif name == "autotune":
                signature.configs = _configs(call, signature, names)
                lists = (
                    _argument(call, name, function, names, at)
                    for name, at in (("reset_to_zero", 3), ("restore_value", 4))
                )
                signature.zeroed, signature.restored = (each if isinstance(each, tuple) else () for each in lists)
                signature.before_tuning = frozenset(signature.heuristics)
            else:
                heuristics = _heuristics(_argument(call, "values", function, names, 0), place)
                for name in heuristics.keys() & signature.heuristics.keys():
                    raise Unreadable(f"two heuristics set `{name}`")
                signature.heuristics |= heuristics
    if unspecialised is None:
        raise Refusal(Kind.INVALID, f"`{function.node.name}` needs `@triton.jit`.", function.place)
    with as_unsupported(function.place):
        signature.parameters = read_parameters(function, names, unspecialised)
        changed = (path for path in function.module.changed if path.startswith(f"{function.node.name}."))
        function.module.check_unchanged(*(path for path in changed if "__" not in path))
        for name in {name for config in signature.configs for name in config.settings} & signature.heuristics.keys():
            raise Unreadable(f"both a config and a heuristic set `{name}`")
    return signature


def _argument(call: ast.Call, name: str, function: Function, names: Names, position: int | None = None) -> Any:
    if any(word.arg is None for word in call.keywords) or any(isinstance(x, ast.Starred) for x in call.args):
        raise Unreadable("a decorator's arguments must be written out, without `*` or `**`")
    nodes = [word.value for word in call.keywords if word.arg == name]
    nodes += call.args[position : position + 1] if position is not None else []
    return names.at_definition(nodes[0], function) if nodes else None


def _configs(call: ast.Call, signature: Signature, names: Names) -> tuple[Config, ...]:
    configs = _argument(call, "configs", signature.function, names, 0)
    if signature.configs or not (isinstance(configs, tuple) and all(isinstance(each, Config) for each in configs)):
        raise Unreadable("there may be one `triton.autotune`, with a list of `triton.Config`")
    hooks = [_argument(call, name, signature.function, names, position) for name, position in _HOOKS.items()]
    if any(hooks[names.follows_fills :]) or any(
        config.settings.get(name) for config in configs for name in ("pre_hook", "ir_override")
    ):
        raise Unreadable("only running a hook of `triton.autotune` would tell what it does")
    return configs or (Config(TRITON_DEFAULTS),)


def _heuristics(values: Any, place: Place) -> Mapping[str, tuple[Closure, Place]]:
    if not isinstance(values, dict) or not all(isinstance(value, Closure) for value in values.values()):
        raise Unreadable("each heuristic must be a lambda, or a function that only returns an expression")
    return {name: (closure, place) for name, closure in values.items()}


def read_parameters(function: Function, names: Names, unspecialised: tuple[Any, ...] = ()) -> dict[str, Parameter]:
    given = function.node.args
    if given.posonlyargs or given.vararg or given.kwonlyargs or given.kwarg:
        raise Unreadable(f"`{function.node.name}` may have plain parameters only")
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    parameters = {}
    for position, (parameter, default) in enumerate(zip(given.args, defaults, strict=True)):
        text = _annotation(parameter.annotation, function, names)
        is_pointer = "*" in text or "pointer_type(" in text
        pointed = _POINTER.fullmatch(text)
        dtype = _dtype(pointed[1] if is_pointer and pointed else text)
        if (is_pointer and dtype is None) or text == _UNREAD:
            raise Unreadable(f"the type of `{parameter.arg}` is not known")
        is_specialised = parameter.arg not in unspecialised and position not in unspecialised
        parameters[parameter.arg] = Parameter(
            parameter.arg, "constexpr" in text, dtype, is_pointer, is_specialised, default
        )
    return parameters


def _annotation(node: ast.expr | None, function: Function, names: Names) -> str:
    """As the JIT sees it, which is as text if the file postpones its annotations."""
    postponing = definition(function.table, "annotations")
    if not isinstance(node, ast.Name | ast.Attribute | ast.Constant) or (
        isinstance(postponing, Import) and postponing.module == "__future__" and not isinstance(node, ast.Constant)
    ):
        return "" if node is None else ast.unparse(node)
    meaning = names.at_definition(node, function)
    if isinstance(meaning, Foreign) and not meaning.path.startswith("torch."):  # the JIT goes by a class's name
        name = meaning.path.rpartition(".")[2]
        return _UNREAD if "constexpr" in name or _dtype(name) else ""
    return meaning.spelling if isinstance(meaning, Library) else meaning.strip() if isinstance(meaning, str) else ""


def _dtype(text: str) -> str | None:
    name = text.removeprefix("tl.")
    if name in _ALIASES:
        return _ALIASES[name]
    if match := _TYPE.fullmatch(name):
        return _FAMILIES.get(match[1], match[1]) + match[2]
    if name.startswith(("float8", "fp8")):
        raise Unreadable("a parameter is annotated with an fp8 type")
    return None
