"""Finds a dot or an affine value that both the formula and a kernel go on from, such as an activation's operand."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable
from functools import cache

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import by_rank
from tfe_trl.terms.substitute import replace
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp, subterms, unbound_subterms
from tfe_trl.verifier.intervals import is_a_dot, unmasked
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.made import roundings_in_a_total
from tfe_trl.verifier.prove.numerics.forms import tensors
from tfe_trl.verifier.prove.parts.claims import Claim, Found
from tfe_trl.verifier.prove.parts.copies import Copy
from tfe_trl.verifier.prove.parts.instances import Part
from tfe_trl.verifier.prove.parts.members import Pair
from tfe_trl.verifier.prove.rounding.factors import is_a_linear_sum, is_linear
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.values.equality import Equality
from tfe_trl.verifier.prove.workspace import Workspace


def has_one_dot(step: Term) -> bool:
    """Of a formula: or one convolution, whose results no other reduction joins."""
    reductions = [node for node in subterms(step) if node.op in BINDERS]
    is_one = 0 < len(reductions) == step.height and all(x.op is TermOp.SUM for x in reductions)
    return is_one and all(is_a_dot(x) or unmasked(x.body).op is TermOp.SUM for x in reductions)


def find_operand(workspace: Workspace, claim: Claim, name: str) -> Found:
    """Raises `Unsupported`."""
    top, read = Scope(claim.facts), t.read(name, [])
    for own, theirs in operands(claim.value, claim.formula):
        if TermOp.SUM in theirs.ops or not any(Equality(workspace.normal, own, theirs).differences(top)):
            value, formula = replace(claim.value, {own: read}), replace(claim.formula, {theirs: read})
            return Found(value, formula, Part(workspace, name, [], theirs, []), [Copy([Pair(own, theirs, top)], top)])
    raise Unsupported("a formula that has no part to go on from")


def operands(value: Term, formula: Term) -> list[tuple[Term, Term]]:
    """Steps of the two that may be equal: whole dots with their biases, then affine values that have several uses."""
    dots = [x for x in _outermost(formula, is_a_linear_sum) if has_one_dot(x)]
    uses = Counter(arg for step in subterms(value) for arg in step.real_args)
    shared = _outermost(value, lambda step: uses[step] > 1 and _is_affine(step))
    affine = [step for step in unbound_subterms(formula) if step is not formula and _is_affine(step)] if shared else []
    pairs = (*itertools.product(_outermost(value, is_a_linear_sum), dots), *itertools.product(shared, affine))
    return [(own, theirs) for own, theirs in pairs if tensors(own) == tensors(theirs)]


def _is_affine(step: Term) -> bool:
    """In each tensor, and more than a multiple of one."""
    is_joined = step.op in (TermOp.ADD, TermOp.SUB) or (step.op is TermOp.MUL and len(tensors(step)) > 1)
    return is_joined and not step.height and bool(tensors(step)) and is_linear(step)


def _outermost(term: Term, is_wanted: Callable[[Term], bool]) -> list[Term]:
    @cache
    def within(step: Term) -> frozenset[Term]:
        if step.sort is Sort.REAL and is_wanted(step):
            return frozenset([step])
        return frozenset().union(*map(within, step.args if step.has_reals else ()))

    # What a running total takes in is no float of its own.
    joined = {arg for step in subterms(term) if roundings_in_a_total(step) for arg in step.args}
    return sorted(within(term).intersection(unbound_subterms(term)) - joined - {term}, key=by_rank)
