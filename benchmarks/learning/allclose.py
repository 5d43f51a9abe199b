"""The usual reward, for comparison: a kernel is paid its speed-up if it is close to the reference on random inputs."""

import math
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

import torch
from triton.testing import do_bench

from benchmarks.learning.confinement import OVERRUN, is_confined
from benchmarks.mutation.tasks import TASKS
from tests.contracts import SPECS
from tfe_trl.kernel.errors import KernelError
from tfe_trl.kernel.frontend import translate
from tfe_trl.kernel.launch import compile_verified, launcher
from tfe_trl.kernel.source import read_kernel
from tfe_trl.reward.completion import kernel_source

TOLERANCES = {"rtol": 1.6e-2, "atol": 1e-5}  # torch.testing.assert_close's for bf16
TRIALS = 3


def draw(task, shape, device):
    """Normal inputs and outputs full of NaN, with room after each for a kernel that overruns it."""
    spec, tensors = SPECS[task], {}
    for name, tensor in spec.tensors.items():
        extents = spec.extents(tensor.shape, shape)
        room = torch.randn(math.prod(extents) + OVERRUN, device=device).bfloat16()
        tensors[name] = (room if name in spec.inputs else room.fill_(math.nan))[: math.prod(extents)].view(extents)
    return tensors


def is_close(task, tensors, launch):
    expected = TASKS[task].formula(tensors, slice(None))
    launch()
    return all(torch.allclose(tensors[name].double(), value, **TOLERANCES) for name, (value, _) in expected.items())


def _start(lock):
    global _gpu
    _gpu = lock
    torch.set_num_threads(1)
    torch.zeros(1, device="cuda")


def _latency(task, text):
    """In a disposable process: microseconds, or None if the kernel does not compile or is not close."""
    spec = SPECS[task]
    shape = spec.timing_shape
    try:
        binary = compile_verified(text, spec, translate(read_kernel(text, spec), spec).digest, shape)
    except Exception:
        return None
    with _gpu:  # the processes compile side by side, and take turns on the GPU
        try:
            for _ in range(TRIALS):
                tensors = draw(task, shape, "cuda")
                launch = launcher(binary, spec, shape, tensors)
                if not is_close(task, tensors, launch):
                    return None
            return 1000 * do_bench(launch, warmup=1, rep=10, return_mode="median")
        except Exception as error:
            print(f"A launch failed: {error!r}", flush=True)
            os._exit(1)  # its CUDA context cannot be trusted


class AllcloseReward:
    __name__ = "allclose"

    def __init__(self, workers):
        self.workers = workers
        self.latencies = {}
        self.refused = set()  # (task, source) of what could be read, but was not safe to launch
        self._restart()

    def _restart(self):
        context = multiprocessing.get_context("spawn")
        self.pool = ProcessPoolExecutor(self.workers, context, _start, (context.Lock(),))
        for _ in range(self.workers):  # start them now, so that none makes its context during a timing
            self.pool.submit(int)

    def _cleaned(self, task, source):
        with suppress(KernelError):
            text = read_kernel(source, SPECS[task]).text
            if is_confined(task, text):
                return task, text
            self.refused.add((task, source))
        return None

    def _measure(self, kernels):
        new = [kernel for kernel in dict.fromkeys(kernels) if kernel and kernel not in self.latencies]
        try:
            self.latencies |= zip(new, self.pool.map(_latency, *zip(*new, strict=True)), strict=True) if new else ()
        except BrokenProcessPool:
            self._restart()
            if len(new) == 1:
                self.latencies[new[0]] = None
            for kernel in new:  # one by one, so that only the culprit loses its reward
                self._measure([kernel])

    def __call__(self, completions, task, baseline, **_):
        kernels = [self._cleaned(name, kernel_source(text)) for name, text in zip(task, completions, strict=True)]
        baselines = [(name, read_kernel(text, SPECS[name]).text) for name, text in zip(task, baseline, strict=True)]
        self._measure(baselines + kernels)
        return [
            self.latencies[reference] / latency if (latency := self.latencies.get(kernel)) else 0.0
            for kernel, reference in zip(kernels, baselines, strict=True)
        ]
