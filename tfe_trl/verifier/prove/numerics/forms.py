"""How a value was computed, whatever its indices. Equal over the reals, two values of one form are the same float."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.substitute import replace, substitute
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp, make, memoised, subterms
from tfe_trl.verifier.prove.constants import is_constant, is_plain_constant
from tfe_trl.verifier.prove.made import is_peak
from tfe_trl.verifier.prove.scope import conjuncts

_MOST_FORMS = 8
_CHOICES = (TermOp.ITE, TermOp.MAX, TermOp.MIN, TermOp.MAXOF)
_PEAK = t.var("a maximum", Sort.REAL)


def _step(data: object, operands: Iterable[Term]) -> Term:
    return make(TermOp.STEP, Sort.REAL, tuple(operands), data)


@memoised
def forms(term: Term, summed: tuple[Term, ...] = ()) -> frozenset[Term] | None:
    """One for each way that masks leave, or None if many. A sum keeps its order and its own masks."""
    places = {variable: t.var(f"place {depth}") for depth, variable in enumerate(summed)}
    if term.op is TermOp.READ:
        moved = [index for index in term.indices if not index.free.isdisjoint(summed)]
        order = (substitute(i, {v: places.get(v, t.integer(int(max(v.lo, 0)))) for v in i.free}) for i in moved)
        return frozenset([_step(term.name, order)])
    if TermOp.READ not in term.ops and term.op is not TermOp.ITE:
        return None if term.free else frozenset([term])
    if term.op is TermOp.NEG:
        return forms(term.operand, summed)
    inner = (*summed, term.variable) if term.op in BINDERS else summed
    operands = [forms(arg, inner) for arg in term.real_args if arg is not t.ZERO or term.op is not TermOp.ITE]
    known = [each for each in operands if each is not None]
    if len(known) < len(operands):
        return None
    if term.op is TermOp.ITE:
        found = frozenset().union(*known)
        if mask := [fact for fact in conjuncts(term.condition) if not fact.free.isdisjoint(summed)]:
            how = TermOp.ITE, term.then is t.ZERO
            found = frozenset(_step(how, [form, substitute(t.and_(*mask), places)]) for form in found)
    else:
        op = TermOp.ROUND if term.op is TermOp.MODELLED else term.op
        made = op, term.data, term.count.hi if term.op in BINDERS else None
        found = frozenset(_step(made, args) for args in itertools.product(*known))
    return found if len(found) <= _MOST_FORMS else None


def only_form(term: Term) -> Term | None:
    found = forms(term)
    return next(iter(found)) if found and len(found) == 1 else None


@memoised
def with_places(term: Term) -> Term:
    """With each read named after its place among those of its tensor, so that a form tells a + b + c from c + b + a."""
    steps = _outside_reductions(term)
    reads = [step for step in steps if step.reads_a_real]
    places = {read: [linear_parts(index) for index in read.indices] for read in reads}

    def named(read: Term) -> Term:
        others = [places[other] for other in reads if other.name == read.name]
        if any(a[1] != b[1] for other in others for a, b in zip(other, places[read], strict=True)):
            return t.read(f"{read.name} {read.rank}", read.indices)
        offsets = [own - min(other[axis][0] for other in others) for axis, (own, _) in enumerate(places[read])]
        return t.read(f"{read.name} {offsets}", read.indices)

    sums = {s: t.rebuild(s, [s.variable, s.count, with_places(s.body)]) for s in steps if s.op is TermOp.SUM}
    kept = {step: step for step in steps if is_peak(step) or step.op is TermOp.LOG}
    return replace(term, {read: named(read) for read in reads} | sums | kept)


@memoised
def _outside_reductions(term: Term) -> frozenset[Term]:
    is_closed = is_peak(term) or term.op in (TermOp.SUM, TermOp.LOG)
    return frozenset([term]).union(*map(_outside_reductions, () if is_closed else term.real_args))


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
    """A score or an input."""

    form: object
    tensors: frozenset[str]
    scaled_by: tuple[tuple[int, int], ...] = ()  # rounded constants: their ranks and powers

    def times(self, constant: Term, power: int) -> Ingredient:
        more = () if constant.op is TermOp.REAL else ((constant.rank, power),)
        return self._replace(scaled_by=tuple(sorted(self.scaled_by + more)))


def tensors(term: Term) -> frozenset[str]:
    return frozenset(node.name for node in subterms(term) if node.reads_a_real)


@memoised
def ingredients(term: Term) -> frozenset[frozenset[Ingredient]]:
    """For each member of a maximum and each side of a choice, what went into it. Fills and log-sums are left out."""
    if is_score(term) or term.op is TermOp.READ:
        return frozenset([frozenset([Ingredient(only_form(term) or term, tensors(term))])])
    if term.op is TermOp.LOG and TermOp.EXP in term.ops:
        return frozenset()
    for place, factor in enumerate(term.args) if term.op in (TermOp.MUL, TermOp.DIV) else ():
        if is_plain_constant(factor) and (place or term.op is TermOp.MUL):
            power, scaled = -1 if term.op is TermOp.DIV else 1, ingredients(term.args[1 - place])
            return frozenset(frozenset(each.times(factor, power) for each in member) for member in scaled)
    operands = term.args[:1] if term.op is TermOp.APPROXIMATION else term.real_args
    parts = [each for arg in operands if (each := ingredients(arg))]
    if term.op in _CHOICES or len(parts) < 2:
        return frozenset().union(*parts)
    return frozenset(itertools.islice((a | b for a, b in itertools.product(*parts[:2])), _MOST_FORMS))


@memoised
def agrees_with_its_maxima(exponent: Term) -> bool:
    """Whether a maximum's members are made of the very sums and constants of what it is taken from."""
    if exponent.op is TermOp.LOG or is_score(exponent):
        return True
    is_shifted = exponent.op in (TermOp.ADD, TermOp.SUB) and exponent.uses(TermOp.MAX, TermOp.MIN, TermOp.MAXOF)
    if is_shifted and not _are_one_or_apart(ingredients(exponent.left) | ingredients(exponent.right)):
        return False
    return all(map(agrees_with_its_maxima, exponent.real_args))


def _are_one_or_apart(members: frozenset[frozenset[Ingredient]]) -> bool:
    """Such as scores and a sink, which the algebra can never take for each other."""
    every = [each for member in members for each in member]
    is_apart = all(a.tensors.isdisjoint(b.tensors) for a, b in itertools.combinations(every, 2))
    return len(members) < 2 or (len(every) == len(members) and is_apart)


def core(exponent: Term) -> Term:
    """The steps at which an exponent errs by roundings of its scores' size, rather than of its own."""
    varying = [arg for arg in exponent.real_args if ingredients(arg)]
    is_outer = exponent.op in (TermOp.NEG, TermOp.ADD, TermOp.SUB) or any(map(is_constant, exponent.real_args))
    return core(varying[0]) if len(varying) == 1 and is_outer and exponent.op is not TermOp.ITE else _shape(exponent)


@memoised
def _shape(term: Term) -> Term:
    """Unlike a form, it keeps the choices, since one between a product and a sum keeps the two from being fused."""
    if is_peak(term):
        return _PEAK
    if is_constant(term) or term.op is TermOp.LOG:
        return term if is_constant(term) else _step(term.op, ())
    if term.op is TermOp.READ or is_score(term):
        return only_form(term) or term
    if term.op is not TermOp.ITE:
        return _step((term.op, term.data), map(_shape, term.real_args))
    shapes = {_shape(arm) for arm in term.arms if arm.free}
    if len(shapes) != 1:
        return term
    (shape,) = shapes
    return _step(term.op, shapes) if shape.data == (TermOp.MUL, None) else shape
