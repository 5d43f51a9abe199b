"""Waiting for other processes, however slow the machine is."""

import os
import subprocess
import sys
import time

import psutil


def eventually(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def python(code, **environment):
    """Another interpreter that finds what this one finds."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, text=True, **pipes)
