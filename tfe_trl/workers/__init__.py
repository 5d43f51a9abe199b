"""Verifying many kernels at once, each in a process of its own. A kernel goes through these, in order:

- `batch` makes a `Job` of it, and hands that to a thread here or to a `cluster`.
- `attempts` takes each of its configs to a worker of the `pool`, and again after an accident.
- `programs` does the same for each launch of a whole program, once a worker has read its host code.
- `fork_server` is that worker. It forks a child with limits, in which `judging` reads the kernel and judges it.
- `proving` takes a PASS on to Lean at the proof level. At the quick level `background_lean` does, for the hub's sake.
"""

from tfe_trl.workers.batch import verify_all
from tfe_trl.workers.report import Report

__all__ = ["Report", "verify_all"]
