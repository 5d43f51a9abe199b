"""A kernel, and all that it reaches in any file, as one source that names nothing but Triton."""

from __future__ import annotations

import ast
import builtins
import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

from tfe_trl.answer.binding.jit import check_names, check_text
from tfe_trl.answer.binding.left_out import LANGUAGE, check_hashed_names, check_hashed_value, check_statements
from tfe_trl.answer.binding.modules import Function, Import
from tfe_trl.answer.binding.names import Names, Undefined
from tfe_trl.answer.binding.places import Place, Refusal, Unreadable, as_unsupported
from tfe_trl.answer.binding.signature import read_signature
from tfe_trl.answer.known_values import Constexpr, Foreign, Library, Members, holds_a_list, is_literal, literal, plain
from tfe_trl.answer.python_text import dotted, expression, line_pairs
from tfe_trl.answer.rebinding import names_in
from tfe_trl.spec import allowed
from tfe_trl.spec.problem import KERNEL_NAME
from tfe_trl.verdicts import Kind

RESERVED = frozenset({KERNEL_NAME, *allowed.RESERVED, *vars(builtins)})
_TRITONS_BUILTINS = frozenset("len list range float int isinstance getattr hasattr print min max".split())


@dataclass(frozen=True)
class Source:
    text: str
    places: Mapping[int, Place]  # where each statement of the text came from


def unused_name(wanted: str, taken: Iterable[str]) -> str:
    used = {*taken, *RESERVED}
    return next(name for name in chain([wanted], (f"{wanted}_{number}" for number in count(2))) if name not in used)


class Assembly:
    def __init__(self, names: Names, kernel: Function) -> None:
        self._names, self._kernel = names, kernel
        self._uses: dict[Function | tuple[str, str], list[ast.Name]] = {}  # of a function, or a constant and its value

    def reference(self, value: Any, name: str | None = None) -> ast.expr:
        """An expression for `value`. A constant with a `name` goes to the top level. Raises `Unreadable`."""
        if (name is None or isinstance(value, Constexpr)) and plain(value) in self._names.may_be_none:
            raise Unreadable("only running would tell whether to pass a function that may be None")
        if isinstance(value, Library):
            return expression(value.spelling)
        if holds_a_list(value):
            raise Unreadable("a kernel's constant holds a list; use a tuple")
        value = plain(value)
        if isinstance(value, Function) or (name and is_literal(value)):
            used = value if isinstance(value, Function) else (str(name), literal(value))
            self._uses.setdefault(used, []).append(node := ast.Name("", ast.Load()))
            return node
        if is_literal(value):
            return expression(literal(value))
        if isinstance(value, Foreign):
            raise Unreadable(f"`{value.path}` is in another package, whose source is not read")
        raise Unreadable(f"{f'`{name}`' if name else 'a value'} is neither a constant nor a jit function")

    def source(self, entry: ast.FunctionDef) -> Source:
        """`entry` with all that it refers to. Raises `Refusal`."""
        functions: dict[Function, ast.FunctionDef] = {}
        while pending := [used for used in self._uses if isinstance(used, Function) and used not in functions]:
            functions |= {function: self._copied(function) for function in pending}
        check_names(functions)
        # Only now is every variable known that a name at the top level must not be mistaken for.
        taken = set().union(*map(variables, [entry, *functions.values()]))
        lines, places = [], {}
        for used, nodes in self._uses.items():
            wanted = used.node.name if isinstance(used, Function) else used[0]
            taken.add(name := unused_name(wanted.replace("__", "_"), taken))
            for node in nodes:
                node.id = name
            if isinstance(used, Function):
                functions[used].name = name
            else:
                lines.append(f"{name} = {used[1]}")
        for origin, function in [*functions.items(), (None, entry)]:
            with as_unsupported((origin or self._kernel).place):
                text = ast.unparse(function)
            lines.append("@triton.jit")
            for new, old in line_pairs(ast.parse(text).body[0], function).items():
                places[len(lines) + new] = origin.module.place(old) if origin else self._kernel.place
            lines += text.split("\n")
        return Source("\n".join(lines) + "\n", places)

    def _copied(self, function: Function) -> ast.FunctionDef:
        signature = read_signature(function, self._names)
        with as_unsupported(function.place):
            check_text(function.node, function.module)
            if function is not self._kernel and (signature.configs or signature.heuristics):
                raise Unreadable(f"`{function.node.name}` is tuned, so it can be launched but not called")
            # Where no assignment reaches, Triton falls back on the file's name. The assembly would on the built-in.
            assigned = variables(function.node) - signature.parameters.keys()
            for name in sorted(assigned & function.module.table.keys() & _TRITONS_BUILTINS):
                raise Unreadable(f"`{name}` is a variable, a built-in, and a name of the file")
            for name in sorted(names_in(function.node.args)):  # the compiler works its parameters out again
                then, now = function.table.get(name), function.module.table.get(name)
                is_repeat = isinstance(then, Import) and isinstance(now, Import) and vars(then) == vars(now)
                if then is not now and not is_repeat:
                    raise Unreadable(f"`{name}` is bound after the parameters of `{function.node.name}` use it")
            check_hashed_names(function, assigned, self._names.in_kernel(function.module))
            node = copy.deepcopy(function.node)
            node.decorator_list, node.returns = [], None
            for parameter in node.args.args:
                is_constexpr = signature.parameters[parameter.arg].is_constexpr
                parameter.annotation = expression("tl.constexpr") if is_constexpr else None
            defaults = [] if function is self._kernel and len(self._uses[function]) == 1 else node.args.defaults
            node.args.defaults = [self.reference(self._names.at_definition(x, function)) for x in defaults]
            node.body = list(map(_Globals(self, function, self._names).visit, node.body))
        check_statements(node.body, function)
        return node


class _Globals(ast.NodeTransformer):
    """Replaces each name that a function takes from its file."""

    def __init__(self, assembly: Assembly, function: Function, names: Names) -> None:
        self._assembly, self._module = assembly, function.module
        self._lookup, self._variables = names.in_kernel(function.module), variables(function.node)

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.AST:
        root, attributes = dotted(node)
        if root is None or root in self._variables:
            return self.generic_visit(node)
        place = self._module.place(node.lineno)
        with as_unsupported(place):
            try:
                return self._resolved(root, attributes, node)
            except Undefined as error:
                raise Refusal(Kind.INVALID, f"{error}.", place) from None

    visit_Attribute = visit_Name

    def _resolved(self, path: str, attributes: list[str], node: ast.Name | ast.Attribute) -> ast.expr:
        value, is_hashed = self._lookup(path), True
        check_hashed_value(path, value)
        while attributes and isinstance(value, Members):
            is_hashed = is_hashed and value != LANGUAGE
            path = f"{path}.{attributes[0]}"
            value = value.member(attributes.pop(0))
            self._module.check_unchanged(path)
            if is_hashed:
                check_hashed_value(path, value)
        if isinstance(value, Constexpr) and attributes[:1] == ["value"] and attributes[1:]:
            raise Unreadable(f"Triton may fail to hash a member of `{path}.value`")
        if isinstance(value, Library) and (first := value.spelling.partition(".")[0]) in self._variables:
            raise Unreadable(f"`{path}` is `{value.spelling}`, but `{first}` is a variable here")
        if not isinstance(node.ctx, ast.Load):
            return node  # to be refused with the rest of the syntax
        found = self._assembly.reference(value, path.rpartition(".")[2])
        for attribute in attributes:
            found = ast.Attribute(found, attribute, ast.Load())
        return found


def variables(function: ast.FunctionDef) -> set[str]:
    """Not those of its decorators and defaults, which are other scopes."""
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
    parameters = [*nodes, *ast.iter_child_nodes(function.args)]
    return stored | {node.arg for node in parameters if isinstance(node, ast.arg)}
