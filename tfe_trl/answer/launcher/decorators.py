"""The decorators of Triton, torch and Python's own library, as functions from one value to another."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from tfe_trl.answer.binding import wrappers
from tfe_trl.answer.binding.jit import check_text
from tfe_trl.answer.binding.modules import Function, Known
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.known_values import Foreign, Library
from tfe_trl.answer.launcher.values import Managed
from tfe_trl.answer.program.steps import Trace, tensors_among
from tfe_trl.answer.program.values import Native, Routine

_BY_PLACE = {"jit": (), "autotune": ("configs", "key"), "heuristics": ("values",), "replay": ()}
_OF_TRITON = {
    "jit": ("do_not_specialize", "do_not_specialize_on_alignment"),
    "autotune": (*wrappers.TUNER_ARGUMENTS, "cache_results"),
    "heuristics": ("values",),
}


class Calling(Protocol):
    trace: Trace
    written: dict[Routine, Function]

    def call(self, callee: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any: ...


def of_a_kernel(
    reader: Calling, decorator: Library | Foreign, arguments: Sequence[Any], named: Mapping[str, Any]
) -> Any:
    """A call of one that has a `wrappers.role`. It gives a decorator, or for `triton.jit(f)` the kernel."""
    role = str(wrappers.role(decorator))
    if role == "jit" and len(arguments) == 1:
        return of_a_kernel(reader, decorator, [], named)(arguments, {})
    given = dict(zip(_BY_PLACE[role], arguments, strict=False)) | dict(named)
    unknown = [name for name, value in given.items() if value is not None and name not in _OF_TRITON.get(role, ())]
    if len(given) < len(arguments) + len(named) or (unknown and isinstance(decorator, Library)):
        raise Unreadable(f"`{decorator.path}` is not known with {f'`{unknown[0]}`' if unknown else 'these arguments'}")
    table = {f"<{name}>": Known(value) for name, value in {"": decorator, **given}.items()}

    def decorated(inner: Any, /) -> Function:
        kernel = _undecorated(reader, inner) if role == "jit" else inner
        if not isinstance(kernel, Function):
            raise Unreadable(f"`{decorator.path}` is given something else than a jit function")
        call = ast.Call(ast.Name("<>"), [], [ast.keyword(name, ast.Name(f"<{name}>")) for name in given])
        return replace(kernel, wrappers=((ast.copy_location(call, kernel.node), table), *kernel.wrappers))

    return Native(decorator.path, decorated)


def _undecorated(reader: Calling, routine: Any) -> Function:
    if not isinstance(routine, Routine) or routine not in reader.written:
        raise Unreadable("`triton.jit` is modelled only for a function of a file's top level")
    function = reader.written[routine]
    check_text(function.node, function.module)
    node = copy.copy(function.node)
    node.decorator_list = []  # those that it has are applied one by one
    return replace(function, node=node)


def of_host_code(reader: Calling) -> dict[str, Callable[..., Any]]:
    unchanged = Native("a decorator", lambda function, /: function)

    def cached(function: Any, /) -> Native:
        """A call that touches no tensor gives the same each time."""

        def call(*arguments: Any, **named: Any) -> Any:
            made = len(reader.trace.made)
            with reader.trace.without_steps("a cached function"):
                result = reader.call(function, arguments, named)
            if len(reader.trace.made) > made or any(tensors_among((*arguments, *named.values()))):
                raise Unreadable("a cached function takes or makes a tensor")
            return result

        return Native("a cached function", call)

    def manager(generator: Any, /) -> Native:
        if not isinstance(generator, Routine) or not generator.definition:
            raise Unreadable("`contextmanager` is given something else than a function")
        return Native("a context manager", lambda *arguments, **named: Managed(generator, arguments, named))

    def partial(function: Any, /, *first: Any, **fixed: Any) -> Native:
        return Native("a partial", lambda *rest, **named: reader.call(function, (*first, *rest), fixed | named))

    return {
        "contextlib.contextmanager": manager,
        "functools.cache": cached,
        "functools.lru_cache": lambda maxsize=128, typed=False: (
            Native("lru_cache", cached) if isinstance(maxsize, int | None) else cached(maxsize)
        ),
        "functools.partial": partial,
        "functools.wraps": lambda wrapped, /: unchanged,
        # Autocast is off, and nothing is compiled.
        "torch.amp.custom_fwd": lambda fwd=None, *, device_type, cast_inputs=None: fwd or unchanged,
        "torch.compiler.disable": lambda fn=None, recursive=True: fn or unchanged,
    }
