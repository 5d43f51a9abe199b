"""The fastest answer to each task that is proved afresh. The journal only says what to try, and in which order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

from tfe_trl.answer.kernel.source import annotated
from tfe_trl.errors import TfeError
from tfe_trl.runs.journal.reader import Run
from tfe_trl.runs.journal.records import Kernel, RecordedTask, task_name
from tfe_trl.runs.scores import Rollout
from tfe_trl.spec.encoding import dumps, loads
from tfe_trl.spec.keys import Key
from tfe_trl.spec.lock import Lock
from tfe_trl.spec.lookup import find_node
from tfe_trl.spec.problem import Problem
from tfe_trl.workers import Report
from tfe_trl.workers.batch import heed_alarms, verify_configs
from tfe_trl.workers.report import summary


@dataclass
class Choice:
    key: str
    spec: Problem | None = None
    is_locked: bool = False  # whether the project's lock vouches for the spec
    waiting: list[Kernel] = field(default_factory=list)  # fastest first
    passed_over: list[Attempt] = field(default_factory=list)
    proved: Attempt | None = None
    objection: str | None = None  # to the task itself


class Attempt(NamedTuple):
    kernel: Kernel
    source: str  # the very text that was judged, and whose lines the report cites
    report: Report
    launches: Sequence[Report] = ()  # if it has passed: the config to export for each box


def choices(run: Run, lock: Lock) -> list[Choice]:
    """One for each task that has a verified kernel, with nothing proved yet."""
    # Latencies of two cards cannot be compared, so the card that timed most of a task's rollouts goes first.
    timed = {(speed.task, speed.timer, speed.card): speed.timed for speed in run.speeds}
    kernels = defaultdict(list)
    for kernel in sorted(run.kernels, key=lambda k: (-timed.get((k.task, k.timer, k.card), 0), k.timer, k.card)):
        kernels[kernel.task].append(kernel)
    found: list[Choice] = []
    taken: set[str] = set()
    for task in sorted([*run.tasks, *_lost_tasks(run, lock)], key=lambda task: (task.key, -task.rollouts)):
        if task.task in kernels:
            try:
                found.append(Choice(task.key, *_spec(task, lock, taken), kernels[task.task]))
                taken.add(task.key)
            except TfeError as error:
                found.append(Choice(task.key, objection=str(error)))
    return found


def _lost_tasks(run: Run, lock: Lock) -> list[RecordedTask]:
    """A damaged run may have kernels without their spec. A task is named after its spec, so the lock can tell."""
    lost = {kernel.task for kernel in run.kernels} - {task.task for task in run.tasks}
    releases = [release for versions in lock.values() for release in versions.values()] if lost else []
    specs = {task_name(node.spec): node.spec for release in releases for node in release.nodes.values()}
    return [RecordedTask(name, spec.key, 0, 0, dumps(spec)) for name, spec in specs.items() if name in lost]


def _spec(task: RecordedTask, lock: Lock, taken: set[str]) -> tuple[Problem, bool]:
    spec = loads(task.spec)
    key = Key.parse(spec.key)
    if spec.key != task.key or key.version is None:
        raise TfeError("The run's spec is not one of that key.")
    if task.key in taken:
        raise TfeError("The run has a second spec under this key.")
    try:
        locked = find_node(lock, key).spec
    except TfeError:
        return spec, False
    if locked != spec:
        raise TfeError("The run's spec differs from the one in tfe.lock.")
    return spec, True


def prove(
    batch: Sequence[Choice],
    level: str,
    scratch: Path,
    caches: Collection[Path],
    announce: Callable[[str, Kernel], None],
) -> None:
    """Try each task's answers in turn until one is proved. Of `caches`, only the soundness alarms are believed."""
    verify = partial(verify_configs, level=level, folder=scratch)
    while turn := [(c, c.spec, c.waiting.pop(0)) for c in batch if c.spec and c.waiting and not c.proved]:
        for choice, _, kernel in turn:
            announce(choice.key, kernel)
        cleaned = verify([Rollout(x.text, spec, is_program=x.is_program).to_verify for _, spec, x in turn])
        finalists = []
        for (choice, spec, kernel), report in zip(turn, map(summary, cleaned), strict=True):
            if report.verdict == "PASS":
                source = kernel.text if kernel.is_program else annotated(str(report.text), spec.annotation)
                finalists.append((choice, kernel, Rollout(source, spec, is_program=kernel.is_program)))
            else:
                choice.passed_over.append(Attempt(kernel, kernel.text, report))
        # The file as it will be written. Unless it is another program, this is answered by the cache.
        every = verify([rollout.to_verify for _, _, rollout in finalists])
        for (choice, kernel, rollout), reports in zip(finalists, every, strict=True):
            # Under another Triton a kernel has another identity than the one that its alarm was raised for.
            recorded = [replace(reports[0], identity=identity) for identity in kernel.choices]
            heeded = (reduce(heed_alarms, caches, report) for report in (*reports, *recorded))
            if failure := next((report for report in heeded if report.verdict != "PASS"), None):
                choice.passed_over.append(Attempt(kernel, rollout.source, failure))
            elif level == "proof" and not all(report.certificate for report in reports):
                raise TfeError(f"A certificate could not be saved in {scratch}; free some space, or set TMPDIR.")
            else:
                choice.proved = Attempt(kernel, rollout.source, summary(reports), _fastest(kernel, reports))


def _fastest(kernel: Kernel, reports: list[Report]) -> list[Report]:
    """A box that was not timed gets its first config."""
    chosen: dict[str, Report] = {}
    for report in reports:
        if report.box not in chosen or report.choice in kernel.choices.values():
            chosen[report.box] = report
    return list(chosen.values())
