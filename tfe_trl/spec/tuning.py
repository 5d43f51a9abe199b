"""What `@triton.autotune` may choose. It follows from the spec, so nothing about it is stored."""

from __future__ import annotations

from itertools import product
from math import prod

from tfe_trl.spec.problem import Config, Launch, Problem
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms.targets import TARGET

MAX_CONFIGS = 8
OPTIONS = ("num_warps", "num_stages")
INT32_ROOM = 2**31 - 2**24  # elements that int32 can index, leaving room for the lanes past the last
LEAST_DOT = 16  # the shortest side of an operand of `tl.dot`

_WARPS, _STAGES = (1, TARGET.most_warps), (1, 8)
_TILES = {"BLOCK": (16, 32_768), **dict.fromkeys(("BLOCK_M", "BLOCK_N", "BLOCK_K"), (LEAST_DOT, 256))}
_OTHER_TILES = (1, 256)


def next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def ranges(spec: Problem) -> dict[str, tuple[int, int]]:
    """The least and the greatest value of each choice. All but `num_stages` are powers of two."""
    bounds = {name: _TILES.get(name, _OTHER_TILES) for name in spec.offered.tiles}
    bounds |= {"num_warps": _WARPS, "num_stages": _STAGES}
    for name, default in spec.offered.config.items():
        lo, hi = bounds[name]
        while lo < default and name not in OPTIONS and not _grid_fits(spec, {name: lo}):
            lo *= 2
        bounds[name] = min(lo, default), max(hi, default)
    return bounds


def objection(spec: Problem, config: Config) -> str | None:
    """Why the task does not allow `config`, as a sentence."""
    allowed, defaults = ranges(spec), {**spec.constexprs, **spec.offered.config}
    for name, value in config.items():
        if value == defaults.get(name):
            continue
        if name not in allowed:
            return f"A config cannot choose `{name}`, only {', '.join(allowed)}."
        (lo, hi), is_any = allowed[name], name == "num_stages"
        if not lo <= value <= hi or not (is_any or value.bit_count() == 1):
            return f"{name} must be {'' if is_any else 'a power of two '}in {lo}..{hi}, not {value}."
    if not _grid_fits(spec, config):
        return f"With {spelled(config)}, the grid is larger than CUDA allows."
    return None


def spelled(config: Config) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.items())


def decorator_for(launch: Launch) -> str:
    """The line with which a cleaned text says what launch it is for."""
    options = f"num_warps={launch.num_warps}, num_stages={launch.num_stages}"
    return f"@triton.autotune(configs=[triton.Config({dict(launch.tiles)}, {options})], key=[])\n"


def corner_grids(candidate: Candidate) -> list[tuple[int, ...]]:
    """The grid at each corner of the domain, where it is least and greatest."""
    corners = product(*[(dimension.lo, dimension.hi) for dimension in candidate.domains.values()])
    shapes = (dict(zip(candidate.domains, corner, strict=True)) for corner in corners)
    return [candidate.extents(candidate.launch.grid, shape) for shape in shapes]


def _grid_fits(spec: Problem, config: Config) -> bool:
    grids = corner_grids(Candidate.plain(spec, config=config))
    axes = (pair for grid in grids for pair in zip(grid, TARGET.largest_grid, strict=False))
    # Triton's launcher multiplies the axes in 32 bits.
    return all(1 <= size <= most for size, most in axes) and max(map(prod, grids)) < 2**31
