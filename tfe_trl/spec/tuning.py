"""What `@triton.autotune` may choose. It follows from the spec, so nothing about it is stored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import product

from tfe_trl.spec.model import Spec

Config = Mapping[str, int]
"""Values for some of a launch's choices, such as {"BLOCK": 512, "num_warps": 8}. The others keep the task's."""

MAX_CONFIGS = 8
MAX_GRID = (2**31 - 1, 65_535, 65_535)  # CUDA's
OPTIONS = ("num_warps", "num_stages")

_WARPS, _STAGES = (1, 32), (1, 8)
_TILES = {"BLOCK": (16, 32_768), **dict.fromkeys(("BLOCK_M", "BLOCK_N", "BLOCK_K"), (16, 256))}  # 16 for `tl.dot`
_OTHER_TILES = (1, 256)


def tile_constants(spec: Spec) -> list[str]:
    """The `BLOCK` constants on which nothing but the grid depends. With other values, the task is the same task."""
    terms = [*spec.sizes.values(), *(output.value for output in spec.outputs.values())]
    terms += [extent for tensor in spec.tensors.values() for extent in tensor.shape]
    fixed = {variable.name for term in terms for variable in term.free}
    return [name for name in spec.constants if name in spec.constexprs.keys() - fixed and name.startswith("BLOCK")]


def config_of(spec: Spec) -> dict[str, int]:
    """Every choice of the spec's launch."""
    tiles = {name: spec.constexprs[name] for name in tile_constants(spec)}
    return tiles | {"num_warps": spec.num_warps, "num_stages": spec.num_stages}


def configured(spec: Spec, config: Config | None) -> Spec:
    """The same task with another launch. The grid is a term over the constants, so it follows."""
    if not config:
        return spec
    chosen = config_of(spec) | dict(config)
    tiles = {name: chosen[name] for name in tile_constants(spec)}
    return replace(
        spec, constexprs={**spec.constexprs, **tiles}, num_warps=chosen["num_warps"], num_stages=chosen["num_stages"]
    )


def ranges(spec: Spec) -> dict[str, tuple[int, int]]:
    """The least and the greatest value of each choice. All but `num_stages` are powers of two."""
    bounds = {name: _TILES.get(name, _OTHER_TILES) for name in tile_constants(spec)}
    bounds |= {"num_warps": _WARPS, "num_stages": _STAGES}
    for name, default in config_of(spec).items():
        lo, hi = bounds[name]
        while lo < default and name not in OPTIONS and not _grid_fits(configured(spec, {name: lo})):
            lo *= 2
        bounds[name] = min(lo, default), max(hi, default)
    return bounds


def objection(spec: Spec, config: Config) -> str | None:
    """Why the task does not allow `config`, as a sentence."""
    allowed, defaults = ranges(spec), {**spec.constexprs, **config_of(spec)}
    for name, value in config.items():
        if value == defaults.get(name):
            continue
        if name not in allowed:
            return f"A config cannot choose `{name}`, only {', '.join(allowed)}."
        (lo, hi), is_any = allowed[name], name == "num_stages"
        if not lo <= value <= hi or not (is_any or value.bit_count() == 1):
            return f"{name} must be {'' if is_any else 'a power of two '}in {lo}..{hi}, not {value}."
    if not _grid_fits(configured(spec, config)):
        return f"With {spelled(config)}, the grid is larger than CUDA allows."
    return None


def spelled(config: Config) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.items())


def corner_grids(spec: Spec) -> list[tuple[int, ...]]:
    """The grid at each corner of the domain, where it is least and greatest."""
    corners = product(*[(dimension.lo, dimension.hi) for dimension in spec.domains.values()])
    return [spec.extents(spec.grid, dict(zip(spec.domains, corner, strict=True))) for corner in corners]


def _grid_fits(spec: Spec) -> bool:
    return all(1 <= size <= most for grid in corner_grids(spec) for size, most in zip(grid, MAX_GRID, strict=False))
