"""Programs to run where the prover names none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.terms.term import subterms
from tfe_trl.terms.term_ops import BINDERS
from tfe_trl.verifier.leads import Site
from tfe_trl.verifier.refute.bench import AIMED_RUN_STEPS, GUESSED_RUN_STEPS, Aim, Bench
from tfe_trl.verifier.refute.faults import Undecided
from tfe_trl.verifier.refute.instance import Inputs, Instance
from tfe_trl.verifier.refute.writers import possible_writers

_LADDER = (1, 2, 3, 37, 130, 1100, 4099)
_SHORT_REDUCTION = 7
_LONG_REDUCTIONS = (16383, 4095, 1023, 127, 31)
_OPERATIONS_PER_ELEMENT = 1 << 18
_MOST_CANDIDATES = 64
_GOLDEN_RATIO = 1.618034


def _within(candidate: Candidate, name: str, size: int) -> int:
    return min(max(size, candidate.domains[name].lo), candidate.domains[name].hi)


def guessed_problems(bench: Bench) -> list[Instance]:
    """Small and ragged shapes, then the largest. Later dimensions, which are usually lengths of rows, run ahead."""
    candidate, top = bench.candidate, max((dimension.hi for dimension in bench.candidate.domains.values()), default=1)
    ladder = (*_LADDER, top - 1, top)
    rungs = [(0, 0), *((at, min(at + 2, len(ladder) - 1)) for at in range(1, len(ladder)))]
    shapes = [
        {name: _within(candidate, name, ladder[rung[min(at, 1)]]) for at, name in enumerate(candidate.domains)}
        for rung in rungs
    ]
    return list(dict.fromkeys(map(bench.instance, shapes)))


def spread(instance: Instance, step_limit: int = GUESSED_RUN_STEPS) -> list[Aim]:
    """The first and last programs, and one in between, at another place in each shape."""
    between = (1 + sum(instance.shape.values())) * _GOLDEN_RATIO % 1
    numbers = dict.fromkeys((0, instance.program_count - 1, int(instance.program_count * between)))
    return [Aim(instance, instance.program(number), step_limit=step_limit) for number in numbers]


def typical_aims(bench: Bench) -> list[Aim]:
    """A working program of a small shape and, first, one with as long a reduction as is affordable."""
    lengths = _LONG_REDUCTIONS if _reduction_lengths(bench.candidate) else ()
    longest = islice(filter(_is_affordable, (_reducing(bench, length) for length in lengths)), 1)
    return [*(_last_writer(bench, instance) for instance in longest), small_aim(bench)]


def small_aim(bench: Bench) -> Aim:
    return _last_writer(bench, _reducing(bench, _SHORT_REDUCTION))


def timed_aim(bench: Bench) -> Aim:
    """The middle of the timing shape's grid, where a shortcut would pay."""
    instance = bench.instance(bench.candidate.timing_shape)
    x, y, z = instance.grid
    return Aim(instance, (x // 2, y // 2, z // 2), step_limit=AIMED_RUN_STEPS)


def _reducing(bench: Bench, length: int) -> Instance:
    """The least shape whose reductions have about that length."""
    candidate = bench.candidate
    return bench.instance({name: _within(candidate, name, length) for name in _reduction_lengths(candidate)})


def _last_writer(bench: Bench, instance: Instance) -> Aim:
    last = instance.outputs[-1].name, instance.outputs[-1].size - 1
    return focused(bench, writer_of(bench, Aim(instance, (0, 0, 0), last, step_limit=AIMED_RUN_STEPS)))


def _reduction_lengths(candidate: Candidate) -> set[str]:
    """The free dimensions that a reduction grows with."""
    grown = set()
    for output in candidate.outputs.values():
        counted = {variable for node in subterms(output.value) if node.op in BINDERS for variable in node.count.free}
        grown |= counted.union(*(n.free for i, n in zip(output.index, output.shape, strict=True) if i in counted))
    return {name for name in candidate.domains if t.var(name) in grown}


def _is_affordable(instance: Instance) -> bool:
    return all(instance.cost(y.name, y.size - 1) <= _OPERATIONS_PER_ELEMENT for y in instance.outputs)


def writer_of(bench: Bench, aim: Aim) -> Aim:
    """`aim`, moved to the program that writes its element if that is quickly found."""
    if aim.element is None:
        return aim
    inputs = Inputs(aim.instance, aim.ordinary)
    writers = possible_writers(bench.program, bench.dependencies.stores, aim.instance, aim.element, bench.spend)
    try:
        for program in islice(writers, _MOST_CANDIDATES):
            moved = replace(aim, program=program)
            trace = bench.run(bench.stores, moved, inputs)
            if trace is not None and trace.wrote(*aim.element):
                return moved
    except Undecided:
        pass
    return replace(aim, element=None)


def focused(bench: Bench, aim: Aim) -> Aim:
    """`aim`, with an element that it writes for pokes to aim at."""
    if aim.element is None:
        trace = bench.run(bench.stores, aim, Inputs(aim.instance, aim.ordinary))
        for name, written in trace.written.items() if trace else ():
            if name in bench.candidate.outputs:
                aim = replace(aim, element=(name, int(written.indices[-1])))
    return aim


def at_sites(bench: Bench, sites: Iterable[Site]) -> Iterator[Aim]:
    """The programs that compute each site's values."""
    for site in sites:
        aims = bench.aims(site)
        if aims and not site.programs and aims[0].element is not None:
            aims = [writer_of(bench, aims[0])]
        yield from (focused(bench, aim) for aim in aims)
