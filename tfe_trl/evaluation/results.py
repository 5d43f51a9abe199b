"""One row's result, as `--out` stores it, and the way back to its score."""

from __future__ import annotations

import json
from typing import Any

from tfe_trl.evaluation.rows import BadRow, Sample
from tfe_trl.printable import printable
from tfe_trl.runs.scores import Latency, Rollout, Score
from tfe_trl.spec.solution import Candidate
from tfe_trl.verdicts import Kind
from tfe_trl.workers import Report

Result = dict[str, Any]

ACCIDENTS = (Kind.TIMEOUT, Kind.ERROR)  # these may say more about the machine than about the kernel
_REPORTED = ("line", "counterexample", "holds_when", "text", "config")


def of_score(sample: Sample, rollout: Rollout, score: Score, level: str, inputs: str) -> Result:
    report, latency = score.report, score.latency
    result = {
        "row": sample.row,
        "key": sample.task.spec.key,
        "family": sample.task.spec.family,
        "level": level,
        "verdict": report.verdict,
        "kind": report.kind,
        "message": printable(report.message),
        **{name: getattr(report, name) for name in _REPORTED},
        "reward": score.reward,
        "speedup": score.reward if latency and rollout.baseline is not None else None,
        "latency_us": latency and latency.microseconds,
        "timer": latency and latency.timer,
        "card": latency and latency.card,
        "identities": [each.identity for each in (report, *(config for config, _ in score.configs)) if each.identity],
        "inputs": inputs,
    }
    return dict(json.loads(json.dumps(result), parse_constant=str))  # strict JSON has no NaN or Infinity


def of_bad_row(row: BadRow) -> Result:
    spec = row.task and row.task.spec
    return {"row": row.row, "key": spec and spec.key, "family": spec and spec.family, "error": printable(row.fault)}


def as_score(result: Result, rollout: Rollout) -> Score:
    """With all that the journal keeps."""
    identity = next(iter(result["identities"]), None)
    reported = {name: result[name] for name in _REPORTED}
    report = Report(Kind(result["kind"]), result["message"], **reported, identity=identity, cache_hit=True)
    latency = Latency(result["latency_us"], result["timer"], result["card"]) if result["latency_us"] else None
    return Score(report, Candidate.plain(rollout.spec, rollout.source, report.config), result["reward"], latency)
