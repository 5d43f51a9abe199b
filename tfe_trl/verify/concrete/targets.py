"""Programs to run where the prover names none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from tfe_trl.spec.model import Spec
from tfe_trl.terms import build as t
from tfe_trl.terms.evaluate import operation_count
from tfe_trl.terms.term import BINDERS, subterms
from tfe_trl.verify.concrete.bench import AIMED_RUN_STEPS, GUESSED_RUN_STEPS, Bench, Target
from tfe_trl.verify.concrete.faults import Undecided
from tfe_trl.verify.concrete.problem import Inputs, Problem, ordinary
from tfe_trl.verify.concrete.writers import possible_writers
from tfe_trl.verify.leads import Site

_LADDER = (1, 2, 3, 37, 130, 1100, 4099)
_LONG_REDUCTIONS = (16383, 4095, 1023, 127, 31)
_OPERATIONS_PER_ELEMENT = 1 << 18
_MOST_CANDIDATES = 64
_GOLDEN_RATIO = 1.618034


def _within(spec: Spec, name: str, size: int) -> int:
    return min(max(size, spec.domains[name].lo), spec.domains[name].hi)


def guessed_problems(bench: Bench) -> list[Problem]:
    """Small and ragged shapes, then the largest. Later dimensions, which are usually lengths of rows, run ahead."""
    spec, top = bench.spec, max((dimension.hi for dimension in bench.spec.domains.values()), default=1)
    ladder = (*_LADDER, top - 1, top)
    rungs = [(0, 0), *((at, min(at + 2, len(ladder) - 1)) for at in range(1, len(ladder)))]
    shapes = [
        {name: _within(spec, name, ladder[rung[min(at, 1)]]) for at, name in enumerate(spec.domains)} for rung in rungs
    ]
    return list(dict.fromkeys(map(bench.problem, shapes)))


def spread(problem: Problem, step_limit: int = GUESSED_RUN_STEPS) -> list[Target]:
    """The first and last programs, and one in between, at another place in each shape."""
    between = (1 + sum(problem.shape.values())) * _GOLDEN_RATIO % 1
    numbers = dict.fromkeys((0, problem.program_count - 1, int(problem.program_count * between)))
    return [Target(problem, problem.program(number), step_limit=step_limit) for number in numbers]


def typical_targets(bench: Bench) -> list[Target]:
    """A working program of a small shape and, first, one with as long a reduction as is affordable."""
    spec, lengths = bench.spec, _reduction_lengths(bench.spec)

    def problem(length: int) -> Problem:
        return bench.problem({name: _within(spec, name, length if name in lengths else 1) for name in spec.domains})

    problems = [problem(7)]
    if lengths:
        problems[:0] = islice(filter(_is_affordable, map(problem, _LONG_REDUCTIONS)), 1)
    lasts = [(each, (each.outputs[-1].name, each.outputs[-1].size - 1)) for each in problems]
    firsts = (Target(each, (0, 0, 0), last, step_limit=AIMED_RUN_STEPS) for each, last in lasts)
    return [focused(bench, writer_of(bench, first)) for first in firsts]


def _reduction_lengths(spec: Spec) -> set[str]:
    """The free dimensions that a reduction grows with."""
    grown = set()
    for output in spec.outputs.values():
        counted = {variable for node in subterms(output.value) if node.op in BINDERS for variable in node.args[1].free}
        grown |= counted.union(
            *(n.free for index, n in zip(output.index, output.shape, strict=True) if index in counted)
        )
    return {name for name in spec.domains if t.var(name) in grown}


def _is_affordable(problem: Problem) -> bool:
    for tensor in problem.outputs:
        last = {index: n - 1 for index, n in zip(problem.spec.outputs[tensor.name].index, tensor.shape, strict=True)}
        if operation_count(problem.formulas[tensor.name], dict.fromkeys(last, 1), last) > _OPERATIONS_PER_ELEMENT:
            return False
    return True


def writer_of(bench: Bench, target: Target) -> Target:
    """`target`, moved to the program that writes its element if that is quickly found."""
    if target.element is None:
        return target
    inputs = Inputs(target.problem, ordinary(bench.spec).poking(*target.pokes))
    writers = possible_writers(bench.program, bench.dependencies.stores, target.problem, target.element, bench.spend)
    try:
        for program in islice(writers, _MOST_CANDIDATES):
            candidate = replace(target, program=program)
            trace = bench.run(bench.stores, candidate, inputs)
            if trace is not None and trace.wrote(*target.element):
                return candidate
    except Undecided:
        pass
    return replace(target, element=None)


def focused(bench: Bench, target: Target) -> Target:
    """`target`, with an element that it writes for pokes to aim at."""
    if target.element is None:
        trace = bench.run(bench.stores, target, Inputs(target.problem, ordinary(bench.spec).poking(*target.pokes)))
        for name, written in trace.written.items() if trace else ():
            if name in bench.spec.outputs:
                target = replace(target, element=(name, int(written.indices[-1])))
    return target


def at_sites(bench: Bench, sites: Iterable[Site]) -> Iterator[Target]:
    """The programs that compute each site's values."""
    for site in sites:
        targets = bench.targets(site)
        if targets and not site.programs and targets[0].element is not None:
            targets = [writer_of(bench, targets[0])]
        yield from (focused(bench, target) for target in targets)
