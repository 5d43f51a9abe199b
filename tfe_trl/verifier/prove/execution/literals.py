"""Which constant a float literal stands for.

A literal near a product of the spec's constants, their roots and log 2 is read as the simplest such product. A poor
guess can cost a proof but not its soundness, since the rounding bound is charged the distance.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cached_property

from tfe_trl.terms import build as t
from tfe_trl.terms.term import Sort, Term, TermOp, make, subterms
from tfe_trl.verifier.prove.constants import LOG_2
from tfe_trl.verifier.prove.goal import Goal
from tfe_trl.verifier.prove.rounding.error import MOST_RELATIVE

_ULPS = 2
PLAINLY_EXACT_BITS = 13
LARGEST_SHIFT = 24
_SIMPLE_FRACTION = 4096  # the most that the odd parts of numerator and denominator may multiply to
_EXPONENTS = (1, -1, 0.5, -0.5)

_Factor = tuple[Term, float, float]  # base, its value, exponent


def literal(value: float, meaning: Term) -> Term:
    """A float that the hardware sees as `value` and the proof as `meaning`."""
    if meaning.op is TermOp.REAL and meaning.data == value:
        return meaning
    return make(TermOp.LITERAL, Sort.REAL, (meaning,), value)


class Readings:
    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        self.used: dict[float, tuple[Term, float]] = {}

    def read(self, value: float) -> Term:
        exact = Fraction(value)
        is_rounded = odd_part(exact.numerator).bit_length() > PLAINLY_EXACT_BITS
        if is_rounded and 2.0**-126 < abs(value) < 2.0**127 and value not in self.used:
            found = self._product_near(abs(value), is_near) or _fraction_near(abs(value))
            found = found or self._product_near(abs(value), _is_roughly)
            if found:
                self.used[value] = found if value > 0 else (t.neg(found[0]), -found[1])
        return literal(value, self.used[value][0]) if value in self.used else t.real(exact)

    def _product_near(self, value: float, is_close: Callable[[float, float], bool]) -> tuple[Term, float] | None:
        for factors, product in self._products:
            shift = round(math.log2(value / product))
            if abs(shift) <= LARGEST_SHIFT and is_close(value, math.ldexp(product, shift)):
                term = t.real(Fraction(2) ** shift)
                for base, _, exponent in factors:
                    factor = t.sqrt(base) if abs(exponent) < 1 else base
                    term = t.mul(term, factor) if exponent > 0 else t.div(term, factor)
                return term, math.ldexp(product, shift)
        return None

    @cached_property
    def _products(self) -> list[tuple[tuple[_Factor, ...], float]]:
        choices = [[(base, value, e) for e in _EXPONENTS] for base, value in self._spec_constants()]
        choices += [[(t.real(2), 2.0, 0.5)], [(LOG_2, math.log(2), 1), (LOG_2, math.log(2), -1)]]
        return [
            (factors, math.prod(value**exponent for _, value, exponent in factors))
            for count in range(1, 5)
            for chosen in itertools.combinations(choices, count)
            for factors in itertools.product(*chosen)
        ]

    def _spec_constants(self) -> Iterator[tuple[Term, float]]:
        values = [self._goal.bind(output.value) for output in self._goal.candidate.outputs.values()]
        nodes = dict.fromkeys(node for value in values for node in subterms(value))
        if t.PI in nodes:
            yield t.PI, math.pi
        numbers = {abs(node.data) for node in nodes if node.op is TermOp.REAL and node.data}
        for number in sorted(n for n in numbers if odd_part(n.numerator * n.denominator) > 1)[:4]:
            yield t.real(number), float(number)


def is_near(value: float, constant: float) -> bool:
    """Within 2 ulp of fp32."""
    return abs(value - constant) <= _ULPS * 2.0 ** (math.frexp(min(abs(value), abs(constant)))[1] - 24)


def _is_roughly(value: float, constant: float) -> bool:
    """As when it is given to six digits."""
    return abs(value / constant - 1) <= MOST_RELATIVE


def _fraction_near(value: float) -> tuple[Term, float] | None:
    """Such as the 1/3 that merges the means of three chunks."""
    significand, shift = math.frexp(value)
    fraction = Fraction(significand).limit_denominator(_SIMPLE_FRACTION) * Fraction(2) ** shift
    simple = odd_part(fraction.numerator * fraction.denominator) <= _SIMPLE_FRACTION and abs(shift) <= LARGEST_SHIFT
    return (t.real(fraction), float(fraction)) if simple and is_near(value, float(fraction)) else None


def odd_part(number: int) -> int:
    return abs(number) // (number & -number) if number else 0
