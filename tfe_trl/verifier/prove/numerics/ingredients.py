"""The scores and inputs that go into an exponent, and into the maxima that are taken from it."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term, TermOp, memoised
from tfe_trl.verifier.prove.constants import is_constant, is_plain_constant
from tfe_trl.verifier.prove.made import is_peak
from tfe_trl.verifier.prove.numerics.forms import spelling_of, tensors, unshifted_tensors, with_places

_MOST_FORMS = 8
CHOICES = (TermOp.ITE, TermOp.MAX, TermOp.MIN, TermOp.MAXOF)


def is_score(term: Term) -> bool:
    """A dot of inputs, or 1 / (1 + exp) of one, as in a cap. Nothing in it cancels, or is fused with what follows."""
    if term.op is TermOp.SUM:
        return _is_a_product_of_inputs(term.body) and TermOp.READ in term.ops
    if term.op is not TermOp.DIV or not is_plain_constant(term.left) or term.right.op is not TermOp.ADD:
        return False
    powers = [arg for arg in term.right.args if arg is not t.ONE]
    return len(powers) == 1 and powers[0].op is TermOp.EXP and _is_a_product_of_inputs(powers[0].operand)


@memoised
def _is_a_product_of_inputs(term: Term) -> bool:
    if term.is_masked:
        return t.ZERO in term.arms and all(map(_is_a_product_of_inputs, term.arms))
    if term.op in (TermOp.MUL, TermOp.NEG, TermOp.ROUND, TermOp.MODELLED, TermOp.SUM):
        return all(map(_is_a_product_of_inputs, term.real_args))
    if term.op is TermOp.DIV and is_plain_constant(term.right):
        return _is_a_product_of_inputs(term.left)
    return term.op is TermOp.READ or is_plain_constant(term)


class Ingredient(NamedTuple):
    """A score, an input, or a step that takes several."""

    form: Term
    tensors: frozenset[str]
    steps: tuple[tuple[str, int], ...] = ()  # what was then done to it, with the rank of any constant
    is_negated: bool = False  # which commutes with a product

    def after(self, op: TermOp, constant: Term = t.ONE) -> Ingredient:
        if op is TermOp.NEG:
            return self._replace(is_negated=not self.is_negated)
        if op is TermOp.MUL or not self.is_negated:
            return self._replace(steps=(*self.steps, (op, constant.rank)))
        return self._replace(steps=(*self.steps, (TermOp.NEG, 0), (op, constant.rank)), is_negated=False)


Member = tuple[Ingredient, ...]


@memoised
def ingredients(term: Term) -> frozenset[Member]:
    """For each member of a maximum and each side of a choice, what went into it. Fills and log-sums are left out."""

    def after(operand: Term, op: TermOp, constant: Term = t.ONE) -> frozenset[Member]:
        return frozenset(tuple(each.after(op, constant) for each in member) for member in ingredients(operand))

    is_a_blend = (
        term.op is not TermOp.ITE and not is_peak(term) and sum(map(bool, map(unshifted_tensors, term.real_args))) > 1
    )
    if is_score(term) or term.op is TermOp.READ or (is_a_blend and term.op is not TermOp.APPROXIMATION):
        spelling = spelling_of(with_places(term))
        return frozenset([(Ingredient(spelling.form, tensors(term), (), spelling.is_negated),)])
    if (term.op is TermOp.LOG and TermOp.EXP in term.ops) or not term.real_args:
        return frozenset()
    if term.op in CHOICES or term.op is TermOp.APPROXIMATION:
        operands = term.real_args if term.op in CHOICES else term.args[:1]
        return frozenset().union(*map(ingredients, operands))
    if len(term.real_args) == 1:
        return after(term.real_args[0], term.op)
    for place, factor in enumerate(term.args) if term.op in (TermOp.MUL, TermOp.DIV) else ():
        if is_plain_constant(factor) and (place or term.op is TermOp.MUL):
            return after(term.args[1 - place], term.op, factor)
    left = ingredients(term.left) if term.op in (TermOp.ADD, TermOp.SUB) else after(term.left, term.op)
    on_the_right = TermOp.NEG if term.op is TermOp.SUB else term.op
    right = ingredients(term.right) if term.op is TermOp.ADD else after(term.right, on_the_right)
    if not left or not right:
        return left or right
    members = [a + b for a, b in itertools.product(left, right)]
    is_few = len(members) <= _MOST_FORMS and all(len(member) <= _MOST_FORMS for member in members)
    return frozenset(members if is_few else [(Ingredient(term, tensors(term)),)])


@memoised
def agrees_with_its_maxima(exponent: Term) -> bool:
    """Whether a maximum's members are made of the very sums and constants of what it is taken from."""
    if exponent.op is TermOp.LOG or is_score(exponent):
        return True
    is_shifted = exponent.op in (TermOp.ADD, TermOp.SUB) and exponent.uses(TermOp.MAX, TermOp.MIN, TermOp.MAXOF)
    if is_shifted:
        taken = exponent.right if exponent.op is TermOp.SUB else t.neg(exponent.right)
        if not _are_one_or_apart(ingredients(exponent.left) | ingredients(taken)):
            return False
    return all(map(agrees_with_its_maxima, exponent.real_args))


def _are_one_or_apart(members: frozenset[Member]) -> bool:
    """Such as scores and a sink, which the algebra can never take for each other."""
    every = [each for member in members for each in member]
    is_apart = all(a.tensors.isdisjoint(b.tensors) for a, b in itertools.combinations(every, 2))
    return len(members) < 2 or (len(every) == len(members) and is_apart)


def core(exponent: Term, is_outermost: bool = True) -> Term:
    """The steps at which an exponent errs by roundings of its scores' size, rather than of its own."""
    varying = [arg for arg in exponent.real_args if ingredients(arg)]
    is_moved = exponent.op in (TermOp.ADD, TermOp.SUB)
    is_scaled = exponent.op in (TermOp.MUL, TermOp.DIV, TermOp.NEG, TermOp.ABS, TermOp.MIN, TermOp.MAX)
    is_scaled = is_scaled and is_outermost and all(arg in varying or is_constant(arg) for arg in exponent.real_args)
    if len(varying) == 1 and (is_scaled or (is_moved and varying[0].op is not TermOp.MUL)):
        return core(varying[0], is_scaled)
    return spelling_of(exponent, True).form
