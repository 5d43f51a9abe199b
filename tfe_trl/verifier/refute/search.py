"""Turns what the prover could not prove into a counterexample, or into nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from tfe_trl.spec.problem import Shape
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.triton_ir.program import Program
from tfe_trl.verdicts import Kind, Outcome
from tfe_trl.verifier.leads import Attempt, Lead, Obligation, Site
from tfe_trl.verifier.refute import safety
from tfe_trl.verifier.refute.aims import at_sites, focused, guessed_problems, spread, typical_aims
from tfe_trl.verifier.refute.bench import GUESSED_RUN_STEPS, Aim, Bench, Steps, Unsafe
from tfe_trl.verifier.refute.findings import Finding
from tfe_trl.verifier.refute.instance import Recipe
from tfe_trl.verifier.refute.mismatch import MismatchSearch
from tfe_trl.verifier.refute.numerics import find_inaccuracy, in_turns
from tfe_trl.verifier.refute.recipes import Recipes

_LEAD_STEPS = 900_000  # for all the leads of one verdict kind
_GUESSING_STEPS = 200_000  # for each search that no lead guides
_GLANCE_STEPS = 1000  # the first and last trips of a long loop
_SITES_PER_LEAD = 6
_FEWEST_RUNS = 5
_PRECEDENCE = (Kind.UNSAFE, Kind.INVALID, Kind.MISMATCH, Kind.NUMERICS)
_STAGES = (
    tuple(obligation for obligation in Obligation if obligation.is_safety),
    (Obligation.COVERAGE, Obligation.VALUE),
    (Obligation.NUMERICS,),
)

Trials = Iterator[tuple[Aim, Recipe]]


def refute(
    program: Program, candidate: Candidate, attempt: Attempt, before: Steps = (), is_last: bool = True
) -> Outcome | None:
    """A FAILED outcome with a counterexample that has been run, or None.

    Unless the launch `is_last`, and alone writes the outputs, only its safety is in question.
    """
    search = _Search(Bench(program, candidate, attempt, _LEAD_STEPS, before))
    # Once the prover has given up or is in doubt, what comes later is in doubt too.
    in_doubt = attempt.unsupported is not None
    for obligations, guesses in zip(_STAGES if is_last else _STAGES[:1], search.guesses(), strict=False):
        leads = [lead for lead in attempt.leads if lead.obligation in obligations]
        in_doubt = in_doubt or bool(leads)
        found = search.follow(leads)
        for guess in guesses if in_doubt else ():
            if not found:
                search.bench.steps_left = _GUESSING_STEPS
                found = [(finding, None) for finding in [_caught(guess)] if finding]
        if found:
            return _outcome(found, attempt.leads)
    return None


def _caught(search: Callable[[], Finding | None]) -> Finding | None:
    try:
        return search()
    except Unsafe as unsafe:
        return unsafe.finding


class _Search:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.mismatch = bench, MismatchSearch(bench)
        self.fruitless: list[tuple[Obligation, tuple[Site, ...]]] = []
        self.tried: dict[tuple[str, Aim], list[Recipe]] = {}

    def follow(self, leads: Sequence[Lead]) -> list[tuple[Finding, Lead | None]]:
        """After the first finding, only leads that could widen the failing region are followed."""
        self.bench.steps_left = _LEAD_STEPS
        found: list[tuple[Finding, Lead | None]] = []
        for lead in sorted(leads, key=lambda lead: lead.obligation is Obligation.VALUE):
            regions = {_region(finding, source, leads) for finding, source in found}
            if found and (lead.region is None or regions & {"True", lead.region}):
                continue
            if (lead.obligation, lead.sites) not in self.fruitless:
                if finding := _caught(lambda: self.pursue(lead)):  # noqa: B023
                    found.append((finding, lead))
                else:
                    self.fruitless.append((lead.obligation, lead.sites))
        return found

    def pursue(self, lead: Lead) -> Finding | None:
        bench, sites = self.bench, lead.sites[:_SITES_PER_LEAD]
        if lead.obligation is Obligation.VALUE:
            return self.mismatch.search(self.exact_trials(list(at_sites(bench, sites)), lead.region))
        if lead.obligation is Obligation.NUMERICS:
            return self.inaccuracy(self.rounding_trials(list(at_sites(bench, sites)), lead.region))
        for aims in filter(None, map(bench.aims, sites)):
            if lead.obligation is Obligation.COVERAGE:
                if finding := safety.find_unwritten(bench, aims[0]):
                    return finding
            else:
                interpreter = bench.faithful if lead.obligation is Obligation.DEFINED else bench.accesses
                safety.run_together(bench, interpreter, aims)
        return None

    def inaccuracy(self, trials: Trials) -> Finding | None:
        """Rounding is blamed only if the same inputs give the right result without it."""
        finding = find_inaccuracy(self.bench, self.untried("faithful", trials))
        if finding is None:
            return None
        self.bench.steps_left = _LEAD_STEPS
        aim = Aim(finding.inputs.instance, finding.programs[0], finding.element, step_limit=_LEAD_STEPS)
        exact = self.mismatch.search([(aim, finding.inputs.recipe)])
        return exact if exact and exact.kind is Kind.MISMATCH else finding

    def exact_trials(self, aims: list[Aim], region: str | None = None) -> Trials:
        def rounds() -> Trials:
            yield from ((aim, aim.ordinary) for aim in aims)
            yield from in_turns({aim: Recipes(self.bench, aim) for aim in [*aims, *self.wider(aims, region)]})

        return self.untried("exact", rounds())

    def rounding_trials(self, aims: list[Aim], region: str | None = None) -> Trials:
        """The last aim is at the largest shape, which has room for more faults, so it gets the hard inputs first."""
        yield from ((aim, aim.ordinary) for aim in aims)
        for group in ([*aims[-1:], *self.wider(aims, region)], aims[:-1]):
            yield from in_turns({aim: Recipes(self.bench, aim).for_rounding() for aim in group})

    def wider(self, aims: list[Aim], region: str | None) -> list[Aim]:
        """A lead's smallest shape may be too small to show its fault, so typical shapes of its region join in."""
        typical = [each for each in typical_aims(self.bench) if _holds(region or "True", each.instance.shape)]
        known = {aim.instance for aim in aims}
        return [each for each in typical if each.instance not in known and _differs(each, aims)]

    def untried(self, mode: str, trials: Trials) -> Trials:
        for aim, recipe in trials:
            if recipe not in (tried := self.tried.setdefault((mode, aim), [])):
                tried.append(recipe)
                yield aim, recipe

    def guesses(self) -> tuple[Sequence[Callable[[], Finding | None]], ...]:
        """For each stage, the searches that need no lead."""
        return (
            [
                partial(self.guess_bad_access, _GLANCE_STEPS),
                self.guess_race,
                self.guess_undefined,
                partial(self.guess_bad_access, GUESSED_RUN_STEPS),
            ],
            [
                self.guess_unwritten,
                lambda: self.mismatch.search(self.other_shapes()),
                lambda: self.mismatch.search(self.afforded(self.exact_trials([]))),
            ],
            [
                lambda: self.inaccuracy(self.afforded(self.rounding_trials([]))),
                lambda: self.inaccuracy(self.other_shapes()),
            ],
        )

    def afforded(self, trials: Trials) -> Trials:
        """A task of one shape has no smaller one to try, so its search may make a few runs even if they are long."""
        bench = self.bench
        if all(dimension.lo == dimension.hi for dimension in bench.candidate.domains.values()):
            bench.steps_left = max(bench.steps_left, min(_FEWEST_RUNS * bench.dearest_run, _LEAD_STEPS))
        return trials

    def guess_bad_access(self, step_limit: int) -> None:
        for instance in guessed_problems(self.bench):
            safety.run_together(self.bench, self.bench.accesses, spread(instance, step_limit))

    def guess_race(self) -> None:
        for instance in filter(safety.is_small, guessed_problems(self.bench)):
            safety.unwritten_in_whole_grid(self.bench, instance, instance.ordinary)

    def guess_undefined(self) -> None:
        bench, ops = self.bench, self.bench.faithful.part.ops
        if bench.past or any(
            op.name is Opcode.POISON or (op.name is Opcode.LOAD and len(op.operands) == 2) for op in ops
        ):
            for instance in guessed_problems(bench):
                safety.run_together(bench, bench.faithful, spread(instance), [instance.ordinary])

    def guess_unwritten(self) -> Finding | None:
        findings = (safety.find_unwritten(self.bench, spread(instance)[0]) for instance in guessed_problems(self.bench))
        return next(filter(None, findings), None)

    def other_shapes(self) -> Trials:
        aims = (aim for instance in guessed_problems(self.bench) for aim in spread(instance))
        return ((focused(self.bench, aim), aim.ordinary) for aim in aims)


def _differs(typical: Aim, aims: Sequence[Aim]) -> bool:
    """Whether an element there takes other work than at any of `aims`, as a longer reduction does."""

    def work(aim: Aim) -> int:
        return aim.instance.work // aim.instance.outputs[0].size

    return all(not 0.5 <= work(typical) / max(work(aim), 1) <= 1.5 for aim in aims)


def _holds(region: str, shape: Shape) -> bool:
    """Regions are written by the prover, never by a completion."""
    return bool(eval(region, {"__builtins__": {}, "min": min, "max": max, "abs": abs}, dict(shape)))


def _region(finding: Finding, source: Lead | None, leads: Sequence[Lead]) -> str | None:
    """Of the lead that `finding` confirms."""
    obligations = {finding.breach.obligation} | ({Obligation.VALUE} if finding.kind is Kind.NUMERICS else set())
    nearest = sorted(leads, key=lambda lead: (lead is not source, lead.position != finding.position))
    regions = (lead.region for lead in nearest if lead.obligation in obligations and lead.region is not None)
    return next((region for region in regions if _holds(region, finding.shape)), None)


def _outcome(found: Sequence[tuple[Finding, Lead | None]], leads: Sequence[Lead]) -> Outcome:
    first, followed = min(found, key=lambda pair: _PRECEDENCE.index(pair[0].kind))
    confirmed = (_region(finding, source, leads) for finding, source in found if finding.kind is first.kind)
    regions = list(dict.fromkeys(filter(None, confirmed)))
    if not any(_holds(region, first.shape) for region in regions):
        regions.insert(0, first.exact_shape)
    outcome = first.outcome("True" if "True" in regions else " or ".join(regions))
    return _blaming(outcome, [followed, *leads]) if first.kind is Kind.NUMERICS else outcome


def _blaming(outcome: Outcome, leads: Sequence[Lead | None]) -> Outcome:
    """A run shows only that a result is off. The prover knows the step."""
    for lead in leads:
        if lead is not None and lead.obligation is Obligation.NUMERICS:
            position = outcome.position if lead.position is None else lead.position
            return replace(
                outcome, message=f"{outcome.message} The proof stopped because {lead.message}.", position=position
            )
    return outcome
