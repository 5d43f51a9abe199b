#!/usr/bin/env python3
"""Install what is needed in .venv, then run recipes/demo.py: model to dataset to GRPO with a verified reward."""

import os
import sys

import environment

if __name__ == "__main__":
    environment.install()
    os.execv(environment.PYTHON, [environment.PYTHON, environment.ROOT / "recipes" / "demo.py", *sys.argv[1:]])
