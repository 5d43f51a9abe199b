"""From the reports on a plan's jobs to one verdict, in the terms of the user's own file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tfe_trl.answer.binding.places import Place, Refusal
from tfe_trl.answer.binding.plan import Part, Plan
from tfe_trl.answer.binding.shapes import Box, region_of
from tfe_trl.runs.scores import Score
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate
from tfe_trl.verdicts import OVER_SHARED_MEMORY, Kind
from tfe_trl.workers import Report
from tfe_trl.workers.report import QUOTED_CHARACTERS, gravity, unquoted, with_costs


@dataclass(frozen=True)
class _Judged:
    part: Part
    report: Report
    place: Place | None


def candidates(plan: Plan) -> list[Candidate]:
    return [part.job[1] for part in plan.parts if not isinstance(part.job, Refusal)]


def _judged(part: Part, reports: Iterator[Report]) -> _Judged:
    if isinstance(part.job, Refusal):
        return _Judged(part, Report(part.job.kind, str(part.job)), part.job.place)
    report = next(reports)
    if report.kind is Kind.INVALID and not _is_refused_by_triton(report):
        report = replace(report, kind=Kind.UNSUPPORTED, counterexample=None, holds_when=None)
    return _Judged(part, unquoted(report), part.job[0].places.get(report.line or 0))


def _is_refused_by_triton(report: Report) -> bool:
    """And not only by the rules and limits of an answer, which a user's kernel need not keep."""
    reason = unquoted(report).message
    does_not_compile = (
        reason.startswith(("Triton cannot compile", "It does not compile")) and "in a kernel" not in reason
    )
    return does_not_compile or bool(report.details.get(OVER_SHARED_MEMORY))


def judge(plan: Plan, reports: Iterator[Report]) -> tuple[Score, dict[str, Any]]:
    """Takes a report for each of the plan's `candidates`. Gives the verdict, and what was checked as JSON data."""
    readings = [[_judged(part, reports) for part in parts] for parts in plan.readings]
    whole, every = Box.of(plan.task), [judged for reading in readings for judged in reading]
    gravest = [min(reading, key=lambda judged: _order(judged, plan.task)) for reading in readings]
    told = min(gravest, key=lambda judged: _order(judged, plan.task))
    report = _explained(told, readings[gravest.index(told)], len(every), plan)
    if plan.fork and report.verdict == "FAILED" and any(other.report.verdict != "FAILED" for other in gravest):
        doubt = f"Only running {plan.fork} would tell which code the kernel uses, and one of the ways fails."
        report = replace(
            report, kind=Kind.UNPROVED, message=f"{doubt} {report.message}", counterexample=None, holds_when=None
        )
    report = with_costs(report, [judged.report for judged in every])
    candidate = Candidate.plain(plan.task) if isinstance(told.part.job, Refusal) else told.part.job[1]
    binding = {
        "domain": {name: list(bounds) for name, bounds in whole.ranges.items()},
        "scratch": list(candidate.launch.scratch),
        "launch": told.part.launch,
        "when": told.part.box.condition(whole),
        "launches": [
            {
                "launch": judged.part.launch,
                "when": judged.part.box.condition(whole),
                "kind": judged.report.kind,
                "certificate": judged.report.certificate,
            }
            for judged in every
        ],
    }
    return Score(report, candidate, float(report.verdict == "PASS")), binding


def _order(judged: _Judged, task: Problem) -> tuple[int, bool]:
    """Among failures the smallest shapes come first, as they are listed; among passes, the usual shape."""
    is_unusual = judged.report.verdict == "PASS" and not judged.part.box.holds(task.timing_shape)
    return gravity(judged.report.kind), is_unusual


def _explained(told: _Judged, reading: list[_Judged], launches: int, plan: Plan) -> Report:
    report, place = told.report, told.place
    if report.verdict == "PASS":
        return replace(report, message=report.message + f" That holds for all {launches} launches." * (launches > 1))
    whole, alike = Box.of(plan.task), [judged for judged in reading if _failure(judged) == _failure(told)]
    region, message = region_of([(each.part.box, each.report.holds_when) for each in alike], whole), report.message
    if report.counterexample is None and region != "True":
        message = f"When {region}: {message}"
    if told.part.config:
        message = f"With {told.part.config}: {message}"
    if place:
        elsewhere = f" of {place.path}" * (place.path != plan.binding.module.path)
        message += f"\nLine {place.line}{elsewhere}: {place.text[:QUOTED_CHARACTERS]}"
    line = place.line if place else None
    return replace(
        report,
        message=message,
        line=line,
        counterexample=report.counterexample and report.counterexample | {"line": line},
        holds_when=region if report.counterexample else None,
    )


def _failure(judged: _Judged) -> tuple[Any, ...]:
    fault = judged.report.counterexample and judged.report.counterexample["fault"]
    return judged.part.config, judged.report.kind, judged.place, fault or judged.report.message
