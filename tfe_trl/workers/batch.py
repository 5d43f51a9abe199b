"""A batch of kernels: each distinct one is verified once, here or on a cluster, and the deadline holds.

Isolation is the workers' job, so one of joblib's backends is as safe as another.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfe_trl.errors import TfeError
from tfe_trl.project import cache_folder
from tfe_trl.spec.solution import Candidate, WholeProgram
from tfe_trl.store import alarms
from tfe_trl.store.results import chosen_capacity
from tfe_trl.verdicts import Kind
from tfe_trl.workers import cluster
from tfe_trl.workers.attempts import caches_in, verify_job
from tfe_trl.workers.cores import default_workers, in_thread
from tfe_trl.workers.job import Job
from tfe_trl.workers.report import LATE, Report, summary

logger = logging.getLogger(__name__)


def verify_all(candidates: Sequence[Candidate | WholeProgram], **options: Any) -> list[Report]:
    """A report for each candidate, in order. The options are those of `verify_configs`."""
    return [summary(reports) for reports in verify_configs(candidates, **options)]


def verify_configs(
    candidates: Sequence[Candidate | WholeProgram],
    *,
    level: str = "quick",
    folder: Path | None = None,
    deadline: float | None = None,
) -> list[list[Report]]:
    """For each candidate, a report for each config, or each launch of a program. `folder` holds the caches.

    What is unfinished when `time.monotonic()` reaches `deadline` is a TIMEOUT.
    """
    if not candidates:
        return []
    caches = caches_in((folder or cache_folder()).absolute(), chosen_capacity(), level)
    jobs = [Job.of(each, caches, level, math.inf if deadline is None else deadline) for each in candidates]
    distinct = list(dict.fromkeys(jobs))
    if deadline is None:  # with one, the caller's order says what matters most
        # Slow kernels first. The rest are scattered, since near twins that ran together would wait for each other.
        distinct.sort(key=lambda job: (-job.source.count("dot("), hash(job)))
    answers: dict[Job, list[Report]] = {}
    if cluster.is_chosen():
        _on_cluster(distinct, answers)
    if waiting := [job for job in distinct if job not in answers]:
        answers.update(_on_this_host(waiting))
    return [[heed_alarms(report, caches.folder) for report in answers.get(job, [LATE])] for job in jobs]


def heed_alarms(report: Report, folder: Path) -> Report:
    """A kernel that a GPU has shown to be wrong never passes again."""
    if report.verdict == "PASS" and report.identity and alarms.is_raised(folder, report.identity):
        message = "Soundness alarm: this kernel was verified, but disagreed with the reference on a GPU."
        return replace(report, kind=Kind.ERROR, message=message)
    return report


def _on_this_host(jobs: list[Job]) -> Iterator[tuple[Job, list[Report]]]:
    sent = {job: replace(job, is_alone=len(jobs) == 1) for job in jobs}
    if len(jobs) == 1 and jobs[0].deadline == math.inf:  # joblib is slow to import, and a single job does not need it
        yield jobs[0], verify_job(sent[jobs[0]])
    elif time.monotonic() < jobs[0].deadline:
        yield from _in_time(_threads(), verify_job, sent)


def _on_cluster(jobs: list[Job], answers: dict[Job, list[Report]]) -> None:
    sent = {job: cluster.packed(job) for job in jobs}
    try:
        for job, parcel in _in_time(cluster.parallel(), cluster.verify_there, sent):
            answers[job] = [cluster.unpacked(report, text, job.caches.folder) for report, text in parcel]
    except TfeError:
        raise
    except Exception as error:
        cluster.disconnect()
        logger.warning("The cluster failed (%r), so the rest of this batch is verified on this host.", error)


def _threads() -> Any:
    """They are enough, since they only wait for workers."""
    import joblib

    backend, configured = joblib.parallel.get_active_backend()
    if not cluster.is_local(backend):
        return joblib.Parallel(default_workers(), backend="threading", batch_size=1, return_as="generator_unordered")
    streamed = "generator_unordered" if backend.supports_return_generator else "list"
    return joblib.Parallel(configured or default_workers(), prefer="threads", batch_size=1, return_as=streamed)


def _in_time(parallel: Any, work: Callable[[Any], Any], sent: dict[Job, Any]) -> Iterator[tuple[Job, Any]]:
    """The answers that come before the deadline, whatever the backend waits for. Its failure is raised after them."""
    from joblib import delayed

    jobs, left, arrived = list(sent), threading.Event(), dict[int, Any]()
    tasks = (delayed(_placed)(work, place, sent[job]) for place, job in enumerate(jobs) if not left.is_set())
    gathering = in_thread("tfe-batch", lambda: arrived.update(parallel(tasks)))
    try:
        wait([gathering], None if jobs[0].deadline == math.inf else max(0, jobs[0].deadline - time.monotonic()))
        is_over = gathering.done()
    finally:
        left.set()
    yield from ((jobs[place], answer) for place, answer in arrived.copy().items())
    if is_over:
        gathering.result()


def _placed(work: Callable[[Any], Any], place: int, job: Any) -> tuple[int, Any]:
    return place, work(job)
