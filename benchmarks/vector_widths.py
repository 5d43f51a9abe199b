"""Compile loads at random tiles of offsets, and compare the width that Triton gives each with the width that is right.

    python benchmarks/vector_widths.py [COUNT]

Needs no GPU. Exits 1 if a load is compiled too wide and the verifier does not refuse it.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
from collections import Counter
from pathlib import Path

import triton

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from kernel.offsets import compiled_width, is_refused, optimised, random_offsets, true_width


def trial(seed: int) -> tuple[bool, bool]:
    text, offsets = random_offsets(seed)
    launches = [[], ["N"]] if "N" in text.replace("None", "") else [[]]
    too_wide = max(compiled_width(text, aligned) for aligned in launches) > true_width(offsets)
    refused = is_refused(optimised(text))
    if too_wide and not refused:
        print(f"MISSED: {text}")
    return too_wide, refused


def main(count: int) -> int:
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        counts = Counter(pool.map(trial, range(count), chunksize=8))
    print(
        f"Triton {triton.__version__}, {count} loads: {counts[True, True] + counts[True, False]} compiled too wide, "
        f"of which {counts[True, False]} are not refused; {counts[False, True]} others are refused too"
    )
    return int(counts[True, False] > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1000))
