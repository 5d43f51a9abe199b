"""Whether a user's file is a whole program, and which task it names, where no option says so."""

from __future__ import annotations

import ast

from tfe_trl.answer.binding.annotations import has_annotations, is_annotation
from tfe_trl.answer.binding.modules import Module
from tfe_trl.answer.binding.names import Names
from tfe_trl.spec.calls import CLASS_NAME, FUNCTION_NAME
from tfe_trl.spec.problem import KERNEL_NAME, Problem


def annotated_key(module: Module) -> str | None:
    """Of `@tfe.implements("KEY")` on the program's entry."""
    for decorator in (node for entry in _entries(module) for node in entry.decorator_list):
        match decorator:
            case ast.Call(_, [ast.Constant(str(key))], []) if is_annotation(decorator, Names(), module):
                return key
    return None


def is_program(module: Module, task: Problem) -> bool:
    """Host code may also stand beside a kernel that is annotated, or in the task's own signature."""
    kernels = (function.node for function in module.functions if function.node.name == KERNEL_NAME)
    is_the_tasks = any(tuple(each.arg for each in kernel.args.args) == task.offered.parameters for kernel in kernels)
    return bool(annotated_key(module) or (_entries(module) and not is_the_tasks and not has_annotations(module)))


def _entries(module: Module) -> list[ast.FunctionDef | ast.ClassDef]:
    definitions = [node for node in module.tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    named = [node for node in definitions if node.name in (FUNCTION_NAME, CLASS_NAME)]
    return [
        node for node in named if not any("jit" in ast.unparse(each).partition("(")[0] for each in node.decorator_list)
    ]
