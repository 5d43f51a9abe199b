"""A launch as a `Solution`: a `kernel` in the task's signature that calls the bound one.

Each argument gets the type that Triton's JIT would give it.
"""

from __future__ import annotations

import ast
import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from typing import Any

from tfe_trl.answer.binding.arithmetic import Quotient, constant
from tfe_trl.answer.binding.assembly import Assembly, Source, unused_name
from tfe_trl.answer.binding.host_launch import HostLaunch, spelled
from tfe_trl.answer.binding.jit import check_cached
from tfe_trl.answer.binding.left_out import check_launched
from tfe_trl.answer.binding.modules import Function
from tfe_trl.answer.binding.names import Names
from tfe_trl.answer.binding.places import NotUnderstood, Refusal, Unreadable, as_mistake, as_unsupported
from tfe_trl.answer.binding.shapes import Box, fixed, settled, unbounded
from tfe_trl.answer.binding.signature import Parameter, Signature
from tfe_trl.answer.binding.tensors import DTYPES, Size, Storage, Tensor, product
from tfe_trl.answer.known_values import Constexpr, literal, plain
from tfe_trl.answer.python_text import expression, quietly_parsed
from tfe_trl.spec.encoding import INT32_MAX, RESERVED, read_candidate, solution_data
from tfe_trl.spec.problem import Launch, Problem, Scratch
from tfe_trl.spec.solution import Candidate, Solution
from tfe_trl.terms import build as t
from tfe_trl.terms.integers import factors_of, linear_parts
from tfe_trl.terms.json_form import is_name
from tfe_trl.terms.targets import TARGET
from tfe_trl.terms.term import Term
from tfe_trl.terms.term_ops import TermOp
from tfe_trl.verdicts import Kind

# The JIT's type for an integer changes at each of these.
_STEPS = (-(2**63), -(2**31), 2**31, 2**63, 2**64)
_TYPES = (None, "int64", "int32", "int64", "uint64", None)


def job(
    launch: HostLaunch,
    signature: Signature,
    task: Problem,
    box: Box,
    names: Names,
    scratch: Mapping[Storage, str] | None = None,
) -> tuple[Source, Candidate]:
    """Raises `Mistake` or `Refusal`. `scratch` is what the steps of a program share."""
    check_launched(signature.function)
    entry = _Entry(task, Assembly(names, signature.function), scratch or {})
    call = ast.Call(entry.assembly.reference(signature.function), [], [])
    for name, given in launch.arguments.items():
        with as_mistake(given.where):
            call.args.append(entry.argument(given.value, signature.parameters[name]))
        with as_unsupported(signature.function.place):
            earlier = names.constants.setdefault((signature.function, name), {})
            check_cached(name, given.value, signature.parameters[name].is_constexpr, earlier)
    _check_grid(launch.grid)
    called = Launch(
        entry.parameters,
        _terms(launch.grid),
        task.offered.tiles,
        entry.sizes,
        {name: scratch_of(made) for made, name in entry.scratch.items()},
        launch.num_warps,
        launch.num_stages,
    )
    whole = Box.of(task).ranges
    candidate = Candidate(task, Solution("", called, {n: ends for n, ends in box.ranges.items() if ends != whole[n]}))
    try:
        read_candidate(task, solution_data(candidate))
    except ValueError as error:
        raise NotUnderstood(signature.function.place, f"this launch cannot be verified, since {error}") from None
    (definition,) = quietly_parsed(f"{candidate.signature} pass").body
    definition.body = [ast.Expr(call, lineno=1)]
    source = entry.assembly.source(definition)
    return source, candidate.rewritten(source.text)


def scratch_of(storage: Storage) -> Scratch:
    return Scratch(_terms(storage.shape), storage.dtype)


def scratch_name(wanted: str, task: Problem, taken: Iterable[str]) -> str:
    return _new_name(wanted if is_name(f"{wanted}_2") else "scratch", task, taken)


def _new_name(wanted: str, task: Problem, taken: Iterable[str]) -> str:
    indices = [variable.name for output in task.outputs.values() for variable in output.index]
    return unused_name(wanted, [*task.offered.parameters, *taken, *task.domains, *indices, *RESERVED])


def _terms(sizes: tuple[Size, ...]) -> tuple[Term, ...]:
    return tuple(unbounded(t.lift(size)) for size in sizes)


def _check_grid(grid: tuple[Size, ...]) -> None:
    for axis, (size, most) in enumerate(zip(grid, TARGET.largest_grid, strict=False)):
        if (side := _interval(size, (1, most + 1))) != 1:
            trouble = "has no programs" if side == 0 else f"is past CUDA's limit of {most:,} on axis {axis}"
            raise Refusal(Kind.INVALID, f"The grid {spelled(grid)} {trouble}.")
    # Triton's launcher multiplies the axes in 32 bits, and silently launches nothing unless that is positive.
    if _interval(product(grid), (INT32_MAX + 1,)):
        raise Refusal(Kind.UNSUPPORTED, f"The grid {spelled(grid)} has more than {INT32_MAX:,} programs.")


def _interval(size: Size, starts: tuple[int, ...]) -> int:
    return settled(size, lambda number: bisect_right(starts, number))


class _Entry:
    def __init__(self, task: Problem, assembly: Assembly, scratch: Mapping[Storage, str]) -> None:
        self._task, self.assembly = task, assembly
        self.sizes = dict(task.offered.sizes)
        self.scratch = dict(scratch)

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self._task.offered.parameters, *self.sizes, *self.scratch.values()]))

    def argument(self, value: Any, parameter: Parameter) -> ast.expr:
        name, dtype = parameter.name, parameter.dtype
        if parameter.is_constexpr or (dtype is None and isinstance(value, Constexpr | Function | None)):
            return self._constant(plain(value), name)
        if isinstance(value, tuple) and dtype is None:
            return ast.Tuple([self.argument(item, Parameter(name)) for item in value], ast.Load())
        if isinstance(value, Tensor) and dtype in (None, parameter.is_pointer and DTYPES[value.storage.dtype]):
            offset = f" + {self._integer(value.offset, Parameter(name, dtype='int64'))}" if value.offset != 0 else ""
            return expression(self._pointer(value.storage, name) + offset)
        if _divides_in_fp32(value) and dtype in (None, "float32") and not parameter.is_pointer:
            return expression(f"tl.div_rn({self._as_float(value.dividend)}, {self._as_float(value.divisor)})")
        value = constant(value) if isinstance(value, Quotient) else value
        if isinstance(value, Term | int | float) and not parameter.is_pointer:
            if "float" in (dtype or type(value).__name__):
                return expression(self._float(value if isinstance(value, float) else fixed(value), dtype or "float32"))
            if not isinstance(value, float):
                return expression(self._integer(value, parameter))
        if dtype is None:
            raise Unreadable(f"`{name}` is not a `tl.constexpr`, so it cannot take {spelled(value)}")
        kind = f"a pointer to {dtype}" if parameter.is_pointer else dtype
        raise Unreadable(f"`{name}` is annotated as {kind}, so it cannot take {spelled(value)}")

    def _constant(self, value: Any, name: str) -> ast.expr:
        if isinstance(value, Tensor):
            raise Unreadable(f"`{name}` is a `tl.constexpr`, so it cannot take a tensor")
        if isinstance(value, tuple):
            return ast.Tuple([self._constant(item, name) for item in value], ast.Load())
        return self.assembly.reference(constant(value))

    def _pointer(self, storage: Storage, name: str) -> str:
        if storage.name is None and storage not in self.scratch:
            self.scratch[storage] = scratch_name(name, self._task, self.parameters)
        return storage.name or self.scratch[storage]

    def _float(self, value: float, dtype: str) -> str:
        scalars = (name for name, exact in self._task.scalars.items() if float(exact) == value != 0)
        name = next(scalars, None) if dtype == "float32" else None
        return name or f"tl.full((), {literal(float(value))}, tl.{dtype})"

    def _as_float(self, value: Size | float) -> str:
        if not isinstance(value, Term):
            return self._float(value, "float32")
        return f"{self._integer(value, Parameter('a quotient', dtype='int64'))}.to(tl.float32)"

    def _integer(self, value: Size, parameter: Parameter) -> str:
        dtype = parameter.dtype or ("int1" if isinstance(value, bool) else _TYPES[_interval(value, _STEPS)])
        if dtype is None or _interval(value, _limits(dtype)) != 1:
            raise Unreadable(f"{spelled(value)} does not fit in `{parameter.name}`, which is {dtype or '64 bits wide'}")
        if parameter.is_specialised and not parameter.dtype and dtype != "int1" and _interval(value, (1, 2)) == 1:
            return "1"
        term = t.lift(value)
        if term.lo >= 1 and term.hi <= INT32_MAX and dtype != "int1":
            return self._size(term) + f".to(tl.{dtype})" * (dtype != "int32")
        is_constant = term.op is TermOp.INT
        return f"tl.full((), {term.data}, tl.{dtype})" if is_constant else f"({self._sum(term)}).to(tl.{dtype})"

    def _size(self, term: Term) -> str:
        """The parameter that holds `term`, which lies in 1..INT32_MAX."""
        size = unbounded(term)
        name = next((name for name, other in self.sizes.items() if other is size), None) or _new_name(
            "size", self._task, self.parameters
        )
        self.sizes[name] = size
        return name

    def _sum(self, term: Term) -> str:
        """For a value that no size can hold: arithmetic in int64 on values that one can."""

        def factor(part: Term) -> str:
            if not math.isfinite(part.hi) or part.hi - part.lo >= INT32_MAX:
                raise Unreadable(f"{spelled(part)} varies too widely")
            shift = 0 if part.lo >= 1 and part.hi <= INT32_MAX else int(part.lo) - 1
            return f"({self._size(t.sub(part, shift))}.to(tl.int64) + {shift})"

        constant, parts = linear_parts(term)
        products = [" * ".join([*map(factor, factors_of(monomial)), str(times)]) for monomial, times in parts.items()]
        return " + ".join([*products, str(constant)])


def _divides_in_fp32(value: Any) -> bool:
    """Python divides in fp64. So a constant must be an fp32 value, and the quotient far from overflow and underflow."""

    def fits(x: Size | float) -> bool:
        if isinstance(x, Term):
            return max(-x.lo, x.hi) < 2**60
        return x == 0 or (2**-60 < abs(x) < 2**60 and math.ldexp(math.frexp(x)[0], 24).is_integer() and float(x) == x)

    return isinstance(value, Quotient) and fits(value.dividend) and fits(value.divisor)


def _limits(dtype: str) -> tuple[int, int]:
    """The least value of an integer type, and the first one past it."""
    bits = int(dtype.lstrip("uint"))
    return (0, 2**bits) if dtype.startswith("u") or bits == 1 else (-(2 ** (bits - 1)), 2 ** (bits - 1))
