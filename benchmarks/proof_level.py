"""What the proof level costs with an empty Lemma Hub, and what a warm one saves.

    python benchmarks/proof_level.py [--warm others|task|earlier] [--no-held-out] [TASK ...]

The stream of a task is every right kernel of the three corpora that gets a proof; those with one TTIR count once.
Each is verified with empty caches, and then with a hub that has seen other kernels and never this one:

    others   all the other kernels of the run
    task     the other kernels of its task
    earlier  those of its task that come before it; the first is left out

Times are of the whole verdict, the quick level included, in a process that has verified a kernel before. "reported" is
the sum of `lemma_saved_s`. Run it on an idle machine. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import sqlite3
import statistics
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tfe_trl.pool import Report, verify_all

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from contracts import CORPUS, SPECS, corpus_cases, every_case

HUB = "lemmas-v1.sqlite"
SEEN = {"others": "kernel != :kernel", "task": "kernel != :kernel AND task = :task"}
SEEN["earlier"] = "kernel < :kernel AND task = :task"
COLUMNS = "{:<11} {:>7} {:>9} {:>7} {:>7} {:>5} {:>9} {:>11} {:>11} {:>8}"


@dataclass
class Run:
    report: Report
    seconds: float


@dataclass
class Kernel:
    task: str
    source: str
    cold: Run
    warm: Run | None = None


def verify(source: str, task: str, folder: Path) -> Run:
    start = time.perf_counter()
    (report,) = verify_all([(source, SPECS[task])], level="proof", folder=folder)
    return Run(report, time.perf_counter() - start)


class Archive:
    """The lemmas that each kernel left in its empty hub, from which any warm hub is put together."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def keep(self, kernel: int, task: str, folder: Path) -> None:
        with closing(sqlite3.connect(self._file)) as archive, archive:
            archive.execute("ATTACH ? AS hub", (str(folder / HUB),))
            self._schema = archive.execute("SELECT sql FROM hub.sqlite_schema WHERE type = 'table'").fetchall()
            archive.execute("CREATE TABLE IF NOT EXISTS origins (name, kernel, task)")
            for table in ("lemmas", "modules"):
                archive.execute(f"CREATE TABLE IF NOT EXISTS kept_{table} AS SELECT * FROM hub.{table} WHERE 0")
                archive.execute(f"INSERT INTO kept_{table} SELECT * FROM hub.{table}")
            archive.execute("INSERT INTO origins SELECT name, ?, ? FROM hub.modules", (kernel, task))

    def fill(self, folder: Path, seen: str, kernel: int, task: str) -> None:
        with closing(sqlite3.connect(folder / HUB)) as hub, hub:
            hub.execute("PRAGMA synchronous = OFF")
            for (table,) in self._schema:
                hub.execute(table)
            hub.execute("ATTACH ? AS archive", (str(self._file),))
            theirs = f"SELECT * FROM kept_lemmas WHERE module IN (SELECT name FROM origins WHERE {seen})"
            hub.execute(f"INSERT OR IGNORE INTO lemmas {theirs}", {"kernel": kernel, "task": task})
            hub.execute("INSERT INTO modules SELECT * FROM kept_modules WHERE name IN (SELECT module FROM lemmas)")


def measure(cases: list[dict], tasks: list[str], warm: str, scratch: Path) -> list[Kernel]:
    right = [case for case in cases if case["label"] == "right"]
    archive, kernels = Archive(scratch / "archive.sqlite"), list[Kernel]()
    verify(right[0]["source"], right[0]["file"].split("/")[0], scratch)  # builds the library, and starts the processes
    for task in tasks:
        for source in (case["source"] for case in right if case["spec"] is SPECS[task]):
            with TemporaryDirectory(dir=scratch) as folder:
                cold = verify(source, task, Path(folder))
                is_new = all(cold.report.identity != kernel.cold.report.identity for kernel in kernels)
                if cold.report.kind == "PROVED" and is_new:
                    archive.keep(len(kernels), task, Path(folder))
                    kernels.append(Kernel(task, source, cold))
    for number, kernel in enumerate(kernels):
        if warm != "earlier" or any(earlier.task == kernel.task for earlier in kernels[:number]):
            with TemporaryDirectory(dir=scratch) as folder:
                archive.fill(Path(folder), SEEN[warm], number, kernel.task)
                kernel.warm = verify(kernel.source, kernel.task, Path(folder))
            assert kernel.warm.report.kind == "PROVED" and not kernel.warm.report.cache_hit, kernel.warm.report.message
    return kernels


class Totals:
    def __init__(self, kernels: list[Kernel]) -> None:
        pairs = [(kernel.cold, kernel.warm) for kernel in kernels if kernel.warm]
        self.kernels, self.median = len(kernels), statistics.median(kernel.cold.seconds for kernel in kernels)
        self.peak_mb = max(kernel.cold.report.details["lean_peak_bytes"] for kernel in kernels) >> 20
        self.cold, self.warm = (sum(run.seconds for run in side) for side in zip(*pairs, strict=True))
        self.hits, self.new, self.reported = (
            sum(getattr(warm.report, field) for _, warm in pairs)
            for field in ("lemma_hits", "lemmas_new", "lemma_saved_s")
        )
        self.speedup, self.measured = self.cold / self.warm, self.cold - self.warm
        self.error = self.reported / self.measured - 1

    def row(self, name: str) -> str:
        times = (f"{seconds:.1f}" for seconds in (self.median, self.cold, self.warm))
        gain = f"{self.hits / (self.hits + self.new):.0%}", f"{self.speedup:.2f}×"
        savings = f"{self.measured:.1f}", f"{self.reported:.1f}"
        return COLUMNS.format(name, self.kernels, *times, *gain, *savings, self.peak_mb)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", default=list(SPECS))
    parser.add_argument("--warm", choices=SEEN, default="others")
    parser.add_argument("--no-held-out", action="store_true", help="take only the first two corpora")
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(SPECS):
        parser.error(f"there is no task {unknown.pop()}; choose from {', '.join(SPECS)}")
    cases = every_case() + ([] if options.no_held_out else corpus_cases(CORPUS / "held_out"))
    with TemporaryDirectory() as scratch:
        kernels = measure(cases, options.tasks, options.warm, Path(scratch))

    streams = {task: Totals([kernel for kernel in kernels if kernel.task == task]) for task in options.tasks}
    whole, halved = Totals(kernels), [task for task, stream in streams.items() if stream.speedup >= 2]
    print(COLUMNS.format(*"task,kernels,median s,cold s,warm s,hits,speed-up,measured s,reported s,peak MB".split(",")))
    print(*(stream.row(task) for task, stream in streams.items()), whole.row("all"), "", sep="\n")
    targets = {
        f"a median under 5 s with an empty hub: {whole.median:.2f} s": whole.median < 5,
        f"under 2 GB per checker: {whole.peak_mb} MB": whole.peak_mb < 2000,
        f"a warm hub halves the time: {whole.speedup:.2f}× over all streams, and at least 2× on {len(halved)} "
        f"of {len(streams)}": whole.speedup >= 2,
        f"reported savings within 30% of the measured: {whole.error:+.0%}": abs(whole.error) <= 0.3,
    }
    print(*(f"{'met   ' if met else 'MISSED'} {target}" for target, met in targets.items()), sep="\n")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
