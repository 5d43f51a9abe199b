"""Cutting a task's domain into boxes of shapes, in each of which Triton compiles one and the same kernel."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from tfe_trl.answer.binding.places import Refusal
from tfe_trl.spec.limits import MAX_BOXES
from tfe_trl.spec.problem import Problem, Shape
from tfe_trl.terms import build as t
from tfe_trl.terms.printing import formula
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term
from tfe_trl.verdicts import Kind

_BOUND = re.compile(r"(\w+) (>=|<=|==) \d+")
_Class = TypeVar("_Class", bound=Hashable)
_Result = TypeVar("_Result")


class _Cut(Exception):
    def __init__(self, term: Term, name: str, last: int) -> None:
        self.term, self.name, self.last = term, name, last


@dataclass(frozen=True)
class Box:
    ranges: Mapping[str, tuple[int, int]]

    @staticmethod
    def of(task: Problem) -> Box:
        return Box({name: (dimension.lo, dimension.hi) for name, dimension in task.domains.items()})

    def holds(self, shape: Shape) -> bool:
        return all(lo <= shape[name] <= hi for name, (lo, hi) in self.ranges.items())

    def dimension(self, name: str) -> Term:
        lo, hi = self.ranges[name]
        return t.integer(lo) if lo == hi else t.var(name, lo=lo, hi=hi)

    def bounded(self, term: Term) -> Term:
        """A term of a spec, with the bounds that it has here."""
        return substitute(term, {t.var(name): self.dimension(name) for name in self.ranges})

    def condition(self, whole: Box) -> str:
        """As a Python expression, for the shapes of `whole`."""
        parts = []
        for name, (lo, hi) in self.ranges.items():
            least, most = whole.ranges[name]
            if lo == hi and least < most:
                parts.append(f"{name} == {lo}")
            else:
                parts += [f"{name} >= {lo}"] * (lo > least) + [f"{name} <= {hi}"] * (hi < most)
        return " and ".join(parts) or "True"


def merged(boxes: Iterable[Box]) -> list[Box]:
    """The same shapes, with each box joined to the one before it where the two make a box."""
    joined: list[Box] = []
    for box in boxes:
        while joined:
            last = joined[-1].ranges
            differing = [name for name in last if last[name] != box.ranges[name]]
            if len(differing) != 1 or last[name := differing[0]][1] + 1 != box.ranges[name][0]:
                break
            box = Box({**joined.pop().ranges, name: (last[name][0], box.ranges[name][1])})
        joined.append(box)
    return joined


def region_of(failures: Iterable[tuple[Box, str | None]], whole: Box) -> str:
    """Where any of them fails, as a Python expression. Each is a box, with the part that fails if that is known."""
    boxes: dict[str, list[Box]] = {}
    for box, inside in failures:
        boxes.setdefault(inside or "True", []).append(box)
    return " or ".join(_both(box.condition(whole), inside) for inside, same in boxes.items() for box in merged(same))


def _both(box: str, region: str) -> str:
    """`region` was found within `box`, so its own bound on a dimension is the tighter one."""
    if "True" in (box, region):
        return box if region == "True" else region
    own = [] if " or " in region else region.split(" and ")
    bounded = {(match[1], match[2]) for part in own if (match := _BOUND.fullmatch(part))}
    kept = [part for part in box.split(" and ") if not {tuple(part.split()[:2]), (part.split()[0], "==")} & bounded]
    return " and ".join([*kept, *(own or [f"({region})"])])


def unbounded(term: Term) -> Term:
    """As a spec holds it."""
    return substitute(term, {variable: t.var(variable.name) for variable in term.free})


def settled(value: Term | int, classify: Callable[[int], _Class]) -> _Class:
    """The one class that `value` has in the whole box, or else `cover` cuts the box. Each class is an interval."""
    term = t.lift(value)
    lowest = classify(int(term.lo))
    if lowest == classify(int(term.hi)):
        return lowest
    variable = min(term.free, key=lambda variable: variable.name)

    def is_mixed(last: int) -> bool:
        part = substitute(term, {variable: t.var(variable.name, lo=variable.lo, hi=last)})
        return classify(int(part.lo)) != classify(int(part.hi))

    values = range(int(variable.lo), int(variable.hi))
    raise _Cut(term, variable.name, values[max(bisect_left(values, True, key=is_mixed) - 1, 0)])


def fixed(value: Term | int) -> int:
    return settled(value, lambda number: number)


def cover(whole: Box, work: Callable[[Box], _Result]) -> list[_Result]:
    """What `work` gives in each of some boxes that make up `whole`, the smallest shapes first."""
    pending, done = [whole], list[_Result]()
    while pending:
        box = pending.pop()
        try:
            done.append(work(box))
        except _Cut as cut:
            lo, hi = box.ranges[cut.name]
            pending += [Box({**box.ranges, cut.name: part}) for part in ((cut.last + 1, hi), (lo, cut.last))]
            if len(done) + len(pending) > MAX_BOXES:
                names = " and ".join(sorted(variable.name for variable in cut.term.free))
                raise Refusal(
                    Kind.UNSUPPORTED,
                    f"The launch takes more than {MAX_BOXES} forms as {names} varies, and each needs a proof of its "
                    f"own: it turns on `{formula(unbounded(cut.term))}`.",
                ) from None
    return done
