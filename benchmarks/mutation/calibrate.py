"""Check the mutation benchmark's oracle on labelled kernels: no right one may differ, and those that round badly must.

    python -m benchmarks.mutation.calibrate --workers 16

Needs a GPU for the faults that only a GPU has. Exits 1 if the oracle and a label disagree.
"""

import argparse
import sys

import torch

from benchmarks.mutation.mutants import labelled_kernels, right_kernels
from benchmarks.mutation.oracle import Kernel, differences
from benchmarks.mutation.tasks import TASKS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    right = list(right_kernels(args.tasks))
    wrong = [row for row in labelled_kernels(args.tasks, "numerics", "trap") if row[1].startswith("rounding/")]
    # Each side gets the comparison that is harder on it.
    kernels = [Kernel(task, source) for task, _, source in right]
    kernels += [Kernel(task, source, only_rounding=True) for task, _, source in wrong]
    found = differences(kernels, device, args.workers)
    of_right, of_wrong = found[: len(right)], found[len(right) :]
    for (_, path, _), difference in zip(right, of_right, strict=True):
        if difference:
            print(f"RIGHT AND DIFFERS {path}\n    {difference}")
    for (_, path, _), difference in zip(wrong, of_wrong, strict=True):
        print(f"{path}\n    {difference}" if difference else f"WRONG AND AGREES {path}")
    print(f"Right kernels that differ: {sum(map(bool, of_right))} of {len(right)}")
    print(f"Kernels that round badly and differ: {sum(map(bool, of_wrong))} of {len(wrong)}")
    return int(any(of_right) or not all(of_wrong))


if __name__ == "__main__":
    sys.exit(main())
