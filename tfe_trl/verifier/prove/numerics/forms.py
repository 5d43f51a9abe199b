"""How a value was computed, whatever its indices. Equal over the reals, two values of one form are the same float.

A form leaves out a sign or a mask only if it is the whole value's. Any other may decide how a sum rounds.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import by_rank
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, TermOp, make, memoised, subterms
from tfe_trl.verifier.prove.constants import is_constant
from tfe_trl.verifier.prove.made import is_peak
from tfe_trl.verifier.prove.scope import conjuncts

_PEAK = t.var("a maximum", Sort.REAL)
_ODD = (TermOp.MUL, TermOp.DIV, TermOp.ROUND, TermOp.MODELLED, TermOp.SUM)


class Spelling(NamedTuple):
    form: Term
    is_negated: bool = False
    masks: frozenset[Term] = frozenset()  # unless all of these hold, it is a constant or a maximum instead
    zeroing: frozenset[Term] = frozenset()  # those of them without which it is 0


def form_of(term: Term) -> Term:
    return spelling_of(term).form


@memoised
def spelling_of(term: Term, is_an_exponent: bool = False, summed: tuple[Term, ...] = ()) -> Spelling:
    """In an exponent, any maximum that is subtracted as it is errs alike, by a rounding of the difference."""
    if term.op is TermOp.READ:
        return Spelling(_step(term.name, (_placed(i, summed) for i in term.indices if not i.free.isdisjoint(summed))))
    if not unshifted_tensors(term):
        return Spelling(_placed(term, summed))
    is_shifted = is_an_exponent and term.op in (TermOp.ADD, TermOp.SUB)
    inner = (*summed, term.variable) if term.op is TermOp.SUM else summed
    operands = [
        (is_shifted and _as_any_maximum(arg)) or spelling_of(arg, is_an_exponent, inner) for arg in term.real_args
    ]
    if term.op is TermOp.NEG:
        return operands[0]._replace(is_negated=not operands[0].is_negated)
    if term.op is TermOp.ITE:
        return _of_choice(term, operands, summed)
    masks, zeroing = _passed_on(term, operands)
    is_negated, signs = False, [x.is_negated for x in operands]
    if term.op in _ODD:
        is_negated, signs = sum(signs) % 2 == 1, [False] * len(signs)
    elif term.op in (TermOp.ADD, TermOp.SUB):
        is_negated, signs = signs[0], [False, signs[0] != signs[1]]
    steps = [
        _written(arg, x._replace(is_negated=sign, masks=x.masks - masks), inner)
        for arg, x, sign in zip(term.real_args, operands, signs, strict=True)
    ]
    steps += [_placed(term.count, summed)] if term.op is TermOp.SUM else []
    made = TermOp.ROUND if term.op is TermOp.MODELLED else term.op, term.data
    return Spelling(_step(made, steps), is_negated, masks, zeroing)


def _of_choice(choice: Term, arms: Sequence[Spelling], summed: tuple[Term, ...]) -> Spelling:
    for own, fill, fact in zip(arms, choice.arms[::-1], (choice.condition, t.not_(choice.condition)), strict=True):
        if is_constant(fill) and choice.is_masked:
            masks = frozenset(conjuncts(fact))
            return own._replace(masks=own.masks | masks, zeroing=own.zeroing | masks if fill is t.ZERO else frozenset())
    if arms[0] == arms[1]:
        return arms[0]
    written = (_written(arm, own, summed) for arm, own in zip(choice.arms, arms, strict=True))
    return Spelling(_step(choice.op, [_placed(choice.condition, summed), *written]))


def _passed_on(step: Term, operands: Sequence[Spelling]) -> tuple[frozenset[Term], frozenset[Term]]:
    """The masks of the whole step, and those that make it 0."""
    if step.op is TermOp.SUM:
        outer = frozenset(mask for mask in operands[0].zeroing if step.variable not in mask.free)
        return outer, outer
    pairs = zip(operands, step.real_args, strict=True)
    shared = frozenset.intersection(*(x.masks for x, arg in pairs if x.form is not _PEAK and not is_constant(arg)))
    zeroing = frozenset[Term]()
    if step.op in _ODD:
        zeroing = zeroing.union(*(x.zeroing for x in operands[: 1 if step.op is TermOp.DIV else None]))
    elif step.op in (TermOp.ADD, TermOp.SUB):
        zeroing = operands[0].zeroing & operands[1].zeroing
    return shared | zeroing, zeroing


def _written(operand: Term, own: Spelling, summed: tuple[Term, ...]) -> Term:
    """Its form, with its sign and its masks. A fill other than 0 counts too."""
    if not own.masks <= own.zeroing:
        return _step(own.is_negated, [_placed(operand, summed)])
    masks = sorted((_placed(mask, summed) for mask in own.masks), key=by_rank)
    return _step(own.is_negated, [own.form, *masks]) if masks or own.is_negated else own.form


def _placed(term: Term, summed: tuple[Term, ...]) -> Term:
    return substitute(term, {variable: t.var(f"place {depth}") for depth, variable in enumerate(summed)})


def _as_any_maximum(term: Term) -> Spelling | None:
    is_negated = term.op is TermOp.NEG
    is_one = term.uses(TermOp.MAXOF) and _is_a_maximum_or_a_constant(term.operand if is_negated else term)
    return Spelling(_PEAK, is_negated) if is_one else None


@memoised
def _is_a_maximum_or_a_constant(term: Term) -> bool:
    if term.op is TermOp.ITE:
        return all(map(_is_a_maximum_or_a_constant, term.arms))
    return is_peak(term) or is_constant(term)


def _step(data: object, operands: Iterable[Term]) -> Term:
    return make(TermOp.STEP, Sort.REAL, tuple(operands), data)


@memoised
def with_places(term: Term) -> Term:
    """With each read named after its place among those of its tensor, so that a form tells a + b + c from c + b + a."""
    steps = _outside_shifts(term)
    reads, summed = [x for x in steps if x.reads_a_real], {x.variable for x in steps if x.op is TermOp.SUM}

    def place(read: Term, axis: int) -> object:
        """An index that a sum moves is in the form already."""
        if not (own := read.indices[axis]).free.isdisjoint(summed):
            return None
        indices = (other.indices[axis] for other in reads if other.name == read.name)
        gaps = [t.sub(own, index) for index in indices if index.free.isdisjoint(summed)]
        return max(gap.data for gap in gaps) if all(gap.op is TermOp.INT for gap in gaps) else f"at {own.rank}"

    @cache
    def named(step: Term) -> Term:
        if step.reads_a_real:
            return t.read(f"{step.name} {[place(step, axis) for axis in range(len(step.indices))]}", step.indices)
        if _is_closed(step) or step.sort is not Sort.REAL or TermOp.READ not in step.ops:
            return step
        return t.rebuild(step, [named(arg) for arg in step.args])

    return named(term)


@memoised
def _outside_shifts(term: Term) -> frozenset[Term]:
    return frozenset([term]).union(*map(_outside_shifts, () if _is_closed(term) else term.real_args))


def _is_closed(term: Term) -> bool:
    return is_peak(term) or term.op is TermOp.LOG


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
    if _is_closed(exponent):
        return frozenset()
    if exponent.reads_a_real:
        return frozenset([exponent.name])
    return frozenset().union(*map(unshifted_tensors, exponent.real_args))
