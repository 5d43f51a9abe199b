"""The contract of each family of tasks: shapes, value ranges and launch. What is computed comes from the trace."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from tfe_trl.datasets_builder.errors import Untraceable
from tfe_trl.datasets_builder.naming import name_epsilon, name_scale
from tfe_trl.datasets_builder.trace.sites import Site
from tfe_trl.spec.model import Dimension, Input
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term

TOKENS = Dimension(1, 65536, 4096)
KEYS = Dimension(1, 16384, 4096)
ACTIVATION, WEIGHT, WAVE, HEAD = 10_000, 100, 1, 16  # the greatest magnitude of each kind of value
DTYPE = "bf16"

M, N, H, K, V, D, R, HEADS, KV_HEADS = map(t.var, ["M", "N", "H", "K", "V", "D", "R", "HEADS", "KV_HEADS"])
BLOCK, BLOCK_M, BLOCK_N = map(t.var, ["BLOCK", "BLOCK_M", "BLOCK_N"])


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
    dtype: str = DTYPE
    name_scalars: Callable[[Term, dict[str, Fraction]], Term] = name_epsilon


def _within(limit: int, *shape: Term) -> Input:
    return Input(shape, DTYPE, -limit, limit)


def next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _width(site: Site, name: str) -> int:
    return (site.inputs | site.outputs)[name].shape[-1]


def _heads(site: Site, name: str, tokens: int) -> int:
    return site.inputs[name].data.numel() // (tokens * _width(site, name))


def norm(site: Site, tokens: int) -> Contract:
    inputs = dict.fromkeys("XR", _within(ACTIVATION, M, H)) | dict.fromkeys("WB", _within(WEIGHT, H))
    width = _width(site, "X")
    return Contract(inputs, (M, H), "mh", {"H": width, "BLOCK": next_power_of_two(width)}, [H])


def activation(site: Site, tokens: int) -> Contract:
    size = t.mul(_width(site, "Y"), M)
    inputs = dict.fromkeys("XGU", _within(ACTIVATION, size))
    return Contract(inputs, (size,), "i", {"BLOCK": 2048}, grid=(t.cdiv(size, BLOCK),), sizes={"N": size})


def rope(site: Site, tokens: int) -> Contract:
    inputs = {"X": _within(ACTIVATION, M, HEADS, D), "COS": _within(WAVE, M, R), "SIN": _within(WAVE, M, R)}
    heads = _heads(site, "X", tokens)
    constexprs = {"HEADS": heads, "D": _width(site, "X"), "R": _width(site, "COS"), "BLOCK_H": next_power_of_two(heads)}
    return Contract(inputs, (M, HEADS, D), "mhd", constexprs, [R, t.floordiv(R, 2), D])


def embedding(site: Site, tokens: int) -> Contract:
    rows, width = site.inputs["W"].shape
    inputs = {"IDS": Input((M,), "i64", 0, rows - 1), "W": _within(WEIGHT, t.integer(rows), H)}
    return Contract(inputs, (M, H), "mh", {"H": width, "BLOCK": next_power_of_two(width)}, [H])


def softmax(site: Site, tokens: int) -> Contract:
    inputs = {"X": _within(ACTIVATION, M, N)}
    return Contract(inputs, (M, N), "mn", {"BLOCK": 1024}, sizes={"N": N}, domains={"M": TOKENS, "N": KEYS})


def loss(site: Site, tokens: int) -> Contract:
    vocabulary = _width(site, "X")
    ignored = sorted({label for label in site.inputs["T"].data.tolist() if label not in range(vocabulary)})
    inputs = {"X": _within(ACTIVATION, M, V), "T": Input((M,), "i64", 0, vocabulary - 1, tuple(ignored))}
    return Contract(inputs, (M,), "m", {"V": vocabulary, "BLOCK": 4096}, [V], dtype="f32")


def matmul(site: Site, tokens: int) -> Contract:
    n, k = _width(site, "Y"), _width(site, "X")
    weight = (N, K) if site.inputs["W"].shape == (n, k) else (K, N)
    inputs = {"X": _within(ACTIVATION, M, K), "W": _within(WEIGHT, *weight), "B": _within(WEIGHT, N)}
    constexprs = {"N": n, "K": k, "BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 64}
    return Contract(inputs, (M, N), "mn", constexprs, [K], (t.cdiv(M, BLOCK_M), t.cdiv(N, BLOCK_N)), {"M": M})


def attention(site: Site, tokens: int) -> Contract:
    if _width(site, "V") != _width(site, "Q"):
        raise Untraceable("its values are not as wide as its keys")
    inputs = {"Q": _within(HEAD, M, HEADS, D)} | dict.fromkeys("KV", _within(HEAD, M, KV_HEADS, D))
    constexprs = {"HEADS": _heads(site, "Q", tokens), "KV_HEADS": _heads(site, "K", tokens), "D": _width(site, "Q")}
    constexprs |= {"BLOCK_M": 64, "BLOCK_N": 32}
    grid, written_as = (t.cdiv(M, BLOCK_M), HEADS), [D, t.floordiv(HEADS, KV_HEADS)]
    return Contract(inputs, (M, HEADS, D), "mhd", constexprs, written_as, grid, {"M": M}, name_scalars=name_scale)


CONTRACTS: dict[str, Callable[[Site, int], Contract]] = {
    family.__name__: family for family in (norm, activation, rope, embedding, softmax, loss, matmul, attention)
}
