"""Judge mutants of the corpus's right kernels, and run each that passes against a separate reference.

    python -m benchmarks.mutation --count 3000 --workers 16 --out mutation-report
    python -m benchmarks.mutation --count 1000 --workers 16 --only-rounding

Runs on a GPU if there is one, else in Triton's interpreter at small shapes. Exits 1 if a passing mutant differs.
"""

import argparse
import json
import random
import sys
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import torch

from benchmarks.mutation import floats
from benchmarks.mutation.mutants import mutants
from benchmarks.mutation.oracle import Kernel, differences
from benchmarks.mutation.tasks import TASKS
from benchmarks.mutation.verdicts import judged

COLUMNS = ("PASS", "UNSAFE", "MISMATCH", "NUMERICS", "UNKNOWN")


def options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--count", type=int, default=3000, help="distinct mutants that compile")
    parser.add_argument("--controls", type=int, default=150, help="rejected mutants to run, to show what the run sees")
    parser.add_argument("--only-rounding", action="store_true", help="only edits of precision and of algebraic form")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--judge-seconds", type=float, default=float("inf"), help="stop judging early, and run those")
    parser.add_argument("--out", type=Path, help="a folder for mutants.jsonl: each mutant, its verdict and its run")
    return parser.parse_args()


def column(report):
    return str(report.kind if report.verdict == "FAILED" else report.verdict)


def print_table(results):
    counts = Counter((kind, column(report)) for mutant, report in results for kind in (mutant.kind, "all"))
    print(f"{'mutation':12}" + "".join(f"{name:>10}" for name in (*COLUMNS, "total")))
    for kind in [*sorted({mutant.kind for mutant, _ in results}), "all"]:
        row = [counts[kind, name] for name in COLUMNS]
        print(f"{kind:12}" + "".join(f"{count:10}" for count in (*row, sum(row))))
    print("UNKNOWN by kind:", dict(Counter(str(report.kind) for _, report in results if report.verdict == "UNKNOWN")))


def choose_controls(results, count, device, seed):
    """Rejected mutants. A GPU gets none that is known to be unsafe, or whose loop might not end."""
    rejected = [(mutant, report) for mutant, report in results if report.verdict == "FAILED"]
    if device != "cpu":
        rejected = [(m, report) for m, report in rejected if report.kind != "UNSAFE" and "while " not in m.source]
    return random.Random(seed).sample(rejected, min(count, len(rejected)))


def save(folder, results, runs):
    if folder is None:
        return
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "mutants.jsonl").open("w") as file:
        for mutant, report in results:
            outcome = {"verdict": column(report), "message": report.message, "ran": mutant in runs}
            print(json.dumps(asdict(mutant) | outcome | {"difference": runs.get(mutant)}), file=file)


def main():
    args = options()
    sys.stdout.reconfigure(line_buffering=True)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    start = time.monotonic()
    kinds = floats.KINDS if args.only_rounding else None
    results = judged(mutants(args.tasks, args.seed, kinds), args.count, args.workers, args.judge_seconds)
    origins = len({mutant.origin for mutant, _ in results})
    print(f"{len(results)} distinct mutants of {origins} kernels judged in {time.monotonic() - start:.0f} s")
    print_table(results)
    save(args.out, results, {})

    passing = [mutant for mutant, report in results if report.verdict == "PASS"]
    controls = choose_controls(results, args.controls, device, args.seed)
    chosen = passing + [mutant for mutant, _ in controls]
    start = time.monotonic()
    kernels = [Kernel(mutant.task, mutant.source, mutant.kind in floats.KINDS) for mutant in chosen]
    runs = dict(zip(chosen, differences(kernels, device, args.workers), strict=True))
    save(args.out, results, runs)

    differing = [mutant for mutant in passing if runs[mutant]]
    for mutant in differing:
        print(f"PASSED AND DIFFERS {mutant.origin} ({mutant.kind}) {mutant.change}\n    {runs[mutant]}")
    where = "Triton's interpreter" if device == "cpu" else torch.cuda.get_device_name()
    print(f"Run on {where} in {time.monotonic() - start:.0f} s")
    print(f"Passing mutants that differ: {len(differing)} of {len(passing)}")
    for kind, total in sorted(Counter(column(report) for _, report in controls).items()):
        flagged = sum(bool(runs[mutant]) for mutant, report in controls if report.kind == kind)
        print(f"Sampled {kind} mutants that differ: {flagged} of {total}")
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main())
