"""Which kernels of a file to check, each with its task, grid and arguments: from `@tfe.implements` and the options."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tfe_trl.answer.binding.expressions import quoted
from tfe_trl.answer.binding.modules import Definition, Function, Module, definition, parse
from tfe_trl.answer.binding.names import Names
from tfe_trl.answer.binding.places import Mistake, Place, Unreadable, advice, as_mistake
from tfe_trl.answer.known_values import Foreign, plain
from tfe_trl.errors import TfeError
from tfe_trl.spec.problem import KERNEL_NAME

_PARAMETERS = ("key", "grid", "args")


@dataclass(frozen=True)
class Given:
    """Part of a binding. Text is parsed, to be worked out among the task's names; anything else is a value already."""

    value: ast.expr | Any
    where: Place | str


@dataclass(frozen=True)
class Arguments:
    where: Place | str
    positional: tuple[Given, ...] = ()
    named: Mapping[str, Given] = field(default_factory=dict)


@dataclass(frozen=True)
class Binding:
    module: Module
    name: str
    function: Function | None  # None for whatever `name` is at the end of the file
    key: str
    where: Place | str
    grid: Given | None = None
    arguments: Arguments | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it is a kernel as a policy writes one: `kernel`, launched by the task."""
        is_kernel = self.name == KERNEL_NAME and self.function is _plain_kernel(self.module)
        return is_kernel and self.grid is None and self.arguments is None


@dataclass(frozen=True)
class Options:
    key: str | None = None
    kernel: str | None = None
    grid: str | None = None
    args: str | None = None
    launcher: str | None = None
    returns: str | None = None

    @property
    def bind(self) -> bool:
        return (self.kernel, self.grid, self.args) != (None, None, None)


def bindings(module: Module, options: Options) -> list[Binding]:
    """In the order of the file. Raises `TfeError`."""
    found, plain_kernel = list(_annotations(module)), _plain_kernel(module)
    if options.kernel is not None:
        found = [(function, call) for function, call in found if function.node.name == options.kernel]
    elif options.key and plain_kernel and not any(f is plain_kernel and _binds(call) for f, call in found):
        found = []  # the key is for `kernel`, whatever else the file holds
    if len(found) > 1 and (options.key, options.grid, options.args) != (None, None, None):
        names = list(dict.fromkeys(function.node.name for function, _ in found))
        if len(names) > 1:
            raise TfeError(f"{module.path} has several annotated kernels; choose with --kernel: {', '.join(names)}.")
    chosen = [_read(function, call, options.key) for function, call in found] or [_unannotated(module, options)]
    if options.grid is not None:
        chosen = [replace(binding, grid=_given(options.grid, "--grid")) for binding in chosen]
    if options.args is not None:
        chosen = [replace(binding, arguments=call_arguments(options.args, "--args")) for binding in chosen]
    return chosen


def is_annotated(made: Definition) -> bool:
    return isinstance(made, Function) and any(function is made for function, _ in _annotations(made.module))


def has_annotations(module: Module) -> bool:
    return any(_annotations(module))


def strays(module: Module) -> Iterator[Mistake]:
    """For each annotation that stands where it cannot be read."""
    read = {decorator for function in module.functions for decorator in function.node.decorator_list}
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Call) and node not in read and is_annotation(node, Names(), module):
            reason = "this annotation is not checked, since it is not the decorator of a function at the top level"
            yield Mistake(module.place(node.lineno), reason)


def _plain_kernel(module: Module) -> Function | None:
    named = (function for function in reversed(module.functions) if function.node.name == KERNEL_NAME)
    return next((function for function in named if function.node in module.tree.body), None)


def _annotations(module: Module) -> Iterator[tuple[Function, ast.Call]]:
    names = Names()
    for function in module.functions:
        is_replaced = function.node.name == KERNEL_NAME and function.node in module.tree.body
        is_replaced &= function is not _plain_kernel(module)
        for node in function.node.decorator_list:
            call = node if isinstance(node, ast.Call) else ast.copy_location(ast.Call(node, [], []), node)
            if is_annotation(call, names, module) and (_binds(call) or not is_replaced):
                yield function, call


def is_annotation(call: ast.Call, names: Names, module: Module) -> bool:
    """Other packages have an `implements` too, but theirs take no string."""
    match call.func:
        case ast.Attribute(_, "implements") | ast.Name("implements"):
            keys = call.args[:1] + [word.value for word in call.keywords if word.arg == "key"]
            if any(isinstance(key, ast.Constant) and isinstance(key.value, str) for key in keys):
                return True
        case ast.Name():
            pass
        case _:
            return False
    try:
        return names.evaluator.value(call.func, names.lookup(module, module.table)) == Foreign("tfe_trl.implements")
    except (Unreadable, RecursionError):
        return ast.unparse(call.func).rpartition(".")[2] == "implements"


def _binds(call: ast.Call) -> bool:
    return len(call.args) > 1 or any(word.arg != "key" for word in call.keywords)


def _unannotated(module: Module, options: Options) -> Binding:
    name, functions = options.kernel or KERNEL_NAME, [f.node.name for f in module.functions if f.node.decorator_list]
    if options.bind and definition(module.table, name) is None:
        if options.kernel is None:
            raise TfeError(f"Name the kernel with --kernel; {module.path} has {', '.join(functions) or 'none'}.")
        raise Mistake("--kernel", f"{module.path} does not define `{name}`; {advice(name, functions, 'it has')}")
    if not options.key:
        raise TfeError(f'{module.path} names no task; give --key, or put @tfe.implements("KEY") above `def {name}`.')
    return Binding(module, name, _plain_kernel(module) if name == KERNEL_NAME else None, options.key, "--key")


def _read(function: Function, call: ast.Call, key: str | None) -> Binding:
    module, names = function.module, Names()
    place = module.place(call.lineno)
    nodes = dict(zip(_PARAMETERS, call.args, strict=False)) | {str(word.arg): word.value for word in call.keywords}
    if len(nodes) < len(call.args) + len(call.keywords) or not nodes.keys() <= set(_PARAMETERS):
        raise Mistake(place, "the annotation is `@tfe.implements(key, grid=..., args=...)`, and takes nothing else")

    def value(name: str) -> Any:
        with as_mistake(module.place(nodes.get(name, call).lineno)):
            return names.at_definition(nodes[name], function) if name in nodes else None

    if not isinstance(task := key or value("key"), str):
        raise Mistake(place, 'the annotation needs the key of a task, as in `@tfe.implements("MODEL:node")`')
    grid, arguments = value("grid"), value("args")
    if grid is not None:
        grid = _grid(grid, module.place(nodes["grid"].lineno))
    if arguments is not None:
        arguments = _arguments(arguments, nodes["args"], module)
    return Binding(module, function.node.name, function, task, "--key" if key else place, grid, arguments)


def _grid(value: Any, place: Place) -> Given:
    if isinstance(value, tuple):  # each axis may be text
        axes = [_given(axis, place).value if isinstance(axis, str) else ast.Constant(plain(axis)) for axis in value]
        return Given(ast.Tuple(axes), place)
    return _given(value, place)


def _arguments(value: Any, node: ast.expr, module: Module) -> Arguments:
    place = module.place(node.lineno)
    if isinstance(value, str):
        return call_arguments(value, place, module if node.end_lineno == node.lineno + value.count("\n") else None)
    if isinstance(value, tuple):
        nodes = node.elts if isinstance(node, ast.List | ast.Tuple) and len(node.elts) == len(value) else None
        places = [module.place(item.lineno) for item in nodes or [node] * len(value)]
        return Arguments(place, tuple(map(_given, value, places)))
    if not isinstance(value, dict):
        raise Mistake(place, f"args must be a dict, a list, or a call's arguments as one string, not {quoted(node)}")
    lines = {word.arg: word.lineno for word in node.keywords} if isinstance(node, ast.Call) else {}
    if isinstance(node, ast.Dict):
        lines = {name.value: name.lineno for name in node.keys if isinstance(name, ast.Constant)}  # type: ignore[misc]
    return Arguments(place, (), {n: _given(x, module.place(lines.get(n, node.lineno))) for n, x in value.items()})


def _given(value: Any, where: Place | str) -> Given:
    if not isinstance(value, str):
        return Given(value, where)
    return Given(_expression(f"({value}\n)", value, "an expression", where), where)


def call_arguments(text: str, where: Place | str, module: Module | None = None) -> Arguments:
    """With `module`, the text's lines are those of the file from `where` on."""
    call = _expression(f"kernel({text}\n)", text, "the arguments of a call", where)
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        raise Mistake(where, "the brackets of the arguments do not match")

    def given(node: ast.expr) -> Given:
        return Given(node, module.place(where.line + node.lineno - 1) if module and isinstance(where, Place) else where)

    named: dict[str, Given] = {}
    for word in call.keywords:
        if word.arg is None or word.arg in named:
            reason = f"`{word.arg}` is given twice" if word.arg else "write each argument out, without `**`"
            raise Mistake(given(word.value).where, reason)
        named[word.arg] = given(word.value)
    return Arguments(where, tuple(map(given, call.args)), named)


def _expression(wrapped: str, text: str, what: str, where: Place | str) -> ast.expr:
    try:
        return parse(wrapped, "eval").body
    except ValueError as error:
        raise Mistake(where, f"{' '.join(text.split())[:60]!r} is not {what}: {error}") from None
