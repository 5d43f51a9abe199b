"""Judge public answers to KernelBench's problems, and hold each verdict against a GPU.

    python -m benchmarks.audit ANSWERS.jsonl.gz OUT.jsonl [--every N] [--time N]

A row of ANSWERS has `problem`, `reference` (a problem file, which is run) and `answers`, each with `id`, `code` and
`passed_tests`. The problems are added with `--library all --tf32`. On a GPU, every config of every PASS is run and
compared with the problem's own code, and each counterexample's script is run. `--time N` has the reward time N of them.
"""

from __future__ import annotations

import argparse
import gzip
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from tfe_trl.answer.kernel.source import cleaned
from tfe_trl.datasets_builder.added.adding import add_files
from tfe_trl.reward.contest import Contest
from tfe_trl.reward.gate import Gate
from tfe_trl.reward.timing import SoundnessAlarm, TimingJob
from tfe_trl.reward.timing.agreement import run_binaries
from tfe_trl.reward.timing.floor import Memory, floor_us
from tfe_trl.runs.scores import Rollout, Score
from tfe_trl.triton_ir.launch import compile_launches
from tfe_trl.verifier.refute.script import counterexample_script
from tfe_trl.workers.cores import default_workers

Row = dict[str, Any]
_SCRIPT_OUTCOMES = {0: "not shown", 1: "shown"}


def load(problems: list[Row], folder: Path) -> list[tuple[Row, Rollout | None]]:
    files = [folder / f"p{number}.py" for number in range(len(problems))]
    for file, problem in zip(files, problems, strict=True):
        file.write_text(problem["reference"])
    specs = add_files(files, "audit", "all", True, lambda file, why: print(f"{file.name}: {why}", file=sys.stderr))
    by_stem = {spec.key.rpartition(":")[2]: spec for spec in specs}
    print(f"Tasks: {len(specs)} of {len(problems)}")
    return [
        (
            {"problem": problem["problem"], "id": answer["id"], "passed_tests": answer["passed_tests"]},
            Rollout(answer["code"], by_stem[file.stem], is_program=True) if file.stem in by_stem else None,
        )
        for file, problem in zip(files, problems, strict=True)
        for answer in problem["answers"]
    ]


def agreement(job: TimingJob) -> str:
    candidate, shape = job.candidate, job.candidate.timing_shape
    try:
        checked = run_binaries(compile_launches(candidate, str(job.digest), shape), candidate, shape)
        floor_us(candidate.problem, shape, checked.tensors, Memory.of_current_gpu())
        return "agrees"
    except SoundnessAlarm as alarm:
        return f"DISAGREES: {alarm}"
    except Exception as error:
        return f"not run: {error!r:.300}"
    finally:
        torch.cuda.empty_cache()


def replay(score: Score, file: Path) -> str:
    assert score.report.counterexample
    file.write_text(counterexample_script(cleaned(score.candidate), score.report.counterexample))
    done = subprocess.run([sys.executable, file], capture_output=True, text=True)
    return f"{_SCRIPT_OUTCOMES.get(done.returncode, 'not run')}: {(done.stdout or done.stderr[-300:]).strip()}"


def hold_against_gpu(judged: list[tuple[Row, Rollout, Score]], folder: Path) -> None:
    workers = max(1, default_workers() // 2)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn) as processes, ThreadPoolExecutor(workers) as threads:
        runs, scripts = [], []
        for number, (row, rollout, score) in enumerate(judged):
            if score.report.verdict == "PASS":
                subjects = Contest.of([report for report, _ in score.configs], rollout.spec).subjects
                runs.append((row, [(subject.job, processes.submit(agreement, subject.job)) for subject in subjects]))
            elif score.report.counterexample:
                scripts.append((row, threads.submit(replay, score, folder / f"fault{number}.py")))
    for row, script in scripts:
        row["gpu"] = script.result()
    for row, jobs in runs:
        # The largest may have had no room beside the others.
        found = (agreement(job) if "OutOfMemory" in future.result() else future.result() for job, future in jobs)
        row["gpu"] = min(found, key="agrees".__eq__)


def time_some(judged: list[tuple[Row, Rollout, Score]], count: int) -> None:
    passed = [(row, rollout) for row, rollout, score in judged if score.report.verdict == "PASS"]
    chosen = passed[:: max(1, len(passed) // count)][:count]
    scores = Gate("quick", 0, "gpu").score([Rollout(x.source, x.spec, "", True) for _, x in chosen])
    for (row, _), score in zip(chosen, scores, strict=True):
        row |= {"speedup": score.reward, "latency_us": score.latency and score.latency.microseconds}
    speedups = [score.reward for score in scores if score.latency]
    faster = sum(speedup > 1 for speedup in speedups)
    print(
        f"Timed {len(speedups)} of {len(chosen)}: median speed-up {statistics.median(speedups):.2f}, {faster} above 1"
    )


def summarise(rows: list[Row]) -> None:
    for passed_tests in (True, False):
        own = [row for row in rows if row["passed_tests"] == passed_tests]
        print(f"\n{len(own)} answers that {'passed' if passed_tests else 'failed'} their tests")
        outcomes = Counter((row["kind"], row.get("fault") or "", row.get("gpu", "").partition(":")[0]) for row in own)
        for (kind, fault, on_gpu), count in sorted(outcomes.items()):
            print(f"{count:5}  {kind:12}{fault:16}{on_gpu}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every nth problem")
    parser.add_argument("--time", type=int, default=0)
    options = parser.parse_args()
    with gzip.open(options.answers, "rt") as lines:
        problems = [json.loads(line) for line in lines][:: options.every]
    with TemporaryDirectory() as name:
        os.environ["TFE_PROJECT"] = name
        answers = load(problems, Path(name))
        rows = [row | {"kind": "NO TASK"} for row, _ in answers]
        tasks = [(row, rollout) for row, (_, rollout) in zip(rows, answers, strict=True) if rollout]
        scores = Gate("quick", 0, None).score([rollout for _, rollout in tasks])
        judged = [(row, rollout, score) for (row, rollout), score in zip(tasks, scores, strict=True)]
        for row, _, score in judged:
            report, fault = score.report, (score.report.counterexample or {}).get("fault")
            row |= {"kind": report.kind, "fault": fault, "message": report.message, "seconds": round(report.seconds, 1)}
        try:
            if torch.cuda.is_available():
                hold_against_gpu(judged, Path(name))
            if options.time:
                time_some(judged, options.time)
        finally:
            options.out.write_text("".join(json.dumps(row) + "\n" for row in rows))
            summarise(rows)


if __name__ == "__main__":
    main()
