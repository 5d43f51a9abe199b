"""Spreading jobs over workers with joblib. Isolation is the worker's job, so any backend is as safe as another."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfe_trl.pool import promotion
from tfe_trl.pool.client import borrowed_worker
from tfe_trl.pool.proving import proved
from tfe_trl.pool.report import Report
from tfe_trl.spec.encoding import dumps
from tfe_trl.spec.model import Spec
from tfe_trl.spec.project import cache_folder
from tfe_trl.store import alarms
from tfe_trl.verify.outcome import Kind

MAX_DEFAULT_WORKERS = 16


def verify_all(jobs: Sequence[tuple[str, Spec]], *, level: str = "quick", folder: Path | None = None) -> list[Report]:
    """A report for each (source, spec), in order. Equal jobs run once. `folder` holds the caches."""
    folder = (folder or cache_folder()).absolute()
    specs = {id(spec): spec for _, spec in jobs}
    spec_texts = {address: dumps(spec) for address, spec in specs.items()}
    pairs = [(source, spec_texts[id(spec)]) for source, spec in jobs]
    distinct = list(dict.fromkeys(pairs))
    requests = [{"source": source, "spec": spec, "level": level, "folder": str(folder)} for source, spec in distinct]
    reports = dict(zip(distinct, _run_all(requests), strict=True))
    return [heed_alarms(reports[pair], folder) for pair in pairs]


def heed_alarms(report: Report, folder: Path) -> Report:
    """A kernel that a GPU has shown to be wrong never passes again."""
    if report.verdict == "PASS" and report.identity and alarms.is_raised(folder, report.identity):
        message = "Soundness alarm: this kernel was verified, but disagreed with the reference on a GPU."
        return replace(report, kind=Kind.ERROR, message=message)
    return report


def _run_all(requests: list[dict[str, Any]]) -> list[Report]:
    if len(requests) <= 1:
        return [_run(request) for request in requests]

    import joblib  # slow to import, and a single job does not need it

    _, configured = joblib.parallel.get_active_backend()
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    n_jobs = configured or max(1, min(joblib.cpu_count() // ranks_here, MAX_DEFAULT_WORKERS))
    # Threads are enough: they only wait for workers.
    return joblib.Parallel(n_jobs, prefer="threads", batch_size=1)(map(joblib.delayed(_run), requests))


def _run(request: dict[str, Any]) -> Report:
    key = promotion.hub_key() if request["level"] == "quick" else None
    with borrowed_worker() as worker:
        start = time.perf_counter()
        fields = worker.run(request | {"level": "quick", "index_key": key})
        wanted = fields.pop("wanted", {})
        report = replace(Report(**fields), kind=Kind(fields["kind"]))
        if request["level"] != "quick" and report.kind == Kind.QUICK:
            report = proved(report, Path(request["folder"]), lambda: worker.run(request))
    if key and report.kind == Kind.QUICK and not report.cache_hit:
        promotion.offer(request, wanted)
    # A message may quote a lone surrogate, which no log could write.
    message = report.message.encode(errors="backslashreplace").decode()
    return replace(report, message=message, seconds=time.perf_counter() - start)
