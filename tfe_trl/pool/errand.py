"""One source, from the caller's side: each of its launches goes to a worker and, at the proof level, on to Lean."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from tfe_trl.pool import configs, promotion
from tfe_trl.pool.client import borrowed_worker
from tfe_trl.pool.cores import default_workers, free_core, has_spare_core
from tfe_trl.pool.proving import head_start, proved
from tfe_trl.pool.report import LATE, Report
from tfe_trl.spec.encoding import dumps, loads
from tfe_trl.spec.model import Spec
from tfe_trl.store.claims import claimed
from tfe_trl.verify.outcome import Kind

PROOF_PATIENCE_SECONDS = 120.0

_load_spec = lru_cache(maxsize=256)(loads)


def verify_source(request: dict[str, Any]) -> list[Report]:
    """A report for each config; only one if it has no autotune, or if that is refused.

    Only a worker parses a source. So a first job learns the configs, and judges the task's own launch if it is one.
    """
    first = _verify_launch(request)
    if not first.written_configs:
        return [first]

    def follow(step: Report | Spec) -> Report:
        if isinstance(step, Report):
            return step
        return configs.named(_verify_launch(request | {"spec": dumps(step)}), step)

    with ThreadPoolExecutor(default_workers() if request.get("alone") else 1) as threads:
        return list(threads.map(follow, configs.plan(request["source"], _load_spec(request["spec"]), first)))


def _verify_launch(request: dict[str, Any]) -> Report:
    try:
        return _attempt(request)
    except (OSError, MemoryError) as error:  # a full disk, say, must cost the sample and not the run
        return Report(Kind.ERROR, f"The machine failed the verifier: {error!r}.")


def _attempt(request: dict[str, Any]) -> Report:
    folder = Path(request["folder"])
    key = promotion.hub_key() if request["level"] == "quick" else None
    spare_core = request.get("alone") and has_spare_core()
    early = spare_core and request["level"] != "quick"
    with free_core(folder), borrowed_worker() as worker, head_start(request) if early else nullcontext() as begun:
        start = time.perf_counter()
        fields = worker.run(request | {"level": "quick", "index_key": key, "spare_core": spare_core})
        wanted = fields.pop("wanted", {})
        report = replace(Report(**fields), kind=Kind(fields["kind"]))
        if request["level"] != "quick" and report.kind == Kind.QUICK:
            with claimed(folder, f"proof of {report.identity}", PROOF_PATIENCE_SECONDS):
                report = proved(report, folder, lambda: worker.run(request), begun)
    if report.kind == Kind.TIMEOUT and time.monotonic() >= (request.get("deadline") or float("inf")):
        return LATE
    if key and report.kind == Kind.QUICK and not report.cache_hit:
        promotion.offer(request | {"deadline": None}, wanted)
    # A message may quote a lone surrogate, which no log could write.
    message = report.message.encode(errors="backslashreplace").decode()
    return replace(report, message=message, seconds=time.perf_counter() - start)
