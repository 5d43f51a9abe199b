"""Train a small policy with the verified reward and, from the same warm start, with an `allclose` reward.

    python -m benchmarks.learning runs/learning --seeds 0 1 2

Needs an H100 or H200. The seeds run side by side, and every rollout is saved as it is paid.
`benchmarks.learning.retime`, `.audit` and `.curves` then read the folder.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.learning import records


def parser():
    result = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    result.add_argument("folder", type=Path)
    result.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    result.add_argument("--warm-start-steps", type=int, default=300)
    result.add_argument("--steps", type=int, default=40)
    result.add_argument("--group", type=int, default=32, help="rollouts of each task in a step")
    result.add_argument("--learning-rate", type=float, default=2e-4)
    result.add_argument("--workers", type=int, default=3, help="processes that verify or compile, for each seed")
    result.add_argument("--only-seed", type=int, help=argparse.SUPPRESS)
    return result


def main():
    options = parser().parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("TFE_PROJECT", str(options.folder.absolute()))  # the seeds share verdicts and latencies
    os.environ.setdefault("TFE_BACKGROUND_LEAN", "0")
    if options.only_seed is not None:
        from benchmarks.learning import runs  # torch and TRL are slow to import

        return runs.compare(options.only_seed, options)
    command = [sys.executable, "-m", __package__, *sys.argv[1:], "--only-seed"]
    processes = [subprocess.Popen([*command, str(seed)]) for seed in options.seeds]
    statuses = [process.wait() for process in processes]
    records.add_verdicts(options.folder)
    return any(statuses)


if __name__ == "__main__":
    sys.exit(main())
