"""What a task states beside its formula: the shapes and ranges of its tensors, its domain and the launch it offers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from tfe_trl.datasets_builder.pytorch.dataflow import Site
from tfe_trl.datasets_builder.pytorch.naming import Named, name_epsilon
from tfe_trl.spec.problem import Dimension, Input, Problem
from tfe_trl.spec.settings import DEFAULT_DTYPE
from tfe_trl.spec.tuning import next_power_of_two
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term

TOKENS = Dimension(1, 65536, 4096)
LARGEST_TILE = 8192  # of the heads that one program takes

# The greatest magnitude of each role. docs/evidence.md compares them with those of published models.
ACTIVATION = 10**7  # the residual stream, and all that has no other role
LOGIT = 10**4
MATRIX = 10**3
VECTOR = 10**4  # a norm's weight, or a bias

M, H, D, HEADS, BLOCK_H = map(t.var, "M H D HEADS BLOCK_H".split())


@dataclass(frozen=True)
class Contract:
    inputs: Mapping[str, Input]  # those that the site lacks are left out
    shape: tuple[Term, ...]  # of every output
    index: str  # a letter per axis
    constexprs: Mapping[str, int]
    written_as: Sequence[Term] = ()  # sizes that the formula names; of two equal ones, the first
    grid: tuple[Term, ...] = (M,)
    sizes: Mapping[str, Term] = field(default_factory=dict)
    domains: Mapping[str, Dimension] = field(default_factory=lambda: {"M": TOKENS})
    dtype: str = DEFAULT_DTYPE
    name_numbers: Callable[[Term, Named], Term] = name_epsilon
    timed: Callable[[Problem], Problem] = lambda spec: spec  # may move the shape at which the finished spec is timed
    is_fused: bool = False  # by default the model runs one kernel for it, whatever the traced code rounds


ContractOf = Callable[[Site, int], Contract]  # from a site, and the number of tokens that it was recorded with


def within(limit: int, *shape: Term) -> Input:
    return Input(shape, DEFAULT_DTYPE, -limit, limit)


def along(site: Site, tokens: int, axes: Mapping[Term, int]) -> dict[str, Input]:
    """Each input that runs along all of these axes, or one, or none. A weight has no axis of tokens."""
    shapes = {1: (), **{size: (axis,) for axis, size in axes.items()}, prod(axes.values()): tuple(axes)}
    inputs = {}
    for name, value in site.inputs.items():
        if value.kind == "parameter" and value.size in shapes:
            inputs[name] = within(VECTOR, *shapes[value.size] or [t.integer(1)])
        elif value.kind != "parameter" and value.size // tokens in shapes:
            inputs[name] = within(ACTIVATION, M, *shapes[value.size // tokens])
    return inputs


def by_heads(site: Site, tokens: int, width: int) -> Contract:
    heads = site.result.size // tokens // width
    constexprs = {"HEADS": heads, "D": width, "BLOCK_H": next_power_of_two(heads), "BLOCK_D": next_power_of_two(width)}
    grid: tuple[Term, ...] = (M,)
    if constexprs["BLOCK_H"] * constexprs["BLOCK_D"] > LARGEST_TILE:
        constexprs["BLOCK_H"], grid = max(1, LARGEST_TILE // constexprs["BLOCK_D"]), (M, t.cdiv(HEADS, BLOCK_H))
    return Contract(along(site, tokens, {HEADS: heads, D: width}), (M, HEADS, D), "mhd", constexprs, [D], grid)


def by_rows(site: Site, tokens: int) -> Contract:
    """A program takes a token's whole row, or its heads where the first input's last axis is only a part of that."""
    width = site.width or site.last_axis(next(iter(site.inputs)))
    if width != site.result.size // tokens:
        return by_heads(site, tokens, width)
    constexprs = {"H": width, "BLOCK": next_power_of_two(width)}
    return Contract(along(site, tokens, {H: width}), (M, H), "mh", constexprs, [H])
