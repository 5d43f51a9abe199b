"""Each interpreter of terms has a rule for every operation that it must cover."""

import numpy as np
import pytest
from contracts import SPECS

from tfe_trl.datasets_builder import baseline  # noqa: F401 (it has a printer of its own)
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.terms import json_form, printing
from tfe_trl.terms.evaluate import evaluate
from tfe_trl.terms.interpreting import TermInterpreter
from tfe_trl.terms.term_ops import Sort, TermOp
from tfe_trl.verifier.prove.goal import Goal
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.workspace import Workspace

I, J = t.var("i"), t.var("j")  # noqa: E741
ARGUMENTS = {
    Sort.INT: (I, J, I),
    Sort.BOOL: (t.lt(I, J), t.lt(I, 5), t.lt(I, 2)),
    Sort.REAL: (t.real(3), t.real(2), t.real(1)),
}


def descendants(base):
    return [each for child in base.__subclasses__() for each in (child, *descendants(child))]


def lacking(interpreter):
    return {op for op in interpreter.covers if interpreter.rules[op] is interpreter.on_other}


@pytest.mark.parametrize("interpreter", [each for each in descendants(TermInterpreter) if not each.__subclasses__()])
def test_an_interpreter_lacks_no_operation(interpreter):
    assert lacking(interpreter) == set()


def test_a_missing_rule_is_noticed():
    class Partial(TermInterpreter):
        covers = frozenset({TermOp.ADD, TermOp.EXP})

        def on_arithmetic(self, term): ...

    assert lacking(Partial) == {TermOp.EXP}


@pytest.mark.parametrize(("op", "sorts"), [(op, sorts) for op in TermOp for sorts in op.group.takes])
def test_the_rule_of_a_group_serves_each_member(op, sorts):
    term = t.CONSTRUCTORS[op](*[ARGUMENTS[sort][place] for place, sort in enumerate(sorts)])
    assert json_form.decode(json_form.encode(term), dict.fromkeys([v.name for v in term.free], Sort.INT), {}) is term
    assert printing.formula(term) and printing.lean(term)
    real = t.ite(term, t.ONE, t.ZERO) if term.sort is Sort.BOOL else t.to_real(term)
    value, _ = evaluate(real, {I: np.int64(7), J: np.int64(4)}, None)
    assert np.isfinite(value)
    if term.sort is Sort.REAL and not term.free and op is not TermOp.PRODOF:
        space = Workspace(Goal(Candidate.plain(SPECS["softmax"])))
        interval = space.ranges.anywhere(term)
        assert interval.is_finite and interval.lo <= value <= interval.hi
        assert space.normal.of(term, Scope(t.TRUE))
