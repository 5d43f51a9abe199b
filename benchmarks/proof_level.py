"""What the proof level costs with an empty Lemma Hub, and what a warm one saves.

    python benchmarks/proof_level.py [TASK ...]

Each right kernel of the corpus is verified twice, back to back: once with empty caches, and once in a stream that
shares a hub with the task's earlier kernels. Kernels with the same TTIR count once. The stream's first kernel only
warms the hub. Times are of the whole verdict, the quick level included. "reported" is the sum of `lemma_saved_s`.
"""

from __future__ import annotations

import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tfe_trl.pool import Report, verify_all
from tfe_trl.proof.library import find_library

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from contracts import SPECS, corpus_cases

Stream = list[tuple[Report, Report]]  # each kernel's reports with an empty hub and with the shared one
COLUMNS = "{:<11} {:>7} {:>9} {:>8} {:>5} {:>9} {:>11} {:>11}"


def verify(source: str, task: str, level: str, folder: str) -> Report:
    return verify_all([(source, SPECS[task])], level=level, folder=Path(folder))[0]


def stream(task: str, sources: list[str]) -> Stream:
    pairs = []
    with TemporaryDirectory() as shared:
        for source in sources:
            with TemporaryDirectory() as empty:
                cold = verify(source, task, "proof", empty)
            if cold.kind == "PROVED" and cold.identity not in {earlier.identity for earlier, _ in pairs}:
                warm = verify(source, task, "proof", shared)
                assert warm.kind == "PROVED", warm.message
                pairs.append((cold, warm))
    return pairs


def row(name: str, streams: list[Stream]) -> str:
    colds = [cold for pairs in streams for cold, _ in pairs]
    later = [pair for pairs in streams for pair in pairs[1:]]
    if not later:
        return f"{name:<11} {len(colds):>7}"
    cold_seconds, warm_seconds = (sum(report.seconds for report in side) for side in zip(*later, strict=True))
    hits, new = sum(warm.lemma_hits for _, warm in later), sum(warm.lemmas_new for _, warm in later)
    return COLUMNS.format(
        name,
        len(colds),
        f"{statistics.median(cold.seconds for cold in colds):.1f}",
        max(cold.details["lean_peak_bytes"] for cold in colds) >> 20,
        f"{hits / max(1, hits + new):.0%}",
        f"{cold_seconds / warm_seconds:.2f}×",
        f"{cold_seconds - warm_seconds:.1f}",
        f"{sum(warm.lemma_saved_s for _, warm in later):.1f}",
    )


def main(tasks: list[str]) -> None:
    find_library().compiled()
    with TemporaryDirectory() as folder:
        verify("", tasks[0], "quick", folder)  # starts the worker
    right = [case for case in corpus_cases() if case["label"] == "right"]
    print(COLUMNS.format("task", "kernels", "median s", "peak MB", "hits", "speed-up", "measured s", "reported s"))
    streams = []
    for task in tasks:
        streams.append(stream(task, [case["source"] for case in right if case["spec"] is SPECS[task]]))
        print(row(task, streams[-1:]), flush=True)
    print(row("all", streams))


if __name__ == "__main__":
    main(sys.argv[1:] or list(SPECS))
