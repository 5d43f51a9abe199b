"""The verdict on a library's launcher. It is verified as a program is, but only a counterexample fails it."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path

from tfe_trl.answer.binding.places import Place, Refusal
from tfe_trl.answer.launcher.calling import LauncherPlan
from tfe_trl.answer.program.plan import Planned
from tfe_trl.project import cache_folder
from tfe_trl.spec.solution import WholeProgram
from tfe_trl.store.results import chosen_capacity
from tfe_trl.verdicts import Kind
from tfe_trl.verifier.refute.faults import Breach
from tfe_trl.workers.attempts import caches_in, verify_job
from tfe_trl.workers.batch import heed_alarms
from tfe_trl.workers.job import Job
from tfe_trl.workers.programs import Launched, verify_program
from tfe_trl.workers.report import QUOTED_CHARACTERS, Report, gravity, summary, unquoted

_IN_PLACE = " If the launcher is meant to work in place, pass it a copy, as in --args 'X.clone()'."


def verify_launcher(plan: LauncherPlan, level: str, folder: Path | None) -> list[Report]:
    """A report for each launch if they all pass, and otherwise one."""
    caches = caches_in((folder or cache_folder()).absolute(), chosen_capacity(), level)
    job = replace(Job.of(WholeProgram(plan.task, ""), caches, level), is_alone=True)
    readings = [_reports(reading, job, plan.path) for reading in plan.readings]
    told = [summary(reports) for reports in readings]
    report = min(told, key=lambda each: gravity(each.kind))
    if report.verdict == "PASS":
        return list(
            {str(each.launch and each.launch["solution"]): each for reports in readings for each in reports}.values()
        )
    if report.verdict == "FAILED" and any(other.verdict != "FAILED" for other in told):
        doubt = f"Only running {plan.fork} would tell which code the launcher uses, and one of the ways fails."
        report = replace(
            report, kind=Kind.UNPROVED, message=f"{doubt} {report.message}", counterexample=None, holds_when=None
        )
    return [report]


def _reports(reading: list[Planned] | Refusal, job: Job, path: Path) -> list[Report]:
    if isinstance(reading, Refusal):
        return [_placed(_excused(Report(reading.kind, str(reading))), reading.place, path)]
    # A program's reports name lines of one file, so each place of any file gets a number.
    steps = [step for planned in reading for step in planned.steps]
    places = list(dict.fromkeys(place for step in steps for place in (step.place, *step.places.values())))
    numbered = {place: replace(place, line=number) for number, place in enumerate(places, 1)}

    def launched(planned: Planned) -> Launched:
        steps = [
            replace(x, place=numbered[x.place], places={line: numbered[place] for line, place in x.places.items()})
            for x in planned.steps
        ]
        return Launched.of(replace(planned, steps=steps))

    def verify(each: Job) -> Report:
        if each.launch is None:
            return Report(Kind.UNPROVED, "", planned=[asdict(launched(planned)) for planned in reading], cache_hit=True)
        return heed_alarms(summary(verify_job(each)), job.caches.folder)

    reports = verify_program(job, verify)
    return [_placed(_excused(unquoted(each)), places[each.line - 1] if each.line else None, path) for each in reports]


def _excused(report: Report) -> Report:
    """A library need not keep the rules of an answer."""
    is_in_place = report.counterexample is not None and report.counterexample["fault"] == Breach.INPUT_WRITTEN
    if report.kind is not Kind.INVALID and not is_in_place:
        return report
    message = report.message + _IN_PLACE * is_in_place
    return replace(report, kind=Kind.UNSUPPORTED, message=message, counterexample=None, holds_when=None)


def _placed(report: Report, place: Place | None, path: Path) -> Report:
    if place is None:
        return report
    elsewhere = f" of {place.path}" * (place.path.resolve() != path.resolve())
    return replace(
        report,
        message=f"{report.message}\nLine {place.line}{elsewhere}: {place.text[:QUOTED_CHARACTERS]}",
        line=place.line,
        counterexample=report.counterexample and report.counterexample | {"line": place.line},
    )
