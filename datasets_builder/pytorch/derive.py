"""From a site of a recorded run to its spec."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from fractions import Fraction
from math import prod

from tfe_trl.datasets_builder.input_ranges import narrowed
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch import (
    layout_rules,
    naming,
    norm_rules,
    pointwise_rules,
    reduction_rules,
    window_rules,
)
from tfe_trl.datasets_builder.pytorch.contract import Contract, ContractOf
from tfe_trl.datasets_builder.pytorch.dataflow import Site, Value
from tfe_trl.datasets_builder.pytorch.elements import Index, Interpreter, check_is_number
from tfe_trl.datasets_builder.pytorch.recorder import Run
from tfe_trl.datasets_builder.pytorch.rounding_marks import narrow_steps, rounded, unmarked
from tfe_trl.datasets_builder.pytorch.simplify import simplify
from tfe_trl.spec.problem import Input, Launch, Output, Problem, with_tiles_apart
from tfe_trl.spec.settings import DEFAULT_DTYPE
from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term

RULES = layout_rules.RULES | pointwise_rules.RULES | reduction_rules.RULES | norm_rules.RULES | window_rules.RULES


def recorded_shape(spec: Problem, run: Run) -> dict[str, int]:
    return dict(zip(spec.domains, (run.tokens, run.spare_length), strict=False))


def token_axis(value: Value, run: Run) -> int:
    """A task's tensors have it first, wherever the model keeps it."""
    return value.shape.index(run.tokens) if run.tokens in value.shape else 0


def derive(site: Site, run: Run, contract_of: ContractOf, reach: Mapping[str, int]) -> Problem:
    """The spec has no key yet. Its formula holds for its domain, and in each dimension of `reach` up to that size."""
    contract = contract_of(site, run.tokens)
    frame = _frame(site, contract)
    shape = recorded_shape(frame, run)
    for name, value in (site.inputs | site.outputs).items():
        if name not in frame.tensors or prod(frame.extents(frame.tensors[name].shape, shape)) != value.size:
            raise Untraceable(f"its tensor {name} has a shape that a {site.family} task does not allow")

    bounded = {t.var(name): t.var(name, lo=d.lo, hi=max(d.hi, reach.get(name, 0))) for name, d in frame.domains.items()}
    lengths = {length: bounded[t.var(name)] for name, length in shape.items()}
    interpreter = Interpreter(RULES, lengths, run.pool)

    def sizes(tensor: Input | Output) -> Index:
        return tuple(substitute(frame.bind(axis), bounded) for axis in tensor.shape)

    for name, value in site.inputs.items():
        tensor = frame.inputs[name]
        interpreter.leaves[value] = _reader(name, tensor, sizes(tensor), value, interpreter, run)

    outputs = {}
    named: naming.Named = {}
    for name, value in site.outputs.items():
        output, axis = frame.outputs[name], token_axis(value, run)
        index = tuple(map(interpreter.variable, sizes(output)))
        moved = layout_rules.reindex(index, sizes(output), _to_front(interpreter.shape(value), axis))
        term = interpreter.at(value, (*moved[1 : axis + 1], moved[0], *moved[axis + 1 :]))
        is_narrow = output.dtype == DEFAULT_DTYPE  # a task that asks for a wider result allows no rounding on the way
        term = simplify(term if is_narrow and not contract.is_fused else unmarked(term), interpreter.extents)
        check_is_number(term)
        plain = {limited: free for free, limited in bounded.items()} | dict(zip(index, output.index, strict=True))
        term = _named(substitute(term, plain), frame, contract, named)
        outputs[name] = replace(output, value=unmarked(term), narrow=narrow_steps(rounded(term)) if is_narrow else ())
    scalars = {name: number for name, number in named.items() if isinstance(number, Fraction)}
    spans = {name: number for name, number in named.items() if isinstance(number, int)}
    constexprs = dict(sorted({**frame.constexprs, **spans}.items(), key=lambda item: item[0].startswith("BLOCK")))
    offered = replace(frame.offered, parameters=(*frame.tensors, *frame.offered.sizes, *scalars, *constexprs))
    spec = with_tiles_apart(replace(frame, offered=offered, outputs=outputs, scalars=scalars, constexprs=constexprs))
    return narrowed(contract.timed(spec))


def _frame(site: Site, contract: Contract) -> Problem:
    """All of the spec but its values and scalars."""
    inputs = {name: contract.inputs[name] for name in site.inputs if name in contract.inputs}
    blank = Output(contract.shape, contract.dtype, tuple(map(t.var, contract.index)), t.real(0))
    outputs = dict.fromkeys(site.outputs, blank)
    launch = Launch((*inputs, *site.outputs), contract.grid, sizes=contract.sizes)
    return Problem("", site.family, inputs, outputs, {}, contract.constexprs, contract.domains, launch)


def _to_front(items: Index, axis: int) -> Index:
    return (items[axis], *items[:axis], *items[axis + 1 :])


def _reader(name: str, tensor: Input, sizes: Index, value: Value, it: Interpreter, run: Run) -> Callable[[Index], Term]:
    axis = token_axis(value, run)
    shape = _to_front(it.shape(value), axis)
    return lambda index: t.read(name, layout_rules.reindex(_to_front(index, axis), shape, sizes), tensor.sort)


def _named(term: Term, frame: Problem, contract: Contract, named: naming.Named) -> Term:
    sizes = {frame.bind(size).data: size for size in reversed(contract.written_as)}
    term = contract.name_numbers(naming.name_bound_variables(term), named)
    term = naming.name_sizes(term, {number: size for number, size in sizes.items() if number > 1})
    return naming.name_constants(term)
