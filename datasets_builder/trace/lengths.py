"""The token counts at which a model is run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import count, islice
from math import isqrt
from typing import Any

LONGEST = 2**20  # ids and positions are real even in a hollow run
_LIMITS = ("max_position_embeddings", "max_target_positions", "max_seq_len")
_POSITION_OFFSET = 4  # some tables of positions keep their first rows for padding


def short_lengths(model: Any) -> tuple[int, int]:
    first, second = islice(_telling(model, count(7)), 2)
    return first, second


def long_lengths(model: Any, reach: int) -> Iterator[int]:
    """One that is past `reach`; then, for a model that cannot run so far, about the most that it is made for."""
    top = min(reach, LONGEST)
    yield next(_telling(model, count(top)))
    config = model.config.get_text_config(decoder=True)
    limits = [limit for name in _LIMITS if type(limit := getattr(config, name, None)) is int and 0 < limit <= top]
    yield from islice(_telling(model, range(min(limits, default=0) - _POSITION_OFFSET, 1, -1)), 1)


def _telling(model: Any, candidates: Iterable[int]) -> Iterator[int]:
    """The primes that divide no size of the model, so that an axis of such a length is known to count tokens."""
    sizes = {size for tensor in (*model.parameters(), *model.buffers()) for size in tensor.shape if size}
    primes = (n for n in candidates if all(n % divisor for divisor in range(2, isqrt(n) + 1)))
    return (prime for prime in primes if all(size % prime for size in sizes))
