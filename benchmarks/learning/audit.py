"""Run every kernel that the verified reward paid against formulas that share no code with the verifier.

    python -m benchmarks.learning.audit learning-runs

The shapes, inputs and guard bands are the mutation benchmark's. Needs a GPU. Exits 1 if a paid kernel differs.
"""

import argparse
import json
import random
import sys
from pathlib import Path

from benchmarks.learning.confinement import is_confined
from benchmarks.mutation.oracle import differences
from tests.contracts import SPECS
from tfe_trl.kernel.source import read_kernel


def paid(folder, reward):
    """From the task and cleaned text of each kernel that was paid, to its kind."""
    runs = [json.loads(path.read_text()) for path in sorted(folder.glob(f"{reward}-*.json"))]
    kernels = [run["kernels"][number] for run in runs for step in run["steps"] for number, pay in step if pay > 0]
    kinds = {(kernel["task"], kernel["source"]): kernel["kind"] for kernel in kernels}
    return {(task, read_kernel(source, SPECS[task]).text): kind for (task, source), kind in kinds.items()}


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
