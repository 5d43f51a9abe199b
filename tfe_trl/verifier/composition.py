"""The verdict on a program of several steps. Each launch must be safe, and together they must leave the formula."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.spec.problem import Launch
from tfe_trl.spec.solution import Call, Candidate, Solution, TorchStep
from tfe_trl.terms import build as t
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.printing import python_expression
from tfe_trl.terms.substitute import substitute
from tfe_trl.triton_ir.frontend import Translation, translate
from tfe_trl.verdicts import Kind, Outcome
from tfe_trl.verifier.engine import lowered, unknown, with_readings
from tfe_trl.verifier.leads import Attempt
from tfe_trl.verifier.prove.budgets import Stopped
from tfe_trl.verifier.prove.execution.contents import Contents
from tfe_trl.verifier.prove.lemmas import Lemmas
from tfe_trl.verifier.prove.parts.instances import FROM_A_PART, posed
from tfe_trl.verifier.prove.parts.stored import Rest, after_call, after_launch
from tfe_trl.verifier.prove.prover import after_torch_step, prove_launch, prove_outputs
from tfe_trl.verifier.prove.rounding.bound import flushes_everywhere
from tfe_trl.verifier.refute.cross_check import cross_check
from tfe_trl.verifier.refute.earlier_steps import Launched
from tfe_trl.verifier.refute.faults import Breach
from tfe_trl.verifier.refute.search import refute

_ELEMENTS_READ = 64  # by one program of the launch that looks at the outputs
_NOT_REACHED = Attempt(unsupported="an earlier step is not proved")


def judge_steps(steps: Sequence[Translation | TorchStep], lemmas: Lemmas | None = None) -> Outcome:
    """Its `details` have the number of the `step` at fault, if one is, and its position is in that step."""
    return _Composition(steps, lemmas).judged()


class _Composition:
    def __init__(self, steps: Sequence[Translation | TorchStep], lemmas: Lemmas | None) -> None:
        self._steps, self._lemmas = steps, lemmas
        self._launches = {at: step for at, step in enumerate(steps) if isinstance(step, Translation)}
        self._replayed = [Launched(x.program, x.kernel.candidate) if isinstance(x, Translation) else x for x in steps]
        self._candidate = self._launches[max(self._launches)].kernel.candidate
        self._contents = Contents()
        self._attempts: list[Attempt] = []  # for each step and perhaps the outputs, up to the first that is not proved
        # A last launch that alone writes the outputs is judged as a kernel is. Otherwise one is made up to read them.
        earlier = (x.targets if isinstance(x, Launched) else {x.tensor} for x in self._replayed[:-1])
        added = (x.totals for x in self._replayed if isinstance(x, Launched))
        self._is_direct = len(steps) - 1 in self._launches and all(
            map(set(self._candidate.outputs).isdisjoint, (*earlier, *added))
        )

    def judged(self) -> Outcome:
        has_parts = self._prove(by_parts=True)
        whole, at = _joined(self._attempts), len(self._attempts) - 1
        furthest, stop = whole, min(at, len(self._steps) - 1)
        if has_parts and (whole.leads or whole.unsupported):  # only leads in the task's own inputs can be run
            self._prove(by_parts=False)
            whole, at = _joined(self._attempts), len(self._attempts) - 1
        if whole.leads or whole.unsupported:
            return with_readings(self._refuted(at, whole) or _at(stop, unknown(furthest)), whole)
        if not self._is_direct and self._contents.computed.isdisjoint(self._candidate.outputs):
            return Outcome(Kind.INVALID, "Nothing that a kernel stores reaches an output.")
        last, before = self._last()
        if doubt := cross_check(last.program, last.candidate, whole, before):
            return self._of_the_whole(doubt)
        for at, launch in self._launches.items():
            if (outcome := lowered(launch, whole)).kind is not Kind.QUICK:
                return _at(at, outcome)
        return with_readings(outcome, whole)

    def _prove(self, by_parts: bool) -> bool:
        """Whether it went on from a part of the formula that a step left in a tensor, as it may `by_parts`."""
        self._contents, self._attempts, task = Contents(), [], self._candidate
        flushes = any(flushes_everywhere(launch.program) for launch in self._launches.values())
        for at, step in enumerate(self._steps):
            attempt, before = Attempt(), self._contents
            if spoiled := self._spoiled_by_trials(at):
                attempt = Attempt(
                    unsupported=f"the autotuner's trials may change {spoiled}; name it in `restore_value`"
                )
            elif isinstance(step, Translation):
                is_last = self._is_direct and at == len(self._steps) - 1
                given = step.program, posed(step.kernel.candidate, task.problem), self._lemmas, before, flushes, is_last
                attempt, self._contents = prove_launch(*given)
            else:
                try:
                    self._contents = after_torch_step(step, task, before)
                except Stopped as stopped:
                    attempt = Attempt(unsupported=str(stopped))
            self._attempts.append(attempt)
            if attempt.leads or attempt.unsupported:
                return task is not self._candidate
            if by_parts and (rest := self._rest_after(at, task, before, flushes)):
                task, self._contents = rest.task, rest.contents
                self._attempts[-1] = replace(attempt, allowed=tuple(rest.allowed), rules=(*attempt.rules, FROM_A_PART))
        if not self._is_direct:
            self._attempts.append(prove_outputs(task, self._lemmas, self._contents, flushes))
        return task is not self._candidate

    def _rest_after(self, at: int, task: Candidate, before: Contents, flushes: bool) -> Rest | None:
        if isinstance(step := self._steps[at], Call):
            return after_call(step, task, before, self._contents)
        is_read_later = at in self._launches and at < len(self._steps) - 1
        return after_launch(task, before, self._contents, flushes) if is_read_later else None

    def _spoiled_by_trials(self, at: int) -> str | None:
        """A tensor whose earlier values matter. A last launch leaves right ones in an output on every trial."""
        if not isinstance(step := self._replayed[at], Launched):
            return None
        tried = step.candidate.solution.tried_on
        at_risk = step.targets.intersection(tried, self._contents.values)
        if at == len(self._steps) - 1:  # what this config reads of an output, another may store
            outputs, read = self._candidate.outputs.keys(), step.accessed_by(Opcode.LOAD) | step.totals
            at_risk = (at_risk - outputs) | read.intersection(outputs, tried, self._contents.values)
        return min(at_risk, default=None)

    def _refuted(self, stop: int, whole: Attempt) -> Outcome | None:
        """From the step at which the proof stopped."""

        def attempt_at(at: int) -> Attempt:
            return whole if at == stop else replace(_NOT_REACHED, readings=whole.readings)

        last, before = self._last()
        for at, step in enumerate(before):
            if at < stop or not isinstance(step, Launched):
                continue
            if found := refute(step.program, step.candidate, attempt_at(at), before[:at], is_last=False):
                return _at(at, found)
        found = refute(last.program, last.candidate, attempt_at(len(before)), before)
        return found and self._of_the_whole(found)

    def _last(self) -> tuple[Launched, list[Launched | TorchStep]]:
        """The launch whose stores are the outputs, and the steps before it."""
        if self._is_direct and isinstance(last := self._replayed[-1], Launched):
            return last, self._replayed[:-1]
        reader = _reader_of_outputs(self._candidate)
        return Launched(translate(read_kernel(reader)).program, reader), self._replayed

    def _of_the_whole(self, outcome: Outcome) -> Outcome:
        if self._is_direct:
            return _at(len(self._steps) - 1, outcome)
        if not (found := outcome.counterexample):
            return replace(outcome, position=None)
        found = found | {"programs": []}
        if found["fault"] != Breach.UNDEFINED:
            return replace(outcome, position=None, counterexample=found)
        message = f"{outcome.message.partition(' program ')[0]} no step writes {found['tensor']}{found['index']}."
        return Outcome(Kind.MISMATCH, message, None, found | {"fault": Breach.UNWRITTEN.value}, outcome.holds_when)


def _at(step: int, outcome: Outcome) -> Outcome:
    return replace(outcome, details={**outcome.details, "step": step})


def _joined(attempts: Sequence[Attempt]) -> Attempt:
    """The last, with what all of them used."""
    return replace(
        attempts[-1],
        readings={literal: value for each in attempts for literal, value in each.readings.items()},
        read_as={literal: words for each in attempts for literal, words in each.read_as.items()},
        allowed=tuple(dict.fromkeys(words for each in attempts for words in each.allowed)),
        rules=tuple(dict.fromkeys(rule for each in attempts for rule in each.rules)),
    )


def _reader_of_outputs(candidate: Candidate) -> Candidate:
    """A launch that stores in each output just what it finds there, for the refuter to look at."""
    spec, scratch = candidate.problem, candidate.launch.scratch
    sizes = {name: t.var(name) for name in spec.domains}
    wide = {variable: t.var(f"_{name}") for name, variable in sizes.items()}
    counts = {name: reduce(t.mul, map(spec.bind, y.shape)) for name, y in spec.outputs.items()}
    lines = [f"_{name} = {name}.to(tl.int64)" for name in sizes]
    lines.append(f"_0 = tl.program_id(0).to(tl.int64) * {_ELEMENTS_READ} + tl.arange(0, {_ELEMENTS_READ})")
    for name, count in counts.items():
        place, mask = f"{name} + _0", f"_0 < {python_expression(substitute(count, wide))}"
        lines += [f"_1 = tl.load({place}, {mask})", "tl.debug_barrier()", f"tl.store({place}, _1, {mask})"]
    grid = t.cdiv(reduce(t.maximum, counts.values()), _ELEMENTS_READ)
    launch = Launch((*spec.tensors, *spec.scalars, *spec.constexprs, *scratch, *sizes), (grid,), {}, sizes, scratch)
    source = "\n    ".join([f"@triton.jit\n{spec.signature_of(launch)}", *lines])
    return Candidate(spec, Solution(source, launch, candidate.solution.box))
