"""One kernel on the bench: its interpreters, the problems it has met, and the steps that it may still take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfe_trl.spec.problem import Shape
from tfe_trl.spec.solution import Candidate, TorchStep
from tfe_trl.triton_ir.program import Program
from tfe_trl.verifier.leads import Attempt, Site
from tfe_trl.verifier.refute.earlier_steps import Earlier, Launched
from tfe_trl.verifier.refute.faults import Fault, Undecided
from tfe_trl.verifier.refute.findings import Finding, from_fault
from tfe_trl.verifier.refute.instance import Inputs, Instance, Poke, ProgramId, Recipe
from tfe_trl.verifier.refute.lanewise import FAITHFUL, FUSED, Arithmetic
from tfe_trl.verifier.refute.repeats import Repeater
from tfe_trl.verifier.refute.slicing import Dependencies, Slice
from tfe_trl.verifier.refute.tile_interpreter import Interpreter, Trace

Steps = Sequence[Launched | TorchStep]
Element = tuple[str, int]  # a tensor and a flat index

AIMED_RUN_STEPS = 600_000
GUESSED_RUN_STEPS = 80_000
_STEPS_TO_START = 30
_RESERVE_STEPS = 600_000  # for all of a bench's searches together


@dataclass(frozen=True)
class Aim:
    """A program to run, and what is known to matter there."""

    instance: Instance
    program: ProgramId
    element: Element | None = None
    pokes: tuple[Poke, ...] = ()
    suspects: tuple[Element, ...] = ()
    step_limit: int = GUESSED_RUN_STEPS

    @property
    def ordinary(self) -> Recipe:
        return self.instance.ordinary.poking(*self.pokes)


class Unsafe(Exception):
    """A faithful run broke a safety obligation, which ends whatever search made it."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Bench:
    def __init__(
        self, program: Program, candidate: Candidate, attempt: Attempt, steps: int, before: Steps = ()
    ) -> None:
        """`before` are the steps of its program that come first."""
        self.program, self.candidate, self.attempt = program, candidate, attempt
        self.steps_left = steps
        self.unfinished = 0  # runs that decided nothing
        self.dearest_run = 0  # in steps, with those of the earlier steps that it needed
        self._reserve = _RESERVE_STEPS
        self._credit = 0  # how far the present run may overdraw
        self.past = Earlier(before, self.spend) if before else None
        self.dependencies = Dependencies(program)
        self.faithful = Repeater(program, self.dependencies)
        self.accesses = self.interpreter(self.dependencies.accesses)
        self.stores = self.interpreter(self.dependencies.stores)
        self._instances: dict[tuple[int, ...], Instance] = {}

    @cached_property
    def fused(self) -> Interpreter:
        return Repeater(self.program, self.dependencies, FUSED)

    def interpreter(self, part: Slice, arithmetic: Arithmetic = FAITHFUL) -> Interpreter:
        return Interpreter(self.program, self.dependencies, part, arithmetic)

    def instance(self, shape: Shape) -> Instance:
        """Dimensions that `shape` leaves out are at their least."""
        full = {name: shape.get(name, dimension.lo) for name, dimension in self.candidate.domains.items()}
        key = tuple(full.values())
        if key not in self._instances:
            self._instances[key] = Instance(self.candidate, full, self.past)
        return self._instances[key]

    def aims(self, site: Site) -> list[Aim]:
        """A site's programs, or its first and last. Whatever lies outside the domain is dropped."""
        if not all(d.lo <= site.shape.get(name, d.lo) <= d.hi for name, d in self.candidate.domains.items()):
            return []
        instance = self.instance(site.shape)
        element = None
        if site.element is not None and site.element[0] in self.candidate.outputs:
            tensor, index = instance.tensors[site.element[0]], site.element[1]
            if all(0 <= coordinate < extent for coordinate, extent in zip(index, tensor.shape, strict=True)):
                element = tensor.name, int(tensor.flatten(index))
        pokes = tuple(instance.admissible(poke) for poke in site.pokes if instance.has_input(*poke[:2]))
        suspects = tuple((name, int(flat)) for name, flat in site.suspects if instance.has_input(name, flat))
        first = Aim(instance, (0, 0, 0), element, pokes, suspects, AIMED_RUN_STEPS)
        named = [(int(x), int(y), int(z)) for x, y, z in site.programs if instance.has_program((x, y, z))]
        programs = named or [first.program, instance.program(instance.program_count - 1)]
        return [replace(first, program=program) for program in dict.fromkeys(programs)]

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < -self._credit:
            raise Undecided("the search is too long")

    def spend_on_the_formula(self, steps: int) -> None:
        """A run that has ended is worth comparing, so a costly formula may go on to use a reserve."""
        self._reserve -= max(0, steps - max(0, self.steps_left))
        self.steps_left -= steps
        if self.steps_left < 0 and self._reserve < 0:
            raise Undecided("the formula is too costly")

    def run(self, interpreter: Interpreter, aim: Aim, inputs: Inputs, confirms: bool = False) -> Trace | None:
        """None if the run decides nothing. Only what happens in faithful arithmetic is held against a kernel.

        A run that `confirms` what another has shown may overdraw the budget.
        """
        at_the_start = self.steps_left
        self._credit = max(0, aim.step_limit - self.steps_left) if confirms else 0
        try:
            return interpreter.run(
                inputs, aim.program, aim.step_limit if confirms else min(aim.step_limit, self.steps_left)
            )
        except Undecided:
            self.unfinished += 1
            return None
        except Fault as fault:
            if interpreter.arithmetic is FAITHFUL:
                raise Unsafe(from_fault(fault, inputs, aim.program)) from None
        finally:
            self.steps_left -= interpreter.steps + _STEPS_TO_START
            self._credit, self.dearest_run = 0, max(self.dearest_run, at_the_start - self.steps_left)
        self.run(self.faithful, aim, inputs)
        return None
