"""Time the verdict on each right program of the corpus beside Triton's own uncached compile of its kernels.

    python -m benchmarks.program_speed

A program is verified by a warm worker with empty caches. Its kernels are compiled once for each set of constants and
options that it launches them with, over all its shapes and configs. Exits 1 if the target is missed.
"""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import triton

from benchmarks.verifier_speed import compile_seconds, misses, seconds, without_caches
from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.answer.program.plan import plan_program
from tfe_trl.datasets_builder.added.problem_file import code_in
from tfe_trl.datasets_builder.added.task import task_of
from tfe_trl.spec.solution import Candidate, Solution, WholeProgram
from tfe_trl.workers import verify_all
from tfe_trl.workers.report import Report

ROOT = Path(__file__).parents[1] / "tests/corpus/programs"


@dataclass(frozen=True)
class Row:
    file: str
    verdict: str
    compile: float
    verify: float

    @property
    def ratio(self) -> float:
        return self.verify / self.compile


def right_programs() -> Iterator[tuple[str, WholeProgram]]:
    for index in sorted(ROOT.glob("*/index.jsonl")):
        with code_in(index.with_name("problem.py")) as code:
            task = task_of(f"corpus@1.0:{index.parent.name}", code)
        for case in map(json.loads, index.read_text().splitlines()):
            if case["label"] == "right":
                yield case["file"], WholeProgram(task, (ROOT / case["file"]).read_text())


def kernels_of(program: WholeProgram) -> list[Candidate]:
    """Launches that differ only in their grid or their shapes share a binary."""
    steps = (each.step for planned in plan_program(program.source, program.problem) for each in planned.steps)
    launches = (Candidate(program.problem, step) for step in steps if isinstance(step, Solution))
    return list({(read_kernel(x).text, *x.constexprs.items(), *x.launch.config.items()): x for x in launches}.values())


def measure(file: str, program: WholeProgram, folder: Path) -> Row:
    reports: list[Report] = []
    compiling = sum(map(compile_seconds, kernels_of(program)))
    verifying = seconds(lambda: reports.extend(verify_all([program], folder=folder)))
    return Row(file, reports[0].verdict, compiling, verifying)


def main() -> int:
    programs = list(right_programs())
    with without_caches() as scratch:
        measure(*programs[0], scratch / "warm-up")
        rows = [measure(file, program, scratch / file) for file, program in programs]
    for row in sorted(rows, key=lambda row: row.ratio):
        print(f"{row.file:44} {row.ratio:6.2f}   {row.verify:5.2f} s / {row.compile:5.2f} s   {row.verdict}")
    passed = sum(row.verdict == "PASS" for row in rows)
    print(f"{len(rows)} programs, of which {passed} pass; Triton {triton.__version__}")
    return int(misses([("right programs, verify / compile", statistics.median(row.ratio for row in rows), "<=", 2)]))


if __name__ == "__main__":
    sys.exit(main())
