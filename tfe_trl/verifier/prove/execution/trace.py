"""What symbolic execution records for the obligations to check."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term
from tfe_trl.verifier.leads import Obligation
from tfe_trl.verifier.prove.goal import same, twins


class Place(NamedTuple):
    """When a block runs."""

    facts: Term
    counters: tuple[Term, ...] = ()  # of the enclosing loops


class Identity(NamedTuple):
    """Which run of which op made a value that its operands' terms do not determine."""

    time: int
    indices: tuple[Term, ...]  # of the program, the trips and the lane


@dataclass(frozen=True)
class Access:
    """A load or store, for every program, iteration and lane that `guard` admits."""

    position: int
    time: int  # order in the text, with unrolled loops written out
    tensor: str
    guard: Term
    counters: tuple[Term, ...]
    lanes: tuple[Term, ...]
    index: tuple[Term, ...]
    stored: Term | None
    combines: str | None = None  # how an atomic joins that to what is there: fadd, max or min

    @property
    def replaces(self) -> bool:
        return self.stored is not None and not self.combines

    def meets(self, other: Access, rename: dict[Term, Term]) -> Term:
        index = [substitute(i, rename) for i in other.index]
        return t.and_(self.guard, substitute(other.guard, rename), same(self.index, index))

    def hit_by(self, store: Access) -> tuple[dict[Term, Term], Term]:
        """Twins for a store's own lanes and counters, and the condition that it touches the same element."""
        own = twins([*(c for c in store.counters if c not in self.counters), *store.lanes])
        return own, self.meets(store, own)


class Barrier(NamedTuple):
    time: int
    place: Place


class Hazard(NamedTuple):
    """A formula that must be impossible."""

    obligation: Obligation
    message: str
    position: int | None
    formula: Term


class Control(NamedTuple):
    """A term that steers the program, and so must be defined wherever `guard` holds."""

    what: str
    position: int
    guard: Term
    term: Term


class Step(NamedTuple):
    """An op that gives a float. Its term is filled in only if a message needs it."""

    position: int
    draft: Term
    fills: tuple[Callable[[Term], Term], ...] = ()

    @property
    def term(self) -> Term:
        return reduce(lambda term, fill: fill(term), self.fills, self.draft)


@dataclass
class Trace:
    accesses: list[Access] = field(default_factory=list)
    barriers: list[Barrier] = field(default_factory=list)
    hazards: list[Hazard] = field(default_factory=list)
    controls: list[Control] = field(default_factory=list)
    infinity_tests: list[Control] = field(default_factory=list)  # of rounded values, which must not overflow
    agreed: list[tuple[Term, str]] = field(default_factory=list)  # for `require_agreed`, once their holes are filled
    products: list[Step] = field(default_factory=list)  # of two values that may be copies of one total
    work: list[tuple[Place, int]] = field(default_factory=list)  # lanes computed each time a block runs
    steps: list[Step] = field(default_factory=list)
    outer: Trace | None = None  # while this one holds a loop's body

    def stores_to(self, tensor: str) -> list[Access]:
        earlier = self.outer.stores_to(tensor) if self.outer else []
        return earlier + [access for access in self.accesses if access.tensor == tensor and access.replaces]

    def absorb(self, other: Trace, fill: Callable[[Term], Term]) -> None:
        """Take over a loop body's records, once `fill` can put in what the loop carries."""
        for access in other.accesses:
            stored = None if access.stored is None else fill(access.stored)
            index = tuple(map(fill, access.index))
            self.accesses.append(replace(access, guard=fill(access.guard), index=index, stored=stored))
        self.barriers += [Barrier(b.time, Place(fill(b.place.facts), b.place.counters)) for b in other.barriers]
        self.hazards += [hazard._replace(formula=fill(hazard.formula)) for hazard in other.hazards]
        self.controls += [c._replace(guard=fill(c.guard), term=fill(c.term)) for c in other.controls]
        self.infinity_tests += [c._replace(guard=fill(c.guard), term=fill(c.term)) for c in other.infinity_tests]
        self.products += [step._replace(fills=(*step.fills, fill)) for step in other.products]
        self.work += other.work
        self.steps += [step._replace(fills=(*step.fills, fill)) for step in other.steps]
