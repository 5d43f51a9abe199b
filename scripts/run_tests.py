#!/usr/bin/env python3
"""Install what is needed in .venv, then run the tests. Arguments go to pytest."""

import os
import sys

import environment

if __name__ == "__main__":
    environment.install()
    advice = f"Lean {environment.LEAN_VERSION} is missing: install micromamba, conda or elan, or set TFE_LEAN."
    if lean := environment.lean():
        os.environ["TFE_LEAN"] = lean
    elif os.environ.get("CI"):
        sys.exit(advice)
    else:
        print(f"{advice} The tests that need it are skipped.", flush=True)
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # pytest's workers already fill the cores
    os.chdir(environment.ROOT)
    workers = ["--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]
    os.execv(environment.PYTHON, [environment.PYTHON, "-m", "pytest", *workers, *sys.argv[1:]])
