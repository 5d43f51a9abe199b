"""One job, as a worker's child runs it: read, translate, look up, judge, and point at the line."""

from __future__ import annotations

from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from tfe_trl.kernel import frontend
from tfe_trl.kernel.errors import InvalidKernel, KernelError
from tfe_trl.kernel.source import read_kernel
from tfe_trl.pool import rehearsal
from tfe_trl.pool.report import Report
from tfe_trl.spec.encoding import dumps, loads
from tfe_trl.store.results import ResultsCache, engine_version, kernel_identity
from tfe_trl.verify.engine import judge
from tfe_trl.verify.outcome import Kind

QUOTED_CHARACTERS = 160

_load_spec = lru_cache(maxsize=256)(loads)


def warm_up() -> None:
    """Pay for lazy imports and first calls once, in the worker, and not in each child."""
    engine_version()
    frontend.warm_up()
    spec = loads(dumps(rehearsal.SPEC))
    for source in rehearsal.KERNELS:
        judge(frontend.translate(read_kernel(source, spec), spec), spec)


def remember(request: dict[str, Any]) -> None:
    """Runs in the worker after a job, so that later children inherit its decoded spec."""
    _load_spec(request["spec"])


def handle(request: dict[str, Any]) -> dict[str, Any]:
    report = _verify(request["source"], request["spec"], request["level"], ResultsCache(Path(request["folder"])))
    return asdict(_pointed(report, request["source"]))


def _verify(source: str, spec_text: str, level: str, cache: ResultsCache) -> Report:
    spec, text = _load_spec(spec_text), None
    try:
        kernel = read_kernel(source, spec)
        text = kernel.text
        translation = frontend.translate(kernel, spec)
    except KernelError as error:
        kind = Kind.INVALID if isinstance(error, InvalidKernel) else Kind.UNSUPPORTED
        return Report(kind, str(error), error.line, text=text)

    identity = kernel_identity(spec_text, translation.digest)
    cached = cache.outcome(identity, level)
    outcome = cached or judge(translation, spec)
    if cached is None:
        cache.keep_outcome(identity, level, outcome)
    return Report(
        outcome.kind,
        outcome.message,
        next((op.line for op in translation.program.walk() if op.position == outcome.position), None),
        outcome.counterexample,
        outcome.holds_when,
        outcome.details,
        text,
        translation.digest,
        identity,
        cache_hit=cached is not None,
    )


def _pointed(report: Report, source: str) -> Report:
    """With the line in the counterexample, and quoted in the message."""
    if report.counterexample is not None:
        report = replace(report, counterexample=report.counterexample | {"line": report.line})
    lines = source.replace("\r\n", "\n").replace("\r", "\n").split("\n")  # as Python counts them
    if report.line is None or not 1 <= report.line <= len(lines):
        return report
    quoted = lines[report.line - 1].strip()[:QUOTED_CHARACTERS]
    return replace(report, message=f"{report.message}\nLine {report.line}: {quoted}")
