"""Train a small policy with the verified reward and, from the same warm start, with an `allclose` reward.

    python -m benchmarks.learning runs/learning --seeds 0 1 2

Needs an H100 or H200. The runs go side by side, and every rollout is saved as it is paid.
`benchmarks.learning.retime`, `.audit` and `.curves` then read the folder.
"""

import argparse
import multiprocessing
import os
import sys
from pathlib import Path

from benchmarks.learning import records, start


def parser():
    result = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    result.add_argument("folder", type=Path)
    result.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    result.add_argument("--warm-start-steps", type=int, default=300)
    result.add_argument("--steps", type=int, default=40)
    result.add_argument("--group", type=int, default=32, help="rollouts of each task in a step")
    result.add_argument("--learning-rate", type=float, default=2e-4)
    result.add_argument("--workers", type=int, default=3, help="verifiers for each seed")
    return result


def main():
    options = parser().parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if any(options.folder.iterdir()):
        return f"{options.folder} is not empty; choose another folder."
    os.environ["TFE_PROJECT"] = str(options.folder.absolute())  # the seeds share verdicts and latencies
    os.environ |= {"TFE_BACKGROUND_LEAN": "0", "OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1"}
    context = multiprocessing.get_context("spawn")
    is_warm = {seed: context.Event() for seed in options.seeds}
    processes = [
        context.Process(target=start.run, args=(reward, seed, is_warm[seed], options))
        for seed in options.seeds
        for reward in ("allclose", "verified")
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    records.add_verdicts(options.folder)
    return any(process.exitcode for process in processes)


if __name__ == "__main__":
    sys.exit(main())
