"""How many of KernelBench's problems become tasks, in how much time and memory.

    python benchmarks/kernelbench.py PATH/TO/KernelBench/level1 PATH/TO/KernelBench/level2

It adds them to a project of its own, which it deletes.
"""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, help="problem files, or folders of them")
    paths, start, refused = parser.parse_args().paths, time.monotonic(), []
    from tfe_trl.datasets_builder.added.adding import add_files

    def refuse(path: Path, why: str) -> None:
        refused.append(path)
        print(f"{path.name}: {why}", flush=True)

    with tempfile.TemporaryDirectory() as project:
        os.environ["TFE_PROJECT"] = project
        specs = add_files(paths, "kernelbench", None, False, refuse)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(
        f"{len(specs)} of {len(specs) + len(refused)} became tasks in {time.monotonic() - start:.0f} s "
        f"({usage.ru_utime + usage.ru_stime:.0f} s of CPU), with at most {usage.ru_maxrss / 2**20:.2f} GB"
    )


if __name__ == "__main__":
    main()
