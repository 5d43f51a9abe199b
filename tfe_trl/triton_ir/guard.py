"""Bounds on the work that a kernel makes Triton's front end do at compile time."""

from __future__ import annotations

import ast
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import triton.language as tl
from triton.compiler import code_generator

from tfe_trl.answer.kernel.constants import check_operation, check_size
from tfe_trl.answer.kernel.refusals import InvalidKernel
from tfe_trl.spec import limits

FILE_NAME = "<kernel>"


@dataclass
class Progress:
    line: int | None = None  # of the cleaned text; after an error, where it happened
    nodes: int = 0
    calls: int = 0
    characters: int = 0
    refusal: InvalidKernel | None = None  # Triton wraps exceptions in its own, so ours is kept here


class _Known(ast.expr):
    """An operand that has been evaluated already."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _plain(value: Any) -> Any:
    while isinstance(value, tl.constexpr):
        value = value.value
    return tuple(map(_plain, value)) if isinstance(value, tl.tuple | tuple | list) else value


_active = threading.local()
_patching = threading.Lock()


class _GuardedGenerator(code_generator.CodeGenerator):
    def visit(self, node: ast.AST | None) -> Any:
        if isinstance(node, _Known):
            return node.value
        progress: Progress = _active.progress
        progress.nodes += 1
        if isinstance(node, ast.If | ast.IfExp | ast.For | ast.While):
            progress.nodes += len(self.lscope) // 4  # Triton copies every variable for each arm or body
        outer_line = progress.line
        # The assignments that Triton makes up for a helper's defaults have no line.
        if isinstance(node, ast.stmt) and hasattr(node, "lineno") and self.file_name == FILE_NAME:
            progress.line = self.begin_line + node.lineno
        try:
            if progress.nodes > limits.MAX_UNROLLED_NODES:
                raise InvalidKernel(f"Unrolled, the kernel has more than {limits.MAX_UNROLLED_NODES:,} syntax nodes.")
            value = super().visit(node)
            if isinstance(node, ast.BinOp | ast.Tuple | ast.List | ast.ListComp | ast.Call):
                check_size(_plain(value), None)
        except InvalidKernel as refusal:
            progress.refusal = refusal
            raise
        progress.line = outer_line
        return value

    def _refuse(self, message: str) -> InvalidKernel:
        _active.progress.refusal = refusal = InvalidKernel(message)
        return refusal

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        _active.progress.calls += 1
        if _active.progress.calls > limits.MAX_CALL_DEPTH:
            raise self._refuse(f"Calls are nested more than {limits.MAX_CALL_DEPTH} deep.")
        # Triton parses a helper anew for each set of constants, with the branches that it then skips.
        _active.progress.characters += len(self.jit_fn.src) if self.file_name == FILE_NAME else 0
        if _active.progress.characters > limits.MAX_COMPILED_CHARACTERS:
            raise self._refuse(f"Unrolled, the helpers have more than {limits.MAX_COMPILED_CHARACTERS:,} characters.")
        super().visit_FunctionDef(node)
        _active.progress.calls -= 1

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        left, right = self.visit(node.left), self.visit(node.right)
        try:
            check_operation(node.op, _plain(left), _plain(right), None)
        except InvalidKernel as refusal:
            raise self._refuse(str(refusal)) from None
        return super().visit_BinOp(ast.copy_location(ast.BinOp(_Known(left), node.op, _Known(right)), node))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        indexed = self.visit(node.value)
        if not isinstance(_plain(indexed), tl.tensor | tuple):  # indexing a jit function makes a launcher
            raise self._refuse("Only tiles and tuples can be indexed.")
        return super().visit_Subscript(ast.copy_location(ast.Subscript(_Known(indexed), node.slice, node.ctx), node))


@contextmanager
def guarded() -> Iterator[Progress]:
    """Triton makes a generator for each function by its global name, so the guard has to stand in under that name."""
    with _patching:
        original, owner = code_generator.CodeGenerator, threading.get_ident()

        def generator(*args: Any, **kwargs: Any) -> Any:
            return (_GuardedGenerator if threading.get_ident() == owner else original)(*args, **kwargs)

        _active.progress = Progress()
        code_generator.CodeGenerator = generator
        try:
            yield _active.progress
        finally:
            code_generator.CodeGenerator = original
