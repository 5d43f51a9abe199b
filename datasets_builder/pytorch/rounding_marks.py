"""Marks on the steps of a traced term that the model rounds. They follow its rewrites, and never change one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from tfe_trl.spec.settings import DEFAULT_DTYPE
from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import replace, rewrite
from tfe_trl.terms.term import Term, make, subterms
from tfe_trl.terms.term_ops import Sort, TermOp


def rounded(term: Term) -> Term:
    """The mark goes on the step that computes the value: not on a read, a constant, a sign or a choice."""
    if term.sort is not Sort.REAL or not term.args or term.op in (TermOp.READ, TermOp.ROUND):
        return term
    if term.op is TermOp.NEG:
        return t.neg(rounded(term.operand))
    if term.op is TermOp.ITE:
        return t.ite(term.condition, rounded(term.then), rounded(term.otherwise))
    return make(TermOp.ROUND, Sort.REAL, (term,), DEFAULT_DTYPE)


def unmarked(term: Term) -> Term:
    return rewrite(term, TermOp.ROUND, lambda mark: mark.operand)


def narrow_steps(term: Term) -> tuple[Term, ...]:
    """The steps that have a mark wherever they occur."""
    nodes = list(subterms(term))
    bare = {unmarked(arg) for node in nodes if node.op is not TermOp.ROUND for arg in node.args if _is_bare(arg)}
    steps = (unmarked(node) for node in nodes if node.op is TermOp.ROUND)
    return tuple(step for step in steps if step not in bare)


def _is_bare(term: Term) -> bool:
    return term.has_reals and term.op is not TermOp.ROUND


def past_marks(rule: Callable[[Term], Term | None], node: Term) -> Term | None:
    """What `rule` makes of the node without its marks, with those of the steps that are left put back."""
    if node.op is TermOp.ROUND:
        return rounded(node.operand)
    result = rule(unmarked(node))
    if result is None or TermOp.ROUND not in node.ops:
        return result
    uses = defaultdict(set)
    for operand in (arg for x in subterms(node) if x.op is not TermOp.ROUND for arg in x.args if arg.has_reals):
        uses[unmarked(operand)].add(operand)
    marked = {step: forms.pop() for step, forms in uses.items() if len(forms) == 1}
    for step in marked.keys() - set(subterms(result)):
        is_reciprocal = step.op is TermOp.DIV and step.left is t.ONE and step.right in marked
        if is_reciprocal and marked[step].op is TermOp.ROUND:  # to round 1 / y errs as much as to round y
            marked[step.right] = rounded(marked[step.right])
    result = replace(result, marked)
    return rounded(result) if node.sort is Sort.REAL and rounded(node) is node else result
