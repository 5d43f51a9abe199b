#!/usr/bin/env python3
"""Install what is needed in .venv, then run the tests. Arguments go to pytest."""

import os
import sys

import installing

if __name__ == "__main__":
    installing.install()
    advice = f"Lean {installing.LEAN_VERSION} is missing: install micromamba, conda or elan, or set TFE_LEAN."
    if lean := installing.lean():
        os.environ["TFE_LEAN"] = lean
    elif os.environ.get("CI"):
        sys.exit(advice)
    else:
        print(f"{advice} The tests that need it are skipped.", flush=True)
    if verl := installing.verl():
        os.environ["TFE_TEST_VERL"] = verl
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # pytest's workers already fill the cores
    os.chdir(installing.ROOT)
    workers = ["--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]
    os.execv(installing.PYTHON, [installing.PYTHON, "-m", "pytest", *workers, *sys.argv[1:]])
