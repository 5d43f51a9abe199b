"""Time the verifier beside Triton's own uncached compile of the same kernels, which any test-based reward pays.

    python benchmarks/verifier_speed.py [--fresh]

Each corpus kernel is compiled, verified by a warm worker with empty caches, and verified again with other names and
comments. Then the prover alone is timed on tasks that are ten times as large. Exits 1 if a target is missed.
"""

from __future__ import annotations

import ast
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
import triton

from tfe_trl.answer.kernel.refusals import KernelError
from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.spec.problem import Problem
from tfe_trl.triton_ir import compiler
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.verifier.prove.prover import prove
from tfe_trl.workers import verify_all

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from contracts import corpus_cases, every_case, restated

from tfe_trl.spec.solution import Candidate

Figure = tuple[str, float, str, float]  # a name, a value, "<=" or ">=", and a target
LOOPS_OVER = {"add_norm/recompute.py": "H", "loss/online_lanes.py": "V", "matmul/plain.py": "K"}


@dataclass(frozen=True)
class Row:
    file: str
    right: bool
    compile: float
    first: float
    again: float


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def renamed(source: str) -> str:
    """The same kernel with another comment, layout and local names."""
    module = ast.parse(source)
    for function in (node for node in module.body if isinstance(node, ast.FunctionDef)):
        names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
        local = {name.id for name in names if isinstance(name.ctx, ast.Store)} - {a.arg for a in function.args.args}
        for name in names:
            name.id = f"my_{name.id}" if name.id in local else name.id
    return f"# once more\n{ast.unparse(module)}\n"


def compile_seconds(candidate: Candidate) -> float:
    """Raises `KernelError`."""
    compilable, _ = compiler.front_end(read_kernel(candidate))
    return seconds(lambda: triton.compile(compilable, compiler.GPU, compiler.option_values(candidate.launch)))


@contextmanager
def without_caches() -> Iterator[Path]:
    """Triton compiles every time. The verifier's caches go below the folder that this gives."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"TRITON_CACHE_DIR": scratch, "TRITON_ALWAYS_COMPILE": "1"}
        yield Path(scratch)


def misses(figures: list[Figure]) -> bool:
    """Prints each beside its target."""
    missed = [name for name, value, sense, target in figures if (value > target if sense == "<=" else value < target)]
    for name, value, sense, target in figures:
        print(f"{name:44} {value:6.2f}   target {sense} {target}{'   MISSED' * (name in missed)}")
    return bool(missed)


def measure(case: dict[str, Any], folder: Path) -> Row | None:
    source, spec = case["source"], case["spec"]
    try:
        compiling = compile_seconds(Candidate.plain(spec, source))
    except KernelError:
        return None
    repeat = renamed(source)
    return Row(
        case["file"],
        case["label"] == "right",
        compiling,
        seconds(lambda: verify_all([Candidate.plain(spec, source)], folder=folder)),
        seconds(lambda: verify_all([Candidate.plain(spec, repeat)], folder=folder)),
    )


def peak_bytes(cases: list[dict[str, Any]], folder: Path) -> int:
    """The largest peak resident size of a worker or of any child of one, while they verify these."""
    peak = 0
    with ThreadPoolExecutor(1) as thread:
        candidates = [Candidate.plain(case["spec"], case["source"]) for case in cases]
        running = thread.submit(verify_all, candidates, folder=folder)
        while not wait([running], timeout=0.02).done:
            for process in psutil.Process().children(recursive=True):
                with suppress(OSError, IndexError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = max(peak, 1024 * int(status.split("VmHWM:")[1].split()[0]))
        running.result()
    return peak


def prover_seconds(source: str, spec: Problem) -> float:
    program = translate(read_kernel(Candidate.plain(spec, source))).program
    attempt = prove(program, Candidate.plain(spec))
    if attempt.leads or attempt.unsupported:
        raise SystemExit(f"A kernel of {spec.key} is not proved at this size, so its time would mean nothing.")
    return min(seconds(lambda: prove(program, Candidate.plain(spec))) for _ in range(5))


def with_domain(spec: Problem, name: str, hi: int) -> Problem:
    return replace(spec, domains={**spec.domains, name: replace(spec.domains[name], hi=hi, timing=min(hi, 1024))})


def growth(cases: dict[str, dict[str, Any]]) -> Iterator[float]:
    """The prover's time on a task over its time on one with a tenth of the tokens, or of the reduction length."""
    pairs = [(file, with_domain(cases[file]["spec"], "M", 6553), cases[file]["spec"]) for file in LOOPS_OVER]
    for file, name in (("attention/flash.py", "M"), ("softmax/online_lanes.py", "N")):
        spec = cases[file]["spec"]
        pairs.append((file, with_domain(spec, name, spec.domains[name].hi // 10), spec))
    for file, name in LOOPS_OVER.items():
        small = with_domain(cases[file]["spec"], "M", 4096)  # so that int32 offsets still reach every element
        pairs.append((file, small, restated(small, constexprs={**small.constexprs, name: 10 * small.constexprs[name]})))
    for file, small, large in pairs:
        yield prover_seconds(cases[file]["source"], large) / prover_seconds(cases[file]["source"], small)


def main(cases: list[dict[str, Any]]) -> int:
    with without_caches() as scratch:
        measure(cases[0], scratch / "warm-up")
        rows = [row for case in cases if (row := measure(case, scratch / "cache"))]
        slowest = sorted(rows, key=lambda row: -row.first)[:20]
        heaviest = [case for case in cases if case["file"] in {row.file for row in slowest}]
        peak = peak_bytes(heaviest, scratch / "memory")  # in a pass of its own, since watching takes time

    def median(ratio: Callable[[Row], float], right: bool) -> float:
        return statistics.median(ratio(row) for row in rows if row.right == right)

    figures: list[Figure] = [
        ("right kernels, verify / compile", median(lambda row: row.first / row.compile, True), "<=", 2),
        ("wrong kernels, verify / compile", median(lambda row: row.first / row.compile, False), "<=", 1),
        ("95th percentile, seconds", statistics.quantiles([row.first for row in rows], n=20)[-1], "<=", 3),
        ("right kernels, first / repeat", median(lambda row: row.first / row.again, True), ">=", 5),
        ("wrong kernels, first / repeat", median(lambda row: row.first / row.again, False), ">=", 5),
        ("largest worker process, GB", peak / 1e9, "<=", 1),
        ("prover at ten times the size, worst ratio", max(growth({c["file"]: c for c in cases})), "<=", 1.5),
    ]
    print(f"{len(rows)} kernels, Triton {triton.__version__}")
    missed = misses(figures)
    print("slowest: " + ", ".join(f"{row.file} {row.first:.1f} s" for row in slowest[:5]))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(every_case() if "--fresh" in sys.argv[1:] else corpus_cases()))
