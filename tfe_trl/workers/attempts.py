"""One job, from the caller's side: each of its configs goes to a worker and, at the proof level, on to Lean."""

from __future__ import annotations

import logging
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from tfe_trl.errors import TfeError
from tfe_trl.spec.solution import Candidate
from tfe_trl.spec.tuning import objection, spelled
from tfe_trl.store.claims import claimed
from tfe_trl.store.results import results_key
from tfe_trl.verdicts import Kind
from tfe_trl.workers import sample
from tfe_trl.workers.background_lean import backlog, hub_key
from tfe_trl.workers.cores import default_workers, free_core, has_spare_core
from tfe_trl.workers.job import Caches, Job
from tfe_trl.workers.pool import Worker, borrowed_worker
from tfe_trl.workers.programs import verify_program
from tfe_trl.workers.proving import early_proof, proved
from tfe_trl.workers.report import LATE, Report, pointed

PROOF_PATIENCE_SECONDS = 120.0

logger = logging.getLogger(__name__)


def caches_in(folder: Path, capacity: int | None, level: str) -> Caches:
    """With the keys of this host's user."""
    return Caches(folder, capacity, results_key(), hub_key() if level == "quick" else None)


def verify_job(job: Job) -> list[Report]:
    """A report for each config; only one if it has no autotune, or if that is refused.

    Only a worker parses a source. So a first job learns the configs, and judges the job's own launch if it is one.
    """
    if job.launch is None:
        return verify_program(job, _verify_launch)
    first = _verify_launch(job)
    if not first.written_configs:
        return [first]
    candidate, launches = job.candidate(), {}
    for written in first.written_configs:
        if reason := objection(candidate.problem, written["values"]):
            return [pointed(Report(Kind.INVALID, reason, written["line"], seconds=first.seconds), job.source)]
        tuned = candidate.configured(written["values"])
        launches[spelled(tuned.launch.config)] = tuned

    def verify(tuned: Candidate) -> Report:
        report = first if tuned == candidate else _verify_launch(replace(job.for_another(tuned), is_alone=job.is_alone))
        return _with_config(report, tuned.launch.config)

    with ThreadPoolExecutor(default_workers() if job.is_alone else 1) as threads:
        return list(threads.map(verify, launches.values()))


def _with_config(report: Report, config: dict[str, int]) -> Report:
    return replace(
        report,
        config=config,
        message=report.message if report.verdict == "PASS" else f"With {spelled(config)}: {report.message}",
        counterexample=report.counterexample and report.counterexample | {"config": config},
    )


def _verify_launch(job: Job) -> Report:
    """An accident counts against a kernel only if it recurs on a new worker, and a right kernel meets none there."""
    with free_core(job.caches.folder), borrowed_worker() as worker:
        first = report = _attempt(replace(job, is_alone=job.is_alone and has_spare_core()), worker)
        if first.is_accident:
            report = _attempt(replace(job, is_alone=False), worker)
            if report.is_accident:
                _require_working(job, worker)
            outcome = f"{report.verdict} {report.kind}"
            logger.warning("A kernel was sent to a new worker after %r, and is %s.", first.message, outcome)
    return report


def _require_working(job: Job, worker: Worker) -> None:
    unseen = replace(sample.SPEC, key=f"{sample.SPEC.key}_{secrets.token_hex(4)}")  # so that no cache answers
    report = _attempt(job.for_another(Candidate.plain(unseen, sample.RIGHT)), worker)
    if report.verdict != "PASS" and report is not LATE:
        raise TfeError(
            "The verifier fails on a kernel that is known to be right, so no kernel can be judged here; check memory, "
            f"disk and `tfe-trl doctor`. It said: {report.message}"
        )


def _attempt(job: Job, worker: Worker) -> Report:
    start = time.perf_counter()
    try:
        report = _at_quick_level(job, worker) if job.level == "quick" else _at_proof_level(job, worker)
    except (OSError, MemoryError) as error:
        report = Report(Kind.ERROR, f"The machine failed the verifier: {error!r}.", is_accident=True)
    if report.kind == Kind.TIMEOUT and time.monotonic() >= job.deadline:
        return LATE
    # A message may quote a lone surrogate, which no log could write.
    message = report.message.encode(errors="backslashreplace").decode()
    return replace(report, message=message, seconds=time.perf_counter() - start)


def _at_quick_level(job: Job, worker: Worker) -> Report:
    answer = worker.run(job)
    if job.caches.index_key and answer.report.kind == Kind.QUICK and not answer.report.cache_hit:
        backlog.add(job, answer.wanted_lemmas)
    return answer.report


def _at_proof_level(job: Job, worker: Worker) -> Report:
    with early_proof(job) if job.is_alone else nullcontext() as begun:
        report = worker.run(replace(job, level="quick")).report
        if report.kind != Kind.QUICK:
            return report
        with claimed(job.caches.folder, f"proof of {report.identity}", PROOF_PATIENCE_SECONDS):
            report = proved(report, job, worker, begun)
    return replace(report, is_accident=report.kind in (Kind.ERROR, Kind.TIMEOUT))  # Lean's limit is by the clock
