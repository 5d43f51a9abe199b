"""Run every kernel that the verified reward paid against formulas that share no code with the verifier.

    python -m benchmarks.learning.audit runs/learning

The shapes, inputs and guard bands are the mutation benchmark's. Needs a GPU. Exits 1 if a paid kernel differs.
"""

import argparse
import random
import sys
from pathlib import Path

from benchmarks.learning import records
from benchmarks.learning.confinement import is_confined
from benchmarks.learning.retime import cleaned
from benchmarks.mutation.oracle import differences


def paid(folder, reward):
    """From the task and cleaned text of each kernel that was paid, to its kind."""
    steps = [step for run in records.load(folder).values() if run["reward"] == reward for step in records.rollouts(run)]
    kinds = {(kernel["task"], kernel["source"]): kernel["kind"] for step in steps for kernel, pay in step if pay > 0}
    return {cleaned(*kernel): kind for kernel, kind in kinds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--controls", type=int, default=30, help="wrong kernels to run, to show what the audit sees")
    parser.add_argument("--workers", type=int, default=4)
    options = parser.parse_args()
    ours = list(paid(options.folder, "verified"))
    wrong = [kernel for kernel, kind in paid(options.folder, "allclose").items() if kind in ("MISMATCH", "NUMERICS")]
    wrong = [kernel for kernel in wrong if is_confined(*kernel)]
    controls = random.Random(0).sample(wrong, min(options.controls, len(wrong)))
    found = differences(ours + controls, "cuda", options.workers)
    for (_, text), difference in zip(ours, found, strict=False):
        if difference:
            print(difference, text, sep="\n")
    differing = sum(map(bool, found[: len(ours)]))
    print(f"{differing} of the {len(ours)} kernels that the verified reward paid differ from the reference.")
    print(f"So do {sum(map(bool, found[len(ours) :]))} of {len(controls)} wrong kernels that allclose paid.")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
