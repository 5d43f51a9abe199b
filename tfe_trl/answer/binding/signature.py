"""What a kernel's decorators and annotations tell Triton's JIT."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tfe_trl.answer.binding import wrappers
from tfe_trl.answer.binding.annotations import is_annotation
from tfe_trl.answer.binding.expressions import TRITON_DEFAULTS, quoted
from tfe_trl.answer.binding.modules import Function, Import, definition
from tfe_trl.answer.binding.names import Names
from tfe_trl.answer.binding.places import Place, Refusal, Unreadable, as_unsupported
from tfe_trl.answer.known_values import Closure, Config, Foreign, Library, plain
from tfe_trl.answer.python_text import dotted
from tfe_trl.verdicts import Kind

_DTYPES = {
    **{f"{short}{bits}": f"{long}{bits}" for short, long in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)},
    **{"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64", "i1": "int1", "u1": "int1"},
}
_DTYPES |= {prefix + name: name for name in _DTYPES.values() for prefix in ("", "tl.")}
_DTYPES |= {"int": "int32", "float": "float32", "bool": "int1"}
_CONSTEXPR = ("tl.constexpr", "constexpr", "triton.language.constexpr", "tl.core.constexpr")
_WITHOUT_EFFECT = ("", "tl.tensor", "torch.Tensor")
_UNALIGNED = "do_not_specialize_on_alignment"
_HOOKS = {"reset_to_zero": 3, "pre_hook": 5, "post_hook": 6}  # Triton makes a hook of the first


class UnknownType(Unreadable):
    """An annotation that the JIT may or may not obey."""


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
    is_replayed: bool = False  # by FlagGems' `libentry`, which repeats an earlier launch that had the same key


def read_signature(function: Function, names: Names) -> Signature:
    """Raises `Refusal`."""
    if isinstance(known := names.signatures.get(function), Signature):
        return known
    signature, unspecialised = Signature(function), None
    later = [(node, replace(function, table=table)) for node, table in function.wrappers]
    for node, scope in [*later, *((node, function) for node in function.node.decorator_list)]:
        place = function.module.place(node.lineno)
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        if is_annotation(call, Names(), function.module):
            continue
        with as_unsupported(place):
            name = wrappers.role(meaning := names.at_definition(call.func, scope))
            is_misplaced = name == "replay" and (call is not node or signature.configs or signature.heuristics)
            if unspecialised is not None or name is None or is_misplaced:
                raise Unreadable(f"only running the decorator {quoted(call.func)} would tell what it does")
            if isinstance(meaning, Foreign):
                wrappers.check_arguments(meaning, len(call.args), _named(call, scope, names))
            if name == "replay":
                signature.is_replayed = True
            elif name == "jit":
                unspecialised = plain(_argument(call, "do_not_specialize", scope, names)) or ()
                if not isinstance(unspecialised, tuple):
                    raise Unreadable("`do_not_specialize` is not a list")
                if not isinstance(unaligned := plain(_argument(call, _UNALIGNED, scope, names)) or (), tuple):
                    raise Unreadable(f"`{_UNALIGNED}` is not a list")
            elif name == "autotune":
                signature.configs = _configs(call, scope, signature, names)
                lists = (
                    _argument(call, name, scope, names, at) for name, at in (("reset_to_zero", 3), ("restore_value", 4))
                )
                signature.zeroed, signature.restored = (each if isinstance(each, tuple) else () for each in lists)
                signature.before_tuning = frozenset(signature.heuristics)
            else:
                heuristics = _heuristics(_argument(call, "values", scope, names, 0), place)
                for name in heuristics.keys() & signature.heuristics.keys():
                    raise Unreadable(f"two heuristics set `{name}`")
                signature.heuristics |= heuristics
    if unspecialised is None:
        calls = (node for node in ast.walk(function.module.tree) if isinstance(node, ast.Call))
        for call in (call for call in calls if function.node.name in map(ast.unparse, call.args[:1])):
            message = f"`{function.node.name}` is no jit function, but {quoted(call)} may make one of it; name that."
            raise Refusal(Kind.UNSUPPORTED, message, function.module.place(call.lineno))
        raise Refusal(Kind.INVALID, f"`{function.node.name}` needs `@triton.jit`.", function.place)
    with as_unsupported(function.place):
        signature.parameters = read_parameters(function, names, unspecialised)
        for position, parameter in enumerate(signature.parameters.values()):
            if parameter.is_constexpr and any(x in (parameter.name, position) for x in (*unspecialised, *unaligned)):
                raise Unreadable(f"`{parameter.name}` is a `tl.constexpr`, so it cannot be left unspecialised")
            if parameter.default and not _is_simple(parameter.default, function):
                raise Unreadable(f"the default of `{parameter.name}` must be a literal or a name")
        function.module.check_attributes_unchanged(function.node.name)
        for name in {name for config in signature.configs for name in config.settings} & signature.heuristics.keys():
            raise Unreadable(f"both a config and a heuristic set `{name}`")
    return signature


def _is_simple(node: ast.expr, function: Function) -> bool:
    """Triton works a default out again, as kernel code."""
    match node:
        case ast.Tuple(items) | ast.List(items):
            return all(_is_simple(item, function) for item in items)
        case ast.UnaryOp(ast.USub(), operand):
            return _is_simple(operand, function)
        case ast.BinOp(ast.Constant(int() | float()), _, ast.Constant(int() | float())) | ast.Constant():
            return True
        case ast.Call(ast.Name("float"), [ast.Constant()], []):
            return "float" not in function.module.table
        case ast.Attribute():  # a parameter would hide its root
            return dotted(node)[0] not in (None, *(parameter.arg for parameter in function.node.args.args))
    return isinstance(node, ast.Name)


def _named(call: ast.Call, function: Function, names: Names) -> dict[str, Any]:
    """The arguments that have a name. Only those of a `**` are worked out."""
    named: dict[str, Any] = {}
    for word in call.keywords:
        entries = {word.arg: word.value} if word.arg else names.at_definition(word.value, function)
        if not isinstance(entries, dict) or entries.keys() & named.keys():
            raise Unreadable(f"{quoted(word)} is no dict of further arguments")
        named |= entries
    return named


def _argument(call: ast.Call, name: str, function: Function, names: Names, position: int | None = None) -> Any:
    if any(isinstance(x, ast.Starred) for x in call.args):
        raise Unreadable("a decorator's arguments must be written out, without `*`")
    placed = call.args[position] if position is not None and position < len(call.args) else None
    given = _named(call, function, names).get(name, placed)
    return names.at_definition(given, function) if isinstance(given, ast.expr) else given


def _configs(call: ast.Call, scope: Function, signature: Signature, names: Names) -> tuple[Config, ...]:
    configs = _argument(call, "configs", scope, names, 0)
    if signature.configs or not (isinstance(configs, tuple) and all(isinstance(each, Config) for each in configs)):
        raise Unreadable("there may be one `triton.autotune`, with a list of `triton.Config`")
    hooks = [_argument(call, name, scope, names, position) for name, position in _HOOKS.items()]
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
    is_generic = bool(getattr(function.node, "type_params", None))
    if given.posonlyargs or given.vararg or given.kwonlyargs or given.kwarg or is_generic:
        raise Unreadable(f"`{function.node.name}` may have plain parameters only")
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    parameters = {}
    for position, (parameter, default) in enumerate(zip(given.args, defaults, strict=True)):
        text = _annotation(parameter.annotation, function, names)
        dtype = _DTYPES.get((text or "").removeprefix("*"))
        if text is None or (dtype is None and text not in (*_CONSTEXPR, *_WITHOUT_EFFECT)):
            raise UnknownType(f"the type of `{parameter.arg}` is not known")
        is_specialised = parameter.arg not in unspecialised and position not in unspecialised
        parameters[parameter.arg] = Parameter(
            parameter.arg, text in _CONSTEXPR, dtype, text.startswith("*"), is_specialised, default
        )
    return parameters


def _annotation(node: ast.expr | None, function: Function, names: Names) -> str | None:
    """None unless it means one thing to Python, to the JIT, and to the compiler, which works it out again."""
    future = definition(function.table, "annotations")
    is_text = isinstance(future, Import) and future.module == "__future__"
    match node:
        case None:
            return ""
        case ast.Constant(str(text)):  # if it is postponed, the JIT sees its quotes too
            return text if not is_text or text in (*_CONSTEXPR, *_WITHOUT_EFFECT) else None
        case ast.Call(pointer, [ast.Attribute() as element], []) if not is_text:
            if _annotation(pointer, function, names) == "tl.pointer_type":
                return f"*{_annotation(element, function, names)}"
        case ast.Name("bool"):  # which is none of the compiler's built-ins
            return None
        case ast.Name() | ast.Attribute():
            meaning, written = names.at_definition(node, function), ast.unparse(node)
            if isinstance(meaning, Library | Foreign):
                text = meaning.spelling if isinstance(meaning, Library) else meaning.path
                is_alias = isinstance(meaning, Library) and text.startswith("tl.")
                if text == written or (is_alias and (not is_text or {text, written} <= set(_CONSTEXPR))):
                    return text
    return None
