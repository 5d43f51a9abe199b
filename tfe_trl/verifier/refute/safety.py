"""Searches for breaches of safety, and for output elements that no program writes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from tfe_trl.terms.opcodes import Opcode
from tfe_trl.verifier.refute.aims import focused
from tfe_trl.verifier.refute.bench import Aim, Bench, Element, Unsafe
from tfe_trl.verifier.refute.comparison import expected_at
from tfe_trl.verifier.refute.faults import Breach, Undecided
from tfe_trl.verifier.refute.findings import Finding, program_name
from tfe_trl.verifier.refute.instance import Inputs, Instance, ProgramId, Recipe
from tfe_trl.verifier.refute.recipes import Recipes
from tfe_trl.verifier.refute.slicing import Slice
from tfe_trl.verifier.refute.tile_interpreter import Interpreter, Trace
from tfe_trl.verifier.refute.writers import possible_writers

_FLOATS_DECIDE = frozenset({Opcode.CMPF, Opcode.FPTOSI, Opcode.FPTOUI})
_SMALL_GRID = 96
_SMALL_OUTPUT = 1 << 20


def _recipes_for(bench: Bench, aim: Aim, part: Slice) -> Iterable[Recipe]:
    """Only inputs that can change which way `part` goes."""
    if any(op.name in _FLOATS_DECIDE or op.takes_bits_of_float for op in part.ops):
        return Recipes(bench, focused(bench, aim))
    recipes = Recipes(bench, aim)
    loads = any(op.name is Opcode.LOAD and op.results[0] in part.values for op in part.ops)
    return recipes.for_integers() if loads else [recipes.base]


def run_together(bench: Bench, interpreter: Interpreter, aims: Sequence[Aim], recipes: Sequence[Recipe] = ()) -> None:
    """Run programs of one problem, and raise `Unsafe` if one faults or two race."""
    for recipe in recipes or _recipes_for(bench, aims[0], interpreter.part):
        inputs = Inputs(aims[0].instance, recipe)
        traces = [(aim.program, trace) for aim in aims if (trace := bench.run(interpreter, aim, inputs))]
        for first, second in permutations(traces, 2):
            _check_apart(inputs, *first, *second)
        if not traces:
            return


def _check_apart(inputs: Inputs, writer: ProgramId, writes: Trace, other: ProgramId, touches: Trace) -> None:
    for verb, accesses, changed in (
        ("writes", touches.written, writes.written),
        ("reads", touches.read, writes.written),
        ("atomically updates", touches.added, writes.written),
        ("reads", touches.read, writes.added),
    ):
        for name in sorted(changed.keys() & accesses.keys()):
            for place in np.flatnonzero(changed[name].find(accesses[name].indices)[1])[:1]:
                flat, position = int(accesses[name].indices[place]), int(accesses[name].positions[place])
                what = (
                    f"program {program_name(inputs, other)} {verb} {inputs.instance.tensors[name].label(flat)}, "
                    f"which program {program_name(inputs, writer)} {'also ' * (verb == 'writes')}writes, so they race"
                )
                raise Unsafe(Finding(Breach.RACE, what, inputs, (writer, other), position, (name, flat)))


def is_small(instance: Instance) -> bool:
    return instance.program_count <= _SMALL_GRID and all(tensor.size <= _SMALL_OUTPUT for tensor in instance.writable)


def unwritten_in_whole_grid(bench: Bench, instance: Instance, recipe: Recipe) -> Finding | None:
    """Follow every store of a small problem. Raises `Unsafe` if two programs write one element."""
    inputs, traces = Inputs(instance, recipe), []
    writers = {tensor.name: np.full(tensor.size, -1, np.int8) for tensor in instance.writable}
    for number in range(instance.program_count):
        trace = bench.run(bench.stores, Aim(instance, instance.program(number)), inputs)
        if trace is None:
            return None
        traces.append(trace)
        for name, written in trace.written.items():
            if (earlier := int(writers[name][written.indices].max())) >= 0:
                _check_apart(inputs, instance.program(earlier), traces[earlier], instance.program(number), trace)
            writers[name][written.indices] = number
    missed = ((y.name, int(writers[y.name].argmin())) for y in instance.outputs if writers[y.name].min() < 0)
    return next((_unwritten(inputs, element) for element in missed), None)


def find_unwritten(bench: Bench, aim: Aim) -> Finding | None:
    """Try the aim's element, then all of a small problem or the ends of a large one."""
    instance = aim.instance
    elements = [] if aim.element is None else [aim.element]
    if not is_small(instance):
        elements += [(tensor.name, flat) for tensor in instance.outputs for flat in (tensor.size - 1, 0)]
    for recipe in _recipes_for(bench, aim, bench.dependencies.stores):
        inputs = Inputs(instance, recipe)
        for element in elements:
            if _nobody_writes(bench, aim, inputs, element):
                return _unwritten(inputs, element)
        if is_small(instance) and (finding := unwritten_in_whole_grid(bench, instance, recipe)):
            return finding
    return None


def _nobody_writes(bench: Bench, aim: Aim, inputs: Inputs, element: Element) -> bool:
    try:
        for program in possible_writers(bench.program, bench.dependencies.stores, aim.instance, element, bench.spend):
            trace = bench.run(bench.stores, replace(aim, program=program), inputs)
            if trace is None or trace.wrote(*element):
                return False
    except Undecided:
        return False
    return True


def _unwritten(inputs: Inputs, element: Element) -> Finding:
    what = f"no program writes {inputs.instance.tensors[element[0]].label(element[1])}"
    return Finding(Breach.UNWRITTEN, what, inputs, (), element=element, expected=expected_at(inputs, element))
