"""The prover's entry point: execute symbolically, then discharge each obligation or leave a lead."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tfe_trl.spec.solution import Call, Candidate, TorchStep
from tfe_trl.terms import build as t
from tfe_trl.terms.printing import formula as formula_text
from tfe_trl.terms.substitute import rewrite
from tfe_trl.terms.term import Sort, Term, TermOp, subterms
from tfe_trl.terms.term_ops import EXTREMA, INTEGER_DIVISIONS
from tfe_trl.triton_ir.program import Program
from tfe_trl.verifier.leads import Attempt, Explain, Lead, Obligation
from tfe_trl.verifier.prove import regions
from tfe_trl.verifier.prove.budgets import Stopped, Unsupported
from tfe_trl.verifier.prove.execution.contents import Contents, at_each_element, element_of
from tfe_trl.verifier.prove.execution.execute import Execution
from tfe_trl.verifier.prove.execution.trace import Access, Control, Hazard, Trace
from tfe_trl.verifier.prove.explaining.parting import explain
from tfe_trl.verifier.prove.fusion import TWO_COPIES, may_be_a_false_square
from tfe_trl.verifier.prove.goal import Goal, within
from tfe_trl.verifier.prove.launch import coverage, races, work
from tfe_trl.verifier.prove.lemmas import Lemmas
from tfe_trl.verifier.prove.numbering import NumbersItsPrograms
from tfe_trl.verifier.prove.outlines import outline, position_of
from tfe_trl.verifier.prove.parts.computed import ByParts
from tfe_trl.verifier.prove.places import is_the_formulas_place
from tfe_trl.verifier.prove.rounding.approximations import compared
from tfe_trl.verifier.prove.rounding.bound import allowances, flushes_everywhere
from tfe_trl.verifier.prove.rounding.error import NoBound
from tfe_trl.verifier.prove.scope import Scope, conjuncts
from tfe_trl.verifier.prove.sites import Element, Sites
from tfe_trl.verifier.prove.values.maxima import with_the_formulas_maxima
from tfe_trl.verifier.prove.workspace import Workspace

NO_POSITION = -1
_MOST_LEADS_OF_A_KIND = 6


def prove(program: Program, candidate: Candidate, lemmas: Lemmas | None = None) -> Attempt:
    """A program's only step."""
    return prove_launch(program, candidate, lemmas, Contents(), flushes_everywhere(program), is_last=True)[0]


def prove_launch(
    program: Program, candidate: Candidate, lemmas: Lemmas | None, contents: Contents, flushes: bool, is_last: bool
) -> tuple[Attempt, Contents]:
    """That it is safe, and then what it leaves. If it `is_last`, and alone writes the outputs, that it is right."""
    lemmas, numbering = Lemmas() if lemmas is None else lemmas, None
    while True:
        try:
            return _attempt(program, Workspace(Goal(candidate, numbering), flushes), lemmas, contents, is_last)
        except NumbersItsPrograms as restart:
            numbering = restart.numbering


def prove_outputs(candidate: Candidate, lemmas: Lemmas | None, contents: Contents, flushes: bool) -> Attempt:
    """That all the steps together have left the formula in each output."""
    proof = _Proof(Workspace(Goal(candidate), flushes), Lemmas() if lemmas is None else lemmas)
    return proof.attempt(lambda: proof.check_contents(contents))


def after_torch_step(step: TorchStep, candidate: Candidate, contents: Contents) -> Contents:
    """Raises `Stopped`. A call's formula holds only for finite operands: a convolution multiplies its padding too."""
    workspace = Workspace(goal := Goal(candidate))
    operands = {x.name for x in subterms(step.value) if x.op is TermOp.READ} if isinstance(step, Call) else set()
    for tensor in sorted(operands - candidate.inputs.keys()):
        element = element_of(goal, tensor)
        scope = Scope(within(element, goal.shapes[tensor]))
        number = workspace.extended.of(contents.at(goal, tensor, element), scope)
        may_be_special = workspace.solver.possible(t.and_(scope.facts, t.not_(number.finite)))
        if may_be_special or workspace.ranges.trouble(number.value, scope, "f32"):
            raise Unsupported(f"a library call on {tensor}, which may hold an element that is unwritten or not finite")
    for product in subterms(goal.bind(step.value)) if isinstance(step, Call) else ():
        if product.op is TermOp.MUL and product.sort is Sort.REAL and product.left is not product.right:
            held = rewrite(product, TermOp.READ, lambda read: contents.at(goal, read.name, read.indices))
            if may_be_a_false_square(held, candidate.inputs):
                raise Unsupported(f"a library call that multiplies {TWO_COPIES}")
    return contents.after(step, goal, workspace.solver)


def _attempt(
    program: Program, workspace: Workspace, lemmas: Lemmas, contents: Contents, is_last: bool
) -> tuple[Attempt, Contents]:
    executor, proof = Execution(program, workspace, contents), _Proof(workspace, lemmas)

    def work() -> None:
        nonlocal contents
        try:
            executor.run()
        finally:  # what was seen before an unsupported op may already be a fault
            proof.check_execution(executor.trace)
        proof.check_launch(executor.trace, races.in_place_updates(program) if contents.values else ())
        proof.check_results(executor.trace, workspace.goal.candidate.outputs if is_last else ())
        if not is_last and not proof.leads:
            contents = contents.after_launch(executor.trace, workspace.goal, workspace.solver)

    attempt, readings = proof.attempt(work), executor.readings.used
    values = {literal: value for literal, (_, value) in readings.items()}
    words = {literal: formula_text(term) for literal, (term, _) in readings.items()}
    return replace(attempt, readings=values, read_as=words), contents


class _Proof:
    def __init__(self, workspace: Workspace, lemmas: Lemmas) -> None:
        self._workspace, self._solver, self._goal = workspace, workspace.solver, workspace.goal
        self._lemmas = lemmas
        self.sites = Sites(workspace)
        self.leads: list[Lead] = []
        self.allowed: dict[str, None] = {}
        self._while_comparing: Explain | None = None  # for a proof that stops there

    def attempt(self, work: Callable[[], None]) -> Attempt:
        attempt = Attempt()
        try:
            work()
        except Stopped as stopped:
            attempt = Attempt(unsupported=str(stopped), position=stopped.position)
        except RecursionError:
            attempt = Attempt(unsupported="the kernel's expressions nest too deeply")
        return replace(
            attempt, leads=tuple(self.leads), rules=tuple(self._workspace.rules), allowed=tuple(self.allowed)
        )

    def check_execution(self, trace: Trace) -> None:
        self._exclude(trace.hazards)
        for control in trace.controls:
            undefined = self._workspace.extended.of(control.term, Scope(control.guard)).undefined
            message = _undefined_in(control.what, control.term)
            self._exclude([Hazard(Obligation.DEFINED, message, control.position, t.and_(control.guard, undefined))])

    def check_launch(self, trace: Trace, updates: Collection[tuple[int, int]]) -> None:
        self._exclude(races.races(trace, self._goal, self._solver, updates))
        self._exclude(work.excess(trace, self._workspace))
        for product in trace.products:  # two values with one term may come from threads that disagree even on its sign
            if may_be_a_false_square(product.term, self._goal.candidate.inputs):
                refusal = Unsupported(f"a product of {TWO_COPIES}")
                refusal.position = product.position
                raise refusal

    def check_contents(self, contents: Contents) -> None:
        for tensor in self._goal.candidate.outputs:
            element = element_of(self._goal, tensor)
            value = contents.at(self._goal, tensor, element)
            whole = Access(NO_POSITION, 0, tensor, within(element, self._goal.shapes[tensor]), (), (), element, value)
            self._check_output(whole, value, Trace())

    def check_results(self, trace: Trace, outputs: Collection[str]) -> None:
        """Those of `outputs` must be the formula's."""
        for tensor in outputs:
            formula, element = coverage.gap(trace, self._workspace, tensor)
            hazard = Hazard(Obligation.COVERAGE, f"an element of {tensor} may be left unwritten", None, formula)
            self._exclude([hazard], (tensor, element))
        for test in trace.infinity_tests if not self.leads else ():
            self._check_infinity_test(test)
        for access in trace.accesses:
            if access.stored is not None and access.tensor in outputs and not access.combines:
                self._check_output(access, access.stored, trace)
            elif access.stored is not None and access.tensor not in self._goal.candidate.inputs:
                # Its value matters only once it is read again, and is then part of what is checked there.
                self._is_defined(access, access.stored)

    def _check_output(self, store: Access, stored: Term, trace: Trace) -> None:
        unbounded = None
        try:
            if self._goal.candidate.problem.module:
                store, stored = self._at_each_element(store, stored, trace)
                if self._is_the_formulas_place(store, stored):
                    return
                try:
                    if self._is_proved_by_parts(store, stored):
                        return
                except NoBound as found:
                    unbounded = _without_a_bound(found, store, store.guard, trace)
                stored = self._as_in_the_formula(store, stored)
            self._check_store(store, stored, races.overwritten(store, trace, self._solver), trace)
            if unbounded and self.leads:  # it says more than that two maxima are not shown equal
                self._exclude([unbounded], (store.tensor, store.index))
                self.leads.insert(0, self.leads.pop())
        except Stopped as stopped:
            stopped.position = store.position
            self._lead(
                _unequal(store, store.guard), store.guard, (store.tensor, store.index), why=self._while_comparing
            )
            raise

    def _at_each_element(self, store: Access, stored: Term, trace: Trace) -> tuple[Access, Term]:
        """An added task's tensors have axes that a kernel may take as one."""
        is_flat = any(i.uses(*INTEGER_DIVISIONS) for i in store.index)
        if is_flat and not self.leads and not trace.barriers and not store.guard.has_reals:
            with suppress(Unsupported):  # in an element's own coordinates, the quotients and remainders fall away
                (found, stored), index = (
                    at_each_element(store, self._goal, self._solver),
                    element_of(self._goal, store.tensor),
                )
                guard = t.and_(within(index, self._goal.shapes[store.tensor]), found)
                store = replace(store, guard=guard, counters=(), lanes=(), index=index, stored=stored)
        return store, stored

    def _is_the_formulas_place(self, store: Access, stored: Term) -> bool:
        if stored.sort is not Sort.INT or store.guard.has_reals:
            return False
        formula = self._goal.element(store.tensor, store.index)
        return is_the_formulas_place(self._workspace, stored, formula, store.guard) and self._is_defined(store, stored)

    def _is_proved_by_parts(self, store: Access, stored: Term) -> bool:
        """Raises `NoBound`."""
        if self.leads or self._goal.candidate.outputs[store.tensor].dtype != "f32":
            return False
        with suppress(Stopped):
            formula = self._goal.element(store.tensor, store.index)
            self.allowed |= dict.fromkeys(ByParts(self._workspace).allowances(stored, formula, store.guard))
            return True
        return False

    def _as_in_the_formula(self, store: Access, stored: Term) -> Term:
        """An added task's formula may have maxima."""
        formula = self._goal.element(store.tensor, store.index)
        if stored.sort is Sort.INT:
            stored = t.in_reals(stored)
        if not store.guard.has_reals and self._is_defined(store, stored):
            stored = with_the_formulas_maxima(self._workspace, stored, formula, Scope(store.guard))
        self._goal.expect_sums_of(stored, formula)
        return stored

    def _check_infinity_test(self, test: Control) -> None:
        """Tests of equal terms count as one, and may cancel before a store is checked. Overflow could part them."""
        if TermOp.HOLE in test.term.ops:  # in a combiner, of whose operands nothing is known
            unsafe = t.FALSE if test.term.ops <= {TermOp.HOLE, TermOp.NEG, TermOp.ABS, *EXTREMA} else t.TRUE
        else:
            scope = Scope(test.guard)
            number = self._workspace.extended.of(test.term, scope)
            trouble = self._workspace.ranges.trouble(number.value, scope.assume(number.finite), "f32")
            unsafe = t.TRUE if trouble else t.and_(number.nan, t.not_(number.undefined))
        message = f"{test.what} may meet an overflow or a NaN"
        self._exclude([Hazard(Obligation.NUMERICS, message, test.position, t.and_(test.guard, unsafe))])

    def _is_defined(self, store: Access, stored: Term) -> bool:
        if TermOp.UNDEFINED not in stored.ops:
            return True
        undefined = t.and_(store.guard, self._workspace.extended.of(stored, Scope(store.guard)).undefined)
        hazard = Hazard(Obligation.DEFINED, _undefined_in("a stored value", stored), store.position, undefined)
        return self._exclude([hazard], (store.tensor, store.index))

    def _check_store(self, store: Access, stored: Term, overwritten: Term, trace: Trace) -> None:
        workspace, element = self._workspace, (store.tensor, store.index)
        if not self._is_defined(store, stored):
            return
        final = t.and_(store.guard, t.not_(overwritten))
        if not self._solver.possible(final):
            return
        if TermOp.LEAST in stored.ops | final.ops:  # of which the algebra and the rounding bound know nothing
            self._lead(_unequal(store, final), final, element)
            return
        # What the guard says of floats goes into the term, where the algebra and the ranges can use it.
        scope = Scope(t.and_(*[fact for fact in conjuncts(final) if not fact.has_reals]))
        on_data = t.and_(*[fact for fact in conjuncts(final) if fact.has_reals])

        def exclude(obligation: Obligation, message: str, formula: Term) -> bool:
            return self._exclude([Hazard(obligation, message, store.position, t.and_(scope.facts, formula))], element)

        workspace.ranges.sharpener.learn_from(self._goal.element(*element))
        number = workspace.extended.of(t.ite(on_data, stored, t.ZERO), scope)
        exclude(Obligation.DEFINED, _undefined_in("a stored value", stored), number.undefined)
        exclude(Obligation.NUMERICS, "a stored value may be infinite or NaN", t.or_(number.nan, number.infinite))
        expected = t.ite(workspace.extended.of(on_data, scope).value, self._goal.element(*element), t.ZERO)
        explain_where = partial(explain, self._goal, trace.steps, store, stored)
        self._while_comparing = partial(explain_where, final)
        value, differences = compared(
            workspace.ranges, number.value, expected, scope.assume(number.finite), store.counters
        )
        self._while_comparing = None
        hazard = _unequal(store, t.or_(*[difference.facts for difference in differences]))
        for difference in differences:
            why = partial(explain_where, difference.facts)
            self._lead(hazard, t.and_(difference.facts, difference.focus), element, difference.suspects, why)
        if self.leads:
            return
        try:
            self.allowed |= dict.fromkeys(allowances(workspace, value, scope, *element))
        except NoBound as unbounded:
            self._exclude([_without_a_bound(unbounded, store, scope.facts, trace)], element)

    def _exclude(self, hazards: Iterable[Hazard], element: Element | None = None) -> bool:
        """Whether all are impossible. Each that may not be leaves a lead."""
        possible = [hazard for hazard in hazards if self._lemmas.possible(self._solver, hazard.formula)]
        for hazard in possible:
            self._lead(hazard, hazard.formula, element)
        return not possible

    def _lead(
        self,
        hazard: Hazard,
        where: Term,
        element: Element | None,
        suspects: Sequence[Term] = (),
        why: Explain | None = None,
    ) -> None:
        if sum(lead.obligation is hazard.obligation for lead in self.leads) >= _MOST_LEADS_OF_A_KIND:
            return
        # Recorded first, so that running out of budget while describing it cannot lose it.
        self.leads.append(Lead(hazard.obligation, hazard.message, hazard.position, explain=why))
        region = regions.describe(self._solver.shadow(hazard.formula, list(self._goal.dimensions.values())))
        self.leads[-1] = replace(self.leads[-1], sites=self.sites.where(where, element, suspects), region=region)


def _unequal(store: Access, where: Term) -> Hazard:
    message = f"the value stored in {store.tensor} could not be shown equal to the spec"
    return Hazard(Obligation.VALUE, message, store.position, where)


def _without_a_bound(unbounded: NoBound, store: Access, where: Term, trace: Trace) -> Hazard:
    position = position_of(unbounded.step, [(op.position, op.term) for op in trace.steps]) or store.position
    return Hazard(Obligation.NUMERICS, unbounded.why.format(f"`{outline(unbounded.step)}`"), position, where)


def _undefined_in(what: str, term: Term) -> str:
    nodes = subterms(term) if TermOp.UNDEFINED in term.ops else ()
    reasons = {node.data[0] for node in nodes if node.op is TermOp.UNDEFINED}
    return f"{what} may depend on {' or '.join(sorted(reasons))}"
