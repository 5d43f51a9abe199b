"""How a value was computed, whatever its indices. Equal over the reals, two values of one form are the same float.

A form leaves out a sign or a mask only if it is the whole value's. Any other may decide how a sum rounds.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import by_rank, linear_parts
from tfe_trl.terms.substitute import replace, substitute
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

    def placed(part: Term) -> Term:
        return substitute(part, {variable: t.var(f"place {depth}") for depth, variable in enumerate(summed)})

    def written(operand: Term, own: Spelling, passed_on: frozenset[Term], is_negated: bool) -> Term:
        kept = own.masks - passed_on
        if not kept <= own.zeroing:  # its fill counts too
            return _step(is_negated, [placed(operand)])
        return (
            _step(is_negated, [own.form, *sorted(map(placed, kept), key=by_rank)]) if kept or is_negated else own.form
        )

    if term.op is TermOp.NEG:
        inner = spelling_of(term.operand, is_an_exponent, summed)
        return inner._replace(is_negated=not inner.is_negated)
    if term.op is TermOp.READ:
        return Spelling(_step(term.name, (placed(i) for i in term.indices if not i.free.isdisjoint(summed))))
    if not unshifted_tensors(term):
        return Spelling(placed(term))
    if term.op is TermOp.SUM:
        body = spelling_of(term.body, is_an_exponent, (*summed, term.variable))
        outer = frozenset(mask for mask in body.zeroing if term.variable not in mask.free)
        own = substitute(written(term.body, body, outer, False), {term.variable: t.var(f"place {len(summed)}")})
        return Spelling(_step((term.op, term.data), [own, placed(term.count)]), body.is_negated, outer, outer)
    is_shifted = is_an_exponent and term.op in (TermOp.ADD, TermOp.SUB)
    operands = [
        Spelling(_PEAK, arg.op is TermOp.NEG)
        if is_shifted and _is_a_maximum(arg)
        else spelling_of(arg, is_an_exponent, summed)
        for arg in term.real_args
    ]
    if term.op is TermOp.ITE:
        for own, fill, fact in zip(operands, term.arms[::-1], (term.condition, t.not_(term.condition)), strict=True):
            if is_constant(fill):
                masks = frozenset(conjuncts(fact))
                return own._replace(
                    masks=own.masks | masks, zeroing=own.zeroing | masks if fill is t.ZERO else frozenset()
                )
        if operands[0] == operands[1]:
            return operands[0]
        arms = (written(arm, x, frozenset(), x.is_negated) for arm, x in zip(term.arms, operands, strict=True))
        return Spelling(_step(term.op, [placed(term.condition), *arms]))
    masks, zeroing = _passed_on(term, operands)
    signs = [x.is_negated for x in operands]
    if term.op in _ODD:
        is_negated, signs = sum(signs) % 2 == 1, [False] * len(signs)
    elif term.op in (TermOp.ADD, TermOp.SUB):
        is_negated, signs = signs[0], [False, signs[0] != signs[1]]
    else:
        is_negated = False
    made = TermOp.ROUND if term.op is TermOp.MODELLED else term.op, term.data
    steps = (written(arg, x, masks, sign) for arg, x, sign in zip(term.real_args, operands, signs, strict=True))
    return Spelling(_step(made, steps), is_negated, masks, zeroing)


def _passed_on(step: Term, operands: Sequence[Spelling]) -> tuple[frozenset[Term], frozenset[Term]]:
    """The masks of the whole step, and those that make it 0."""
    varying = [
        x for x, arg in zip(operands, step.real_args, strict=True) if x.form is not _PEAK and not is_constant(arg)
    ]
    shared = reduce(frozenset.intersection, (x.masks for x in varying)) if varying else frozenset()
    if step.op in _ODD:
        zeroing = frozenset().union(*(x.zeroing for x in operands[: 1 if step.op is TermOp.DIV else None]))
    elif step.op in (TermOp.ADD, TermOp.SUB):
        zeroing = operands[0].zeroing & operands[1].zeroing
    else:
        zeroing = frozenset()
    return shared | zeroing, zeroing


@memoised
def _is_a_maximum(term: Term) -> bool:
    """Or its negative, or a constant in its place."""
    if term.op is TermOp.ITE:
        return all(
            is_constant(arm) or (arm.op is not TermOp.NEG and _is_a_maximum(arm)) for arm in term.arms
        ) and term.uses(TermOp.MAXOF)
    return is_peak(term) or (
        term.op is TermOp.NEG and term.operand.op is not TermOp.NEG and _is_a_maximum(term.operand)
    )


def _step(data: object, operands: Iterable[Term]) -> Term:
    return make(TermOp.STEP, Sort.REAL, tuple(operands), data)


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
