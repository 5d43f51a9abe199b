"""What a user may choose when pulling a model: its floats' dtype and ranges, and its dimensions' domains."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from tfe_trl.errors import TfeError
from tfe_trl.spec.encoding import INT32_MAX
from tfe_trl.spec.keys import choose
from tfe_trl.spec.problem import MAX_TIMING_SHAPES
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.terms.json_form import brief

DEFAULT_DTYPE = "bf16"
PULL_DTYPES = {row.short: row.name for row in DTYPES.values() if row.output}
"""From a user's name for a dtype to a spec's."""
DIMENSIONS = ("M", "N")  # the token count, and the length of a softmax's row
NAME = r"[A-Za-z_0-9]{1,100}"  # of a dimension or a tensor

_OTHER_NAMES = {other: short for short, name in PULL_DTYPES.items() for other in (name, DTYPES[name].torch)}
_NUMBER = r"\s*([0-9]{1,12})\s*"
_SPAN = re.compile(rf"{_NUMBER}(?:\.\.{_NUMBER})?((?:@\s*[0-9]{{1,12}}\s*)*)")
_VALUE = r"\s*([-+]?[0-9][0-9_]{0,30}(?:\.[0-9]{1,30})?(?:[eE][-+]?[0-9]{1,2})?)\s*"
_RANGE = re.compile(rf"{_VALUE}\.\.{_VALUE}")
_LARGEST_VALUE = 10**18  # a spec holds 64-bit integers


@dataclass(frozen=True)
class Span:
    """The sizes lo..hi. Without `timings`, a task is timed at the one nearest to its default."""

    lo: int
    hi: int
    timings: tuple[int, ...] = ()

    @classmethod
    def parse(cls, text: object) -> Span:
        """From "1..8192", "1..8192@2048", "1..8192@2048@77" or "8192". Raises ValueError."""
        match = _SPAN.fullmatch(text) if isinstance(text, str) else None
        if match is None:
            raise ValueError(f"{brief(text)} is not a range such as 1..8192, or 1..8192@2048 to time at 2048")
        span = cls(int(match[1]), int(match[2] or match[1]), tuple(map(int, match[3].split("@")[1:])))
        if not 1 <= span.lo <= span.hi <= INT32_MAX:
            raise ValueError(f"the range {span} must rise, and lie within 1..{INT32_MAX}")
        for size in (size for size in span.timings if not span.lo <= size <= span.hi):
            raise ValueError(f"the timed size {size} is outside {span.lo}..{span.hi}")
        if len(span.timings) > MAX_TIMING_SHAPES:
            raise ValueError(f"at most {MAX_TIMING_SHAPES} sizes can be timed")
        return span

    def __str__(self) -> str:
        return f"{self.lo}..{self.hi}" + "".join(f"@{size}" for size in self.timings)


@dataclass(frozen=True)
class Range:
    """The values lo..hi of a tensor of floats."""

    lo: int
    hi: int

    @classmethod
    def parse(cls, text: object) -> Range:
        """From "-100..100" or "-1e6..1e6". A spec's ends are whole, so others are moved outwards. Raises ValueError."""
        match = _RANGE.fullmatch(text.replace("\N{MINUS SIGN}", "-")) if isinstance(text, str) else None
        if match is None:
            raise ValueError(f"{brief(text)} is not a range such as -100..100 or -1e6..1e6")
        lo, hi = map(Decimal, match.groups())
        if not -_LARGEST_VALUE <= lo < hi <= _LARGEST_VALUE:
            raise ValueError("the range must rise, and lie within -1e18..1e18")
        return cls(math.floor(lo), math.ceil(hi))

    def __str__(self) -> str:
        return f"{self.lo}..{self.hi}"


@dataclass(frozen=True)
class Settings:
    dtype: str = DEFAULT_DTYPE
    domains: Mapping[str, Span] = field(default_factory=dict)  # only those that the user set
    ranges: Mapping[str, Range] = field(default_factory=dict)  # likewise, by the name of an input

    def __str__(self) -> str:
        return ", ".join(
            [self.dtype, *(f"{name}={ends}" for name, ends in (*self.domains.items(), *self.ranges.items()))]
        )


class Choices(NamedTuple):
    """What a pull is asked to change. None resets a domain or a range."""

    dtypes: list[str]
    domains: dict[str, Span | None]
    ranges: dict[str, Range | None]

    @classmethod
    def parse(cls, dtypes: Sequence[str], domains: Sequence[str], ranges: Sequence[str]) -> Choices:
        return cls(list(map(parse_dtype, dtypes)), dict(map(parse_domain, domains)), dict(map(parse_range, ranges)))

    def applied(self, before: Settings, dtype: str) -> Settings:
        def kept(chosen: Mapping[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in sorted(chosen.items()) if value}

        return Settings(dtype, kept({**before.domains, **self.domains}), kept({**before.ranges, **self.ranges}))


def parse_dtype(text: str) -> str:
    return choose(_OTHER_NAMES.get(str(text).strip().lower(), text), PULL_DTYPES, "dtype")


def parse_domain(text: str) -> tuple[str, Span | None]:
    """From "M=1..8192". "M=default" gives None."""
    name, equals, span = (part.strip() for part in text.partition("="))
    try:
        if not equals or not name.isidentifier():
            raise ValueError("write NAME=LEAST..GREATEST, as in M=1..8192")
        return choose(name, DIMENSIONS, "free dimension"), None if span == "default" else Span.parse(span)
    except ValueError as error:
        raise TfeError(f"Cannot set the domain {brief(text)}: {error}.") from None


def parse_range(text: str) -> tuple[str, Range | None]:
    """From "X=-1e6..1e6". "X=default" gives None."""
    name, equals, ends = (part.strip() for part in text.partition("="))
    try:
        if not equals or not re.fullmatch(NAME, name):
            raise ValueError("write TENSOR=LEAST..GREATEST, as in X=-1e6..1e6")
        return name.upper(), None if ends == "default" else Range.parse(ends)
    except ValueError as error:
        raise TfeError(f"Cannot set the range {brief(text)}: {error}.") from None


def name_in(model: str, dtype: str) -> str:
    """What keys call a model in this dtype. No name on the Hub has a plus sign."""
    return model if dtype == DEFAULT_DTYPE else f"{model}+{dtype}"
