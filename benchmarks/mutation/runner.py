"""The process in which kernels run: one JSON request a line in, one JSON answer a line out."""

import importlib.util
import json
import os
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.mutation.trial import Trial


class Loaded(NamedTuple):
    function: object
    tiles: tuple  # (name, value) from its one autotune config; they must not change the grid


@cache
def load(path):
    specification = importlib.util.spec_from_file_location(Path(path).stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    if not hasattr(module.kernel, "configs"):
        return Loaded(module.kernel, ())
    (config,) = module.kernel.configs
    return Loaded(module.kernel.fn, tuple(config.kwargs.items()))


def run(kernel, task_name, trial, only_rounding):
    trial.blank_outputs()
    if trial.device == "cpu":
        from benchmarks.mutation import on_cpu

        return trial.difference(only_rounding, whole_grid=on_cpu.launch(kernel, trial))
    from benchmarks.mutation import on_gpu

    on_gpu.launch(kernel, task_name, trial)
    return trial.difference(only_rounding)


def serve(device, answers):
    trial, drawn = None, None
    for line in sys.stdin:
        request = json.loads(line)
        task_name, wanted = request["task"], (request["task"], request.get("shape"), request.get("regime"))
        if "shape" in request and (wanted != drawn or trial.spoilt):
            trial = None  # free its memory first
            if device != "cpu":
                torch.cuda.empty_cache()
            trial, drawn = Trial(*wanted, device), wanted
        try:
            if "shape" in request:
                answer = {"difference": run(load(request["path"]), task_name, trial, request["only_rounding"])}
            else:
                from benchmarks.mutation import on_gpu

                on_gpu.compile_all(load(request["path"]), task_name)
                answer = {"difference": None}
        except Exception as error:
            # A fault on a GPU leaves the process unable to use it.
            answer = {"difference": f"crash: {error!r}"[-300:], "restart": device != "cpu" and "shape" in request}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with os.fdopen(os.dup(1), "w") as pipe:
        os.dup2(2, 1)  # whatever else is printed stays out of the answers
        serve(sys.argv[1], pipe)
