"""Putting samples through the reward's gate, except those whose earlier result still holds."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import NamedTuple

from tfe_trl.certify.library import find_library
from tfe_trl.datasets_builder.baseline import baseline
from tfe_trl.datasets_builder.no_task import NoBaseline
from tfe_trl.datasets_builder.progress import progress
from tfe_trl.errors import TfeError
from tfe_trl.evaluation import results
from tfe_trl.evaluation.results import ACCIDENTS, Result
from tfe_trl.evaluation.results_file import ResultsFile
from tfe_trl.evaluation.rows import Sample
from tfe_trl.reward.gate import Gate
from tfe_trl.runs.scores import Rollout, Score
from tfe_trl.spec.encoding import dumps
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate
from tfe_trl.store import alarms
from tfe_trl.store.results import engine_version
from tfe_trl.store.table import fingerprint
from tfe_trl.workers import cluster, verify_all
from tfe_trl.workers.cores import default_workers
from tfe_trl.workers.sample import RIGHT, SPEC

logger = logging.getLogger(__name__)

ROWS_PER_WORKER, ROWS_ON_A_CLUSTER = 8, 512  # of a batch: workers idle at its end, and an interruption loses it


class Scored(NamedTuple):
    rollout: Rollout
    score: Score
    result: Result
    is_reused: bool = False


def score_all(samples: Sequence[Sample], gate: Gate, out: ResultsFile | None) -> list[Scored]:
    """In their order. Each batch is in `out` before the next begins."""
    specs = {sample.task.name: sample.task.spec for sample in samples}
    for sample in samples:
        gate.check_timeable(sample.task.spec, sample.is_program)
    judge = _judge(gate)
    baselines = _baselines(specs, gate) if gate.stopwatch else {}
    settings = {name: fingerprint(judge, dumps(spec), baselines.get(name, "")) for name, spec in specs.items()}
    all_inputs = [fingerprint(settings[sample.task.name], sample.digest) for sample in samples]
    if out:
        out.require_only(all_inputs)
    earlier = {result["inputs"]: result for result in (out.earlier if out else ()) if _still_holds(result, gate)}

    done, waiting = {}, []
    for sample, inputs in zip(samples, all_inputs, strict=True):
        name = sample.task.name
        rollout = Rollout(sample.answer.source, specs[name], baselines.get(name), sample.is_program)
        if result := earlier.get(inputs):
            done[sample.row] = Scored(rollout, results.as_score(result, rollout), result | {"row": sample.row}, True)
        else:
            waiting.append((sample, rollout, inputs))

    size = ROWS_ON_A_CLUSTER if cluster.is_chosen() else ROWS_PER_WORKER * default_workers()
    with progress("Scoring completions", len(waiting)) as advance:
        for start in range(0, len(waiting), size):
            batch = waiting[start : start + size]
            for (sample, rollout, inputs), score in zip(batch, gate.score([each[1] for each in batch]), strict=True):
                score = score.excused(sample.answer.excuse)
                done[sample.row] = Scored(rollout, score, results.of_score(sample, rollout, score, gate.level, inputs))
            if out:
                out.add(done[sample.row].result for sample, _, _ in batch)
            advance(len(batch))
    return [done[sample.row] for sample in samples]


def _judge(gate: Gate) -> str:
    """All that decides a result, other than its task and its completion."""
    parts = [engine_version(), gate.level, find_library().version if gate.level == "proof" else ""]
    if gate.stopwatch:  # only a timing tells which timer and card there are
        (probe,) = gate.score([Rollout(RIGHT, SPEC)])
        if probe.latency is None:
            raise TfeError(f"A right kernel cannot be timed; run `tfe-trl doctor`. It got: {probe.report.message}")
        parts += [probe.latency.timer, str(probe.latency.card)]
    return fingerprint(*parts)


def _baselines(specs: dict[str, Problem], gate: Gate) -> dict[str, str]:
    """Those that pass, since the gate would refuse a whole batch for one that does not."""
    sources, faults = {}, {}
    added = {name: "" for name, spec in specs.items() if spec.module}
    for name, spec in specs.items():
        if name in added:
            continue
        try:
            sources[name] = baseline(spec)
        except NoBaseline:
            faults[name] = "it has no baseline"
    reports = verify_all([Candidate.plain(specs[name], text) for name, text in sources.items()], folder=gate.folder)
    for name, report in zip(sources, reports, strict=True):
        if report.verdict != "PASS":
            faults[name] = f"its baseline is {report.verdict} {report.kind}"
    for name, fault in faults.items():
        logger.warning("No sample of %s counts as fast, since %s.", specs[name].key, fault)
    return added | {name: text for name, text in sources.items() if name not in faults}


def _still_holds(result: Result, gate: Gate) -> bool:
    """Not if the machine may have been at fault, or if a GPU has since shown the kernel to be wrong."""
    if "error" in result or result["kind"] in ACCIDENTS:
        return False
    if result["verdict"] != "PASS":
        return True
    return result["reward"] > 0 and not any(alarms.is_raised(gate.folder, each) for each in result["identities"])
