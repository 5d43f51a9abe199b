"""Where Triton's JIT would compile other code than a file seems to hold: it goes by text, names and cached launches."""

from __future__ import annotations

import ast
import inspect
import re
import textwrap
import tokenize
from collections.abc import Collection
from functools import lru_cache
from itertools import permutations
from typing import Any

from tfe_trl.answer.binding.arithmetic import constant
from tfe_trl.answer.binding.modules import Function, Module, parse
from tfe_trl.answer.binding.places import Unreadable, as_unsupported
from tfe_trl.answer.known_values import Constexpr, plain
from tfe_trl.terms.term import Term

_DEF = re.compile(r"^def\s+\w+\s*\(", re.MULTILINE)


@lru_cache(maxsize=64)
def check_text(function: ast.FunctionDef, module: Module) -> None:
    """Triton dedents a function's lines, cuts them at the first `def` at a line's start, and parses the rest."""
    first = min([function.lineno, *(decorator.lineno for decorator in function.decorator_list)])
    lines = [f"{line}\n" for line in module.lines[first - 1 :]]
    try:
        text = textwrap.dedent("".join(inspect.getblock(lines)))
        found = parse(text[start.start() :]).body if (start := _DEF.search(text)) else []
    except (ValueError, SyntaxError, tokenize.TokenError):
        found = []
    is_whole = lines[0].lstrip().startswith(("@", "def"))  # or Python would look for its start further up
    if not is_whole or list(map(_code, found)) != [_code(function)]:
        raise Unreadable(
            f"Triton would cut other code than `{function.name}` out of its lines; "
            "indent its comments as its code, and keep each string on one line"
        )


def _code(function: ast.stmt) -> list[str]:
    """Without decorators and the docstring, which a dedent may change."""
    if not isinstance(function, ast.FunctionDef):
        return []
    body = function.body[ast.get_docstring(function, clean=False) is not None :]
    return [function.name, *map(ast.dump, [function.args, *body])]


def check_names(functions: Collection[Function]) -> None:
    """Triton compiles one callee for each `module.name__types`. Raises `Refusal`."""
    for a, b in permutations(functions, 2):
        are_two = a.module is b.module or a.node.lineno != b.node.lineno  # a file may be read twice
        is_alike = f"{b.node.name}__".startswith(f"{a.node.name}__")
        if are_two and is_alike and a.module.path.resolve() == b.module.path.resolve():
            with as_unsupported(b.place):
                raise Unreadable(f"Triton may take `{b.node.name}` for `{a.node.name}` of line {a.node.lineno}")


def check_cached(name: str, value: Any, is_constexpr: bool, earlier: dict[str, Any]) -> None:
    """Against what `earlier` launches passed to this parameter, to which it adds `value`."""
    value = _constants(value, is_constexpr)
    if repr(value) not in earlier and any(_may_be_confused(value, other) for other in earlier.values()):
        raise Unreadable(f"`{name}` takes two values that Triton's cache may not tell apart, such as 2 and 2.0")
    earlier[repr(value)] = value


def _constants(value: Any, is_constexpr: bool) -> Any:
    """What a kernel may be compiled for, with `...` for the rest."""
    if isinstance(value, Constexpr):
        return _constants(value.value, True)
    if isinstance(value, tuple):
        return tuple(_constants(item, is_constexpr) for item in value)
    if is_constexpr or isinstance(value, Function | None):
        return constant(plain(value))
    return 1 if type(value) in (int, Term) else ...


def _may_be_confused(a: Any, b: Any) -> bool:
    """In memory the cache compares constants by `==`. On disk it joins their `str` with hyphens."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and any(map(_may_be_confused, a, b))
    if isinstance(a, Function) and isinstance(b, Function):
        return a is not b and a.node.name == b.node.name
    if isinstance(a, str) or isinstance(b, str):
        are_words = all(isinstance(x, str | None) and "-" not in str(x) for x in (a, b))
        return a != b and (not are_words or str(a) == str(b))
    return a == b and repr(a) != repr(b)
