"""What `def` and `class` make in a program: a kernel, a plain function, or a module's class."""

from __future__ import annotations

import ast
import copy
from typing import Any, Protocol

from tfe_trl.answer.binding.expressions import quoted
from tfe_trl.answer.binding.jit import check_text
from tfe_trl.answer.binding.modules import Function, Opaque
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.known_values import Foreign, Library, Lookup
from tfe_trl.answer.program.launching import ProgramNames
from tfe_trl.answer.program.layers import MODULE_MEMBERS
from tfe_trl.answer.program.scopes import Scope, TopLevel
from tfe_trl.answer.program.steps import Stage, Trace, invalid
from tfe_trl.answer.program.torch_calls import ANNOTATION, NO_GRAD
from tfe_trl.answer.program.values import Class, Native, Routine, dtype_of
from tfe_trl.answer.python_text import dotted
from tfe_trl.answer.rebinding import bound_names, names_in, outer_names

# The arguments that each must have, and below those that it may.
_KERNEL_DECORATORS = {
    "triton.jit": (),
    "triton.autotune": ("configs", "key"),
    "triton.heuristics": ("values",),
}
_ALSO_BY_NAME = {
    "triton.jit": ("do_not_specialize", "do_not_specialize_on_alignment"),
    "triton.autotune": ("reset_to_zero", "restore_value", "warmup", "rep", "prune_configs_by", "pre_hook", "post_hook"),
    "triton.heuristics": (),
}
_NAMES_OF_PARAMETERS = ("key", "reset_to_zero", "restore_value", *_ALSO_BY_NAME["triton.jit"])
_GENERIC = ("list", "tuple", "dict", "typing.List", "typing.Tuple", "typing.Optional", "typing.Union")
_TYPES = ("int", "float", "bool", "str", "list", "tuple", "dict", "torch.Tensor", "torch.dtype", "torch.device")


class _Reader(Protocol):
    top: TopLevel
    names: ProgramNames
    trace: Trace

    def value(self, node: ast.expr, lookup: Lookup) -> Any: ...
    def defaults(self, parameters: ast.arguments, lookup: Lookup) -> dict[str, Any]: ...
    def block(self, statements: list[ast.stmt], scope: Scope) -> Any: ...


class _ClassBody(Scope):
    """The functions in it do not see its names."""


def check_annotation(node: ast.expr | None, scope: Scope, reader: _Reader) -> None:
    """Python may work it out, so it must name types that exist, and do nothing else."""
    match node:
        case None | ast.Constant():
            return
        case ast.Name() | ast.Attribute() if dotted(node)[0]:
            reader.value(node, scope.lookup)
            return
        case ast.Subscript(generic, inner) if (
            getattr(kind := reader.value(generic, scope.lookup), "path", "") in _GENERIC
        ):
            parts = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            takes_one = kind.path in ("typing.List", "typing.Optional")
            is_open = len(parts) == 2 and ast.unparse(parts[1]) == "..." and kind.path in ("tuple", "typing.Tuple")
            types = parts[:1] if is_open else parts
            if types and (len(parts) == 1 or not takes_one) and all(_is_a_type(part, scope, reader) for part in types):
                return
        case ast.BinOp(left, ast.BitOr(), right) if not isinstance(left, ast.Constant):
            if _is_a_type(left, scope, reader) and _is_a_type(right, scope, reader):
                return
    raise Unreadable(f"the annotation {quoted(node)} is not modelled")


def _is_a_type(node: ast.expr, scope: Scope, reader: _Reader) -> bool:
    check_annotation(node, scope, reader)
    found = None if isinstance(node, ast.Subscript | ast.BinOp) else reader.value(node, scope.lookup)
    return found is None or getattr(found, "path", "") in _TYPES


def function(node: ast.FunctionDef, scope: Scope, reader: _Reader) -> Function | Routine:
    for annotation in (node.returns, *(part.annotation for part in ast.walk(node.args) if isinstance(part, ast.arg))):
        check_annotation(annotation, scope, reader)
    is_in_class, decorators = isinstance(scope, _ClassBody), node.decorator_list
    first = decorators[0] if decorators else None
    is_static = is_in_class and isinstance(first, ast.Name) and scope.lookup(first.id) == Library("staticmethod")
    of_kernel = [_is_of_kernel(decorator, node, scope, reader) for decorator in decorators[is_static:]]
    defaults = reader.defaults(node.args, scope.lookup)
    if not any(of_kernel):
        lookup = scope.outer if is_in_class else scope.lookup
        return Routine(node.args, ast.Constant(None), lookup, defaults, node, is_static)
    if not is_in_class and scope is not reader.top:
        if reader.trace.stage is not Stage.FORWARD:  # the names of the top level may yet change
            raise Unreadable("a kernel is defined inside a function that `forward` does not call")
        return _kernel_in_a_function(node, scope, reader)
    check_text(node, reader.top.module)
    # Its decorators are read among the names of the top level.
    hidden = {name: Opaque(node.lineno) for name in scope.values} if is_in_class else {}
    kernel = copy.copy(node)
    kernel.decorator_list = decorators[is_static:]
    reader.names.define(made := Function(kernel, reader.top.module, {**reader.top.module.table, **hidden}))
    return made


def _kernel_in_a_function(node: ast.FunctionDef, scope: Scope, reader: _Reader) -> Function:
    """Each call makes it anew. If it takes nothing from the call, they all make the same one."""
    is_plain = len(node.decorator_list) == 1 and not isinstance(node.decorator_list[0], ast.Call)
    if not is_plain or node.args.defaults or any(node.args.kw_defaults) or scope.outer != reader.top.lookup:
        raise Unreadable("a kernel in a function must be a plain `@triton.jit` without defaults, one `def` deep")
    for name in sorted(filter(scope.is_local, outer_names(node))):
        raise Unreadable(f"`{node.name}` uses `{name}` of the function around it")
    if node not in reader.names.in_functions:
        check_text(node, reader.top.module)
        reader.names.define(made := Function(node, reader.top.module, dict(reader.top.module.table)))
        reader.names.in_functions[node] = made
    return reader.names.in_functions[node]


def _is_of_kernel(decorator: ast.expr, function: ast.FunctionDef, scope: Scope, reader: _Reader) -> bool:
    call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
    meaning = reader.value(call.func, scope.lookup)
    if isinstance(meaning, Library) and meaning.path in _KERNEL_DECORATORS:
        needed, given = (
            _KERNEL_DECORATORS[meaning.path],
            [*zip(_KERNEL_DECORATORS[meaning.path], call.args, strict=False)],
        )
        given += [(str(keyword.arg), keyword.value) for keyword in call.keywords]
        values = {name: reader.value(node, scope.lookup) for name, node in given}
        if len(values) < len(call.args) + len(call.keywords) or values.keys() - {*needed, *_ALSO_BY_NAME[meaning.path]}:
            raise Unreadable(f"these arguments of {quoted(call.func)} are not modelled")
        if missing := [name for name in needed if values.get(name) is None]:
            raise invalid(f"The host code would fail: {quoted(call.func)} needs `{missing[0]}`.")
        for name, value in values.items():
            if value is not None and not _fits(name, value, [parameter.arg for parameter in function.args.args]):
                raise Unreadable(f"this `{name}` of {quoted(call.func)} is not modelled")
        return True
    if not isinstance(meaning, Foreign) or reader.value(decorator, scope.lookup) not in (NO_GRAD, ANNOTATION):
        raise Unreadable(f"only running the decorator {quoted(call.func)} would tell what it does")
    return False


def _fits(name: str, value: Any, parameters: list[str]) -> bool:
    """As an argument of a kernel's decorator."""
    if name in _NAMES_OF_PARAMETERS:
        return isinstance(value, tuple) and all(item in parameters for item in value)
    if name in ("warmup", "rep"):
        return type(value) is int and value > 0
    return isinstance(value, {"configs": tuple, "values": dict}.get(name, ()))


def module_class(node: ast.ClassDef, reader: _Reader) -> Class:
    decorators, bases = (
        [reader.value(x, reader.top.lookup) for x in part] for part in (node.decorator_list, node.bases)
    )
    if bases != [Foreign("torch.nn.Module")] or node.keywords or any(each is not ANNOTATION for each in decorators):
        raise Unreadable(f"`{node.name}` is not a plain subclass of `nn.Module`")
    body = _ClassBody({}, (), reader.top.lookup)
    own = {name for statement in node.body for name, _ in bound_names(statement)}
    for statement in node.body:
        # A lambda or a comprehension here would not see the names of the class, as the rest does.
        parts = [*statement.decorator_list, statement.args] if isinstance(statement, ast.FunctionDef) else [statement]
        for inner in (each for part in parts for each in ast.walk(part)):
            if isinstance(inner, ast.Lambda | ast.ListComp | ast.GeneratorExp) and names_in(inner) & own:
                raise Unreadable(f"{quoted(inner)} uses a name that its class binds")
    reader.block(node.body, body)
    assigned = (name for x in node.body if not isinstance(x, ast.FunctionDef) for name, _ in bound_names(x))
    for name in assigned:  # Python would pass some functions the instance, and not others
        if isinstance(value := body.values.get(name), Routine | Library | Foreign | Native) and not dtype_of(value):
            raise Unreadable(f"the function `{name}` is assigned in a class, and not defined there")
    for name in MODULE_MEMBERS.intersection(body.values) - {"forward"}:
        raise Unreadable(f"`{node.name}` replaces `{name}` of `nn.Module`")
    return Class(node.name, body.values)
