"""Checks one jit function against the allow-list, and respells it with the cleaned text's imports."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Iterator
from typing import Any

from tfe_trl.answer.kernel.constants import check_size
from tfe_trl.answer.kernel.refusals import InvalidKernel
from tfe_trl.answer.kernel.top_level import Scope
from tfe_trl.answer.known_values import literal
from tfe_trl.answer.python_text import dotted, expression
from tfe_trl.spec import allowed, limits

_NODES = (
    ast.Assign, ast.AnnAssign, ast.AugAssign, ast.For, ast.While, ast.If, ast.Return, ast.Expr, ast.Pass, ast.Assert,
    ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.keyword, ast.Starred, ast.Constant,
    ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.ListComp, ast.comprehension,
    ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load, ast.Store,
)  # fmt: skip
_SYNTAX_NAMES = {"JoinedStr": "f-string", "FunctionDef": "def", "NamedExpr": ":=", "ImportFrom": "import"}


def _check_name(name: str, line: int) -> None:
    """A name that the source gives to a variable, a constant or a helper."""
    if name in allowed.RESERVED or (name.startswith("__") and name.strip("_")):
        raise InvalidKernel(f"The name `{name}` is reserved. Choose another.", line)


def _check_nesting(function: ast.FunctionDef) -> None:
    stack: list[tuple[ast.AST, int, int]] = [(function, 0, 0)]
    while stack:
        node, depth, loops = stack.pop()
        loops += isinstance(node, ast.For | ast.While)
        line = getattr(node, "lineno", function.lineno)
        if depth > limits.MAX_NESTING:
            raise InvalidKernel(f"The code is nested more than {limits.MAX_NESTING} deep.", line)
        if loops > limits.MAX_LOOP_DEPTH:
            raise InvalidKernel(f"Loops are nested more than {limits.MAX_LOOP_DEPTH} deep.", line)
        stack.extend((child, depth + 1, loops) for child in ast.iter_child_nodes(node))


def _assigned(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The names that the cleaned code assigns. What cleaning drops makes no variable."""
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store()):
                yield name
            case ast.AnnAssign(target, _, value):
                yield from _assigned([target, value] if value else [])
            case ast.Assert(test):
                yield from _assigned([test])
            case _ if not isinstance(node, ast.JoinedStr):
                yield from _assigned(ast.iter_child_nodes(node))


class FunctionCleaner(ast.NodeTransformer):
    """`function` is the cleaned definition, without decorators.

    `uses` are the module-level names it needs, each with whether constant conditions may skip all its uses.
    """

    def __init__(self, function: ast.FunctionDef, scope: Scope, may_be_skipped: bool) -> None:
        _check_nesting(function)
        self._may_be_skipped = may_be_skipped
        self._scope, self._line = scope, function.lineno
        self._variables = {parameter.arg for parameter in function.args.args} | set(_assigned(function.body))
        self.uses: dict[str, bool] = {}
        self.function = copy.copy(function)
        self.function.decorator_list, self.function.returns = [], None
        self.function.args = self._parameters(function)
        body = function.body[1:] if ast.get_docstring(function) is not None else function.body
        self.function.body = [self.visit(statement) for statement in body or [ast.Pass(lineno=function.lineno)]]

    def _parameters(self, function: ast.FunctionDef) -> ast.arguments:
        given = function.args
        if given.posonlyargs or given.vararg or given.kwonlyargs or given.kwarg or vars(function).get("type_params"):
            raise self._refusal(f"`{function.name}` may have plain parameters only.")
        for parameter in given.args:
            _check_name(parameter.arg, function.lineno)
        parameters = [ast.arg(parameter.arg, self._annotation(parameter.annotation)) for parameter in given.args]
        defaults = [expression(literal(self._scope.evaluate(default))) for default in given.defaults]
        return ast.arguments(posonlyargs=[], args=parameters, kwonlyargs=[], kw_defaults=[], defaults=defaults)

    def _annotation(self, node: ast.expr | None) -> ast.expr | None:
        """Only `tl.constexpr` is kept: the spec gives every other type."""
        if isinstance(node, ast.Constant):
            is_constexpr = node.value in ("tl.constexpr", "constexpr", "triton.language.constexpr")
        else:
            is_constexpr = node is not None and self._scope.path(node) == "tl.constexpr"
        return expression("tl.constexpr") if is_constexpr else None

    def _refusal(self, message: str) -> InvalidKernel:
        return InvalidKernel(message, self._line)

    def _unknown(self, message: str) -> ast.expr:
        """What stands for a name that may not be used. In a branch, it is refused only if Triton gets there."""
        if not self._may_be_skipped:
            raise self._refusal(message)
        return expression(f"tl.static_assert(False, {message[: limits.MAX_SEQUENCE_LENGTH]!r})")

    def _use(self, name: str) -> None:
        self.uses[name] = self.uses.get(name, True) and self._may_be_skipped

    def _path(self, node: ast.expr) -> str | None:
        return None if dotted(node)[0] in self._variables else self._scope.path(node)

    def _library(self, path: str) -> ast.expr:
        if "." in path:
            self._use(path.partition(".")[0])
        elif path in self._scope.bindings:
            raise self._refusal(f"`{path}` has two meanings.")
        return expression(path)

    def visit(self, node: ast.AST) -> Any:
        self._line = getattr(node, "lineno", self._line)
        if not isinstance(node, _NODES):
            kind = type(node).__name__
            raise self._refusal(f"Python's `{_SYNTAX_NAMES.get(kind, kind.lower())}` is not allowed in a kernel.")
        if isinstance(node, ast.Attribute | ast.Subscript | ast.Starred) and not isinstance(node.ctx, ast.Load):
            raise self._refusal("Only plain names can be assigned to.")
        if isinstance(node, ast.For | ast.While) and node.orelse:
            raise self._refusal("A loop cannot have an `else`.")
        return super().visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._variables:
            _check_name(node.id, self._line)
        elif (path := self._path(node)) is not None:
            return self._named(path)
        elif self._may_be_skipped and isinstance(error := self._scope.bindings[node.id], InvalidKernel):
            return self._unknown(f"`{node.id}` cannot be used in a kernel. {error}")
        else:
            _check_name(node.id, self._line)
            self._use(node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        path = self._path(node)
        if path is not None and self._path(node.value) not in allowed.DTYPES:
            return self._named(path)
        if node.attr not in allowed.MEMBERS:
            return self._unknown(f"The attribute `.{node.attr}` is not allowed in a kernel.")
        return self.generic_visit(node)

    def _named(self, path: str) -> ast.expr:
        if path in allowed.PATHS or path in allowed.BUILTINS:
            return self._library(path)
        if path in allowed.LOOP_RANGES:
            raise self._refusal(f"`{path}` can only be what a `for` loop runs over.")
        elsewhere = f"libdevice.{path.rpartition('.')[2]}"
        advice = f" There is `{elsewhere}`." if elsewhere in allowed.PATHS else ""
        return self._unknown(f"`{path}` is not defined, or not allowed in a kernel.{advice}")

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if not isinstance(node.value, int | float | str | None):
            raise self._refusal(f"A constant of type {type(node.value).__name__} is not allowed in a kernel.")
        check_size(node.value, self._line)
        return ast.Constant(node.value)

    def visit_If(self, node: ast.If) -> ast.AST:
        node.test = self.visit(node.test)
        node.body, node.orelse = self._skippable(node.body), self._skippable(node.orelse)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        node.test = self.visit(node.test)
        node.body, node.orelse = self._skippable([node.body, node.orelse])
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        node.values = [self.visit(node.values[0]), *self._skippable(node.values[1:])]
        return node

    def _skippable(self, nodes: Iterable[ast.AST]) -> list[Any]:
        outer, self._may_be_skipped = self._may_be_skipped, True
        cleaned = list(map(self.visit, nodes))
        self._may_be_skipped = outer
        return cleaned

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        is_comment = isinstance(node.value, ast.Constant)
        return ast.copy_location(ast.Pass(), node) if is_comment else self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:
            return ast.copy_location(ast.Pass(), node)
        target, annotation, value = self.visit(node.target), self._annotation(node.annotation), self.visit(node.value)
        if annotation is not None:
            return ast.copy_location(ast.AnnAssign(target, annotation, value, simple=1), node)
        return ast.copy_location(ast.Assign([target], value), node)

    def visit_For(self, node: ast.For) -> ast.AST:
        call = node.iter
        if not isinstance(call, ast.Call) or (path := self._path(call.func)) not in allowed.LOOP_RANGES:
            raise self._refusal("A `for` loop must run over `range`, `tl.range` or `tl.static_range`.")
        call.func = ast.Constant(None)  # keeps the range's name from being refused as a value
        self.generic_visit(node)
        call.func = self._library(path)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        node.msg = None
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if self._path(node.func) in ("tl.static_assert", "tl.device_assert"):
            node.args[1:] = [message for message in node.args[1:] if not isinstance(message, ast.JoinedStr)]
        for keyword in node.keywords:
            if keyword.arg is None or keyword.arg.startswith("_"):
                raise self._refusal(f"The argument `{keyword.arg or '**'}` is not allowed in a kernel.")
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        # Whether two values are one object depends on how the kernel is launched. These answers do not.
        for op, right in zip(node.ops, node.comparators, strict=True):
            is_singleton = isinstance(right, ast.Constant) and isinstance(right.value, bool | None)
            if isinstance(op, ast.Is | ast.IsNot) and not is_singleton and self._path(right) not in allowed.DTYPES:
                raise self._refusal("`is` may only compare with None, True, False or a dtype.")
        return self.generic_visit(node)
