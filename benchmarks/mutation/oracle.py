"""Does a kernel differ from the reference? Asked of separate processes, so that a crash or a hang is only an answer."""

import json
import os
import queue
import select
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.mutation.hard_inputs import HARD
from benchmarks.mutation.tasks import TASKS
from benchmarks.mutation.trial import REGIMES

ROOT = Path(__file__).resolve().parents[2]
SECONDS_PER_REQUEST = 60
LARGE = 8192  # tokens from which a shape is run in two regimes only
HARD_TOKENS = 2048  # the hard inputs get a task's shape with the most tokens below this


class Kernel(NamedTuple):
    task: str
    source: str
    only_rounding: bool = False  # it is right over the reals, so on any input it may lose what the model does


class Runner:
    def __init__(self, device, folder):
        self.command = [sys.executable, "-m", "benchmarks.mutation.runner", device]
        self.environment = os.environ | {
            "TRITON_INTERPRET": str(int(device == "cpu")),
            "TRITON_CACHE_DIR": str(folder / "triton"),
            "TRITON_DEFAULT_FP_FUSION": "1",
            "PYTHONWARNINGS": "ignore::RuntimeWarning",  # NumPy's, about the NaN of undefined lanes
            "OMP_NUM_THREADS": "1",
        }
        self.process = None

    def ask(self, **request):
        if self.process is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen(self.command, cwd=ROOT, env=self.environment, text=True, **pipes)
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if select.select([self.process.stdout], [], [], SECONDS_PER_REQUEST)[0]:
            line = self.process.stdout.readline()
            answer = json.loads(line) if line else {"difference": "crash: the process died", "restart": True}
        else:
            answer = {"difference": f"crash: no end in {SECONDS_PER_REQUEST} s", "restart": True}
        if answer.get("restart"):
            self.stop()
        return answer["difference"]

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None


def trials(task_name, device):
    task = TASKS[task_name]
    shapes = task.cpu_shapes if device == "cpu" else task.gpu_shapes
    for shape in shapes:
        for regime in REGIMES if shape["M"] < LARGE else ("ordinary", "wide"):
            yield shape, regime
    if task_name != "embed":  # which computes nothing
        shape = max((shape for shape in shapes if shape["M"] < HARD_TOKENS), key=lambda shape: shape["M"])
        yield from ((shape, regime) for regime in HARD)


def differences(kernels, device, workers=1):
    """For each `Kernel`: where it first differs from the reference, or None.

    The sources are imported, so they must be the project's own or cleaned by `read_kernel`: never a raw completion.
    """
    found = [None] * len(kernels)
    with tempfile.TemporaryDirectory(prefix="tfe-mutants-") as name, ThreadPoolExecutor(workers) as threads:
        paths = [str(Path(name, f"mutant_{i}.py")) for i in range(len(kernels))]
        for path, kernel in zip(paths, kernels, strict=True):
            Path(path).write_text(kernel.source)
        runners = [Runner(device, Path(name)) for _ in range(workers)]
        idle = queue.SimpleQueue()
        for runner in runners:
            idle.put(runner)

        def compile_one(i):
            runner = idle.get()
            found[i] = runner.ask(task=kernels[i].task, path=paths[i])
            idle.put(runner)

        def run_task(task_name):
            runner = idle.get()
            # Trials are the outer loop, since drawing inputs and the reference cost more than a launch.
            for shape, regime in trials(task_name, device):
                for i, (task, _, only_rounding) in enumerate(kernels):
                    if task == task_name and found[i] is None:
                        trial = {"task": task, "shape": shape, "regime": regime}
                        difference = runner.ask(**trial, path=paths[i], only_rounding=only_rounding)
                        found[i] = difference and f"{shape}, {regime} inputs: {difference}"
            idle.put(runner)

        try:
            if device != "cpu":
                list(threads.map(compile_one, range(len(kernels))))
            list(threads.map(run_task, reversed(TASKS)))  # the slowest come last in TASKS
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for runner in runners:
                runner.stop()
    return found
