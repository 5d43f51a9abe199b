"""A whole program: a worker reads its host code, each launch is verified as a kernel, and one verdict is told."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from typing import Any

from tfe_trl.answer.binding.places import Refusal
from tfe_trl.answer.binding.shapes import Box, region_of
from tfe_trl.answer.program.plan import Planned, plan_program
from tfe_trl.spec.encoding import read_candidate, solution_data
from tfe_trl.verdicts import OVER_SHARED_MEMORY, Kind
from tfe_trl.workers.cores import default_workers
from tfe_trl.workers.job import Job
from tfe_trl.workers.report import Report, gravity, pointed, unquoted, with_costs


@dataclass(frozen=True)
class Launched:
    """What is `Planned`, as JSON data. Its lines are those of the program."""

    solution: dict[str, Any]
    call: str
    when: str
    configs: list[str]  # of each launch that is tuned
    lines: list[list[tuple[int, int]]]  # of each step: its own as line 0, and each statement of its source

    @staticmethod
    def of(planned: Planned) -> Launched:
        lines = [[(at, place.line) for at, place in {0: x.place, **x.places}.items()] for x in planned.steps]
        configs = [step.config for step in planned.steps if step.config]
        when = planned.box.condition(Box.of(planned.task))
        return Launched(solution_data(planned.candidate), planned.call, when, configs, lines)


def read_program(job: Job) -> Report:
    """In a worker's child: the launches to verify, or why there are none."""
    try:
        planned = plan_program(job.source, job.task)
    except Refusal as refusal:
        return pointed(Report(refusal.kind, str(refusal), refusal.place.line if refusal.place else None), job.source)
    return Report(Kind.UNPROVED, "No launch is verified yet.", planned=[asdict(Launched.of(each)) for each in planned])


def verify_program(job: Job, verify: Callable[[Job], Report]) -> list[Report]:
    """A report for each launch if they all pass, and otherwise one."""
    reading = verify(replace(job, level="quick"))
    if not reading.planned:
        return [reading]
    by_box: dict[str, list[Launched]] = {}
    for data in reading.planned:
        by_box.setdefault(data["when"], []).append(Launched(**data))
    # A fault in one config is mostly in all, so the others wait for the first of each box.
    reports = _verified([configs[0] for configs in by_box.values()], job, verify, (Kind.TIMEOUT, Kind.ERROR))
    if not any(map(_is_failure, reports)):
        reports += _verified([each for configs in by_box.values() for each in configs[1:]], job, verify, tuple(Kind))
    served = {_launch(report).when for report in reports if report.verdict == "PASS"}
    unserved = [report for report in reports if _launch(report).when not in served]
    if failures := list(filter(_is_failure, reports)) or unserved:
        return [with_costs(_told(failures, job), [reading, *reports])]
    passed = [report for report in reports if report.verdict == "PASS"]
    assert served == by_box.keys() and len(reports) == len(reading.planned)
    dropped = [report for report in reports if report.verdict != "PASS"]
    if doubtful := [report for report in dropped if _may_win_elsewhere(_launch(report), passed)]:
        remark = " The autotuner may still choose it here, if it has won at another shape or launch."
        unsure = [replace(each, kind=Kind.UNSUPPORTED, message=each.message + remark) for each in doubtful]
        return [with_costs(_told(unsure, job), [reading, *reports])]
    return [with_costs(passed[0], [passed[0], replace(reading, cache_hit=True), *dropped]), *passed[1:]]


def _launch(report: Report) -> Launched:
    assert report.launch
    return Launched(**report.launch)


def _is_failure(report: Report) -> bool:
    """Triton's autotuner too passes over a config that does not fit in shared memory."""
    return report.verdict != "PASS" and not report.details.get(OVER_SHARED_MEMORY)


def _may_win_elsewhere(dropped: Launched, passed: list[Report]) -> bool:
    """An autotuner remembers its choice by a key, which need not tell shapes or launches apart."""
    return len(dropped.configs) > 1 or any(dropped.configs[0] in _launch(report).configs for report in passed)


def _verified(
    launches: list[Launched], job: Job, verify: Callable[[Job], Report], final: tuple[Kind, ...]
) -> list[Report]:
    """No launch is begun after a failure of a `final` kind."""
    stopped = threading.Event()

    def judged(launch: Launched) -> Report | None:
        if stopped.is_set():
            return None
        own = job.for_another(read_candidate(job.task, launch.solution))
        report = _placed(verify(replace(own, is_alone=job.is_alone)), launch)
        if _is_failure(report) and report.kind in final:
            stopped.set()
        return report

    with ThreadPoolExecutor(default_workers() if job.is_alone else 1) as threads:
        return list(filter(None, threads.map(judged, launches)))


def _placed(report: Report, launch: Launched) -> Report:
    """In the program's own lines. A fault that has no line in a kernel is its step's, or else the last step's."""
    lines = dict(launch.lines[report.details.get("step", -1)])
    line = None if report.verdict == "PASS" else lines.get(report.line or 0, lines[0])
    return replace(unquoted(report), line=line, launch=asdict(launch))


def _told(failures: list[Report], job: Job) -> Report:
    """The gravest, at the smallest shapes, with every shape at which the same goes wrong."""

    def failure(report: Report) -> tuple[Any, ...]:
        fault = report.counterexample and report.counterexample["fault"]
        return _launch(report).configs, report.kind, report.line, fault or report.message

    report, whole = min(failures, key=lambda each: gravity(each.kind)), Box.of(job.task)
    alike = [each for each in failures if failure(each) == failure(report)]
    region = region_of(
        [(Box({**whole.ranges, **_launch(each).solution["box"]}), each.holds_when) for each in alike], whole
    )
    message = report.message if report.counterexample or region == "True" else f"When {region}: {report.message}"
    if config := " and ".join(_launch(report).configs):
        message = f"With {config}: {message}"
    return pointed(replace(report, message=message, holds_when=region if report.counterexample else None), job.source)
