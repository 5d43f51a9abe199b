"""What `def` and `class` make in a program: a kernel, a plain function, or a module's class."""

from __future__ import annotations

import ast
import copy
from typing import Any, Protocol

from tfe_trl.answer.binding.expressions import quoted
from tfe_trl.answer.binding.modules import Function, Opaque
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.known_values import Foreign, Library, Lookup
from tfe_trl.answer.program.layers import MODULE_MEMBERS
from tfe_trl.answer.program.scopes import Scope, TopLevel
from tfe_trl.answer.program.torch_calls import IMPLEMENTS, NO_EFFECT
from tfe_trl.answer.program.values import Class, Routine
from tfe_trl.answer.rebinding import bound_names, names_in

# With the arguments that change no launch, or that the reader of signatures follows.
_KERNEL_DECORATORS = {
    Library("triton.jit"): "do_not_specialize do_not_specialize_on_alignment",
    Library("triton.autotune"): "configs key reset_to_zero restore_value warmup rep use_cuda_graph cache_results",
    Library("triton.heuristics"): "values",
}
_POSITIONAL = {"triton.jit": 0, "triton.autotune": 2}


class _Reader(Protocol):
    top: TopLevel

    def value(self, node: ast.expr, lookup: Lookup) -> Any: ...
    def defaults(self, parameters: ast.arguments, lookup: Lookup) -> dict[str, Any]: ...
    def block(self, statements: list[ast.stmt], scope: Scope) -> Any: ...


class _ClassBody(Scope):
    """The functions in it do not see its names."""


def check_annotation(node: ast.expr | None) -> None:
    """Python works it out, so it must do nothing."""
    if node and any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(node)):
        raise Unreadable(f"the annotation {quoted(node)} calls something")


def function(node: ast.FunctionDef, scope: Scope, reader: _Reader) -> Function | Routine:
    for annotation in (node.returns, *(part.annotation for part in ast.walk(node.args) if isinstance(part, ast.arg))):
        check_annotation(annotation)
    is_in_class, decorators = isinstance(scope, _ClassBody), node.decorator_list
    first = decorators[0] if decorators else None
    is_static = is_in_class and isinstance(first, ast.Name) and scope.lookup(first.id) == Library("staticmethod")
    of_kernel = [_is_of_kernel(decorator, scope, reader) for decorator in decorators[is_static:]]
    defaults = reader.defaults(node.args, scope.lookup)
    if not any(of_kernel):
        lookup = scope.outer if is_in_class else scope.lookup
        return Routine(node.args, ast.Constant(None), lookup, defaults, node, is_static)
    if not is_in_class and scope is not reader.top:
        raise Unreadable("a kernel is defined inside a function")
    # Its decorators are read again at each launch, among the names of the top level.
    hidden = {name: Opaque(node.lineno) for name in scope.values} if is_in_class else {}
    kernel = copy.copy(node)
    kernel.decorator_list = decorators[is_static:]
    return Function(kernel, reader.top.module, {**reader.top.module.table, **hidden})


def _is_of_kernel(decorator: ast.expr, scope: Scope, reader: _Reader) -> bool:
    call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
    meaning = reader.value(call.func, scope.lookup)
    if isinstance(meaning, Library | Foreign) and meaning in _KERNEL_DECORATORS:
        allowed = _KERNEL_DECORATORS[meaning].split()
        given = [(allowed[0] if at < _POSITIONAL.get(meaning.path, 1) else None, x) for at, x in enumerate(call.args)]
        for name, node in [*given, *((keyword.arg, keyword.value) for keyword in call.keywords)]:
            if reader.value(node, scope.lookup) is not None and name not in allowed:
                raise Unreadable(f"the argument {quoted(node)} of {quoted(call.func)} is not modelled")
        return True
    if not isinstance(meaning, Foreign) or reader.value(decorator, scope.lookup) is not NO_EFFECT:
        raise Unreadable(f"only running the decorator {quoted(call.func)} would tell what it does")
    return False


def module_class(node: ast.ClassDef, reader: _Reader) -> Class:
    bases = [reader.value(base, reader.top.lookup) for base in node.bases]
    are_annotations = (
        isinstance(x, ast.Call) and reader.value(x.func, reader.top.lookup) == IMPLEMENTS for x in node.decorator_list
    )
    if bases != [Foreign("torch.nn.Module")] or node.keywords or not all(are_annotations):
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
    for name in MODULE_MEMBERS.intersection(body.values) - {"forward"}:
        raise Unreadable(f"`{node.name}` replaces `{name}` of `nn.Module`")
    return Class(node.name, body.values)
