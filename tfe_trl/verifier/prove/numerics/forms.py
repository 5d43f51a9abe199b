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
CHOICES = (TermOp.ITE, TermOp.MAX, TermOp.MIN, TermOp.MAXOF)
_PEAK = t.var("a maximum", Sort.REAL)


def _step(data: object, operands: Iterable[Term]) -> Term:
    return make(TermOp.STEP, Sort.REAL, tuple(operands), data)


@memoised
def forms(term: Term, summed: tuple[Term, ...] = ()) -> frozenset[Term] | None:
    """One for each way that masks leave, or None if many. A sum keeps its order and its own masks."""
    places = {variable: t.var(f"place {depth}") for depth, variable in enumerate(summed)}
    if term.op is TermOp.READ:
        moved = [index for index in term.indices if not index.free.isdisjoint(summed)]
        order = (substitute(index, places) for index in moved)
        return frozenset([_step(term.name, order)])
    if TermOp.READ not in term.ops and term.op is not TermOp.ITE:
        return None if term.free else frozenset([term])
    if term.op is TermOp.NEG:
        return forms(term.operand, summed)
    if _is_patched(term, summed):
        return frozenset([term])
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


def _is_patched(step: Term, summed: tuple[Term, ...] = ()) -> bool:
    """Whether its operands take one tensor under different masks, which then say how it is computed, not whether."""
    if step.op is TermOp.ITE or len(step.real_args) != 2 or TermOp.ITE not in step.ops:
        return False
    shared = unshifted_tensors(step.left) & unshifted_tensors(step.right)

    def counts(fill: _Fill) -> bool:
        is_of_the_whole = step.op in (TermOp.MUL, TermOp.DIV) and fill.value is t.ZERO
        return fill.tensor in shared and fill.where.free.isdisjoint(summed) and not is_of_the_whole

    left, right = (set(filter(counts, _fills(operand))) for operand in step.args)
    return left != right


class _Fill(NamedTuple):
    tensor: str
    where: Term  # one of the conditions under which the tensor is taken, rather than `value`
    value: Term


@memoised
def _fills(term: Term) -> frozenset[_Fill]:
    """Outside maxima and logarithms, and apart from those on which a sum's own variable decides."""
    if TermOp.ITE not in term.ops or is_peak(term) or term.op is TermOp.LOG:
        return frozenset()
    found = {fill for arg in term.real_args for fill in _fills(arg) if fill.where.free <= term.free}
    if term.op is TermOp.ITE and not all(arm.uses(TermOp.READ) for arm in term.arms):
        is_first = term.then.uses(TermOp.READ)
        taken, value = term.arms if is_first else term.arms[::-1]
        facts = conjuncts(term.condition if is_first else t.not_(term.condition))
        found |= {_Fill(tensor, fact, value) for tensor in tensors(taken) for fact in facts}
    return frozenset(found)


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
def tensors(term: Term) -> frozenset[str]:
    return frozenset(node.name for node in subterms(term) if node.reads_a_real)


def loaded_from(term: Term) -> str:
    """The tensor of which it is an element as loaded, if any."""
    if term.is_masked:
        names = {loaded_from(arm) for arm in term.arms if arm is not t.ZERO}
        return names.pop() if len(names) == 1 else ""
    return term.name if term.reads_a_real else ""


@memoised
def unless_masked(term: Term) -> Term:
    """A condition on integers without which it is exactly 0."""
    if term.is_masked:
        return t.ite(term.condition, *map(unless_masked, term.arms))
    if term.op is TermOp.SUM:
        return t.binder(TermOp.EXISTS, term.variable, term.count, unless_masked(term.body))
    if term.op in (TermOp.MUL, TermOp.NEG, TermOp.ROUND, TermOp.ADD):
        return (t.or_ if term.op is TermOp.ADD else t.and_)(*map(unless_masked, term.args))
    return t.FALSE if term is t.ZERO else t.TRUE


@memoised
def unshifted_tensors(exponent: Term) -> frozenset[str]:
    """Those outside its maxima and logarithms."""
    if is_peak(exponent) or exponent.op is TermOp.LOG:
        return frozenset()
    if exponent.reads_a_real:
        return frozenset([exponent.name])
    return frozenset().union(*map(unshifted_tensors, exponent.real_args))


@memoised
def ingredients(term: Term) -> frozenset[Member]:
    """For each member of a maximum and each side of a choice, what went into it. Fills and log-sums are left out."""

    def after(operand: Term, op: TermOp, constant: Term = t.ONE) -> frozenset[Member]:
        return frozenset(tuple(each.after(op, constant) for each in member) for member in ingredients(operand))

    if is_score(term) or term.op is TermOp.READ or (_is_patched(term) and not is_peak(term)):
        return frozenset([(Ingredient(only_form(term) or term, tensors(term)),)])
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
    return _shape(exponent)


@memoised
def _shape(term: Term) -> Term:
    """Unlike a form, it keeps the choices, since one between a product and a sum keeps the two from being fused."""
    if is_peak(term):
        return _PEAK
    if term.op not in (TermOp.NEG, TermOp.ITE) and not unshifted_tensors(term):
        return term  # such as a maximum that is scaled, whose own value decides how it rounds
    if term.op is TermOp.READ or is_score(term):
        return only_form(term) or term
    if term.op is not TermOp.ITE:
        return term if _is_patched(term) else _step((term.op, term.data), map(_shape, term.real_args))
    shapes = {_shape(arm) for arm in term.arms if arm.free}
    if len(shapes) != 1:
        return term
    (shape,) = shapes
    return _step(term.op, shapes) if shape.data == (TermOp.MUL, None) else shape
