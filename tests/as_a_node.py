"""Plain code, recorded as the nodes of a pulled model are."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import count, islice
from typing import Any

import torch
from torch.func import functional_call
from torch.nn import Parameter

from tfe_trl.datasets_builder.no_task import Untraceable, summary
from tfe_trl.datasets_builder.pytorch.contract import TOKENS, ContractOf, by_rows
from tfe_trl.datasets_builder.pytorch.dataflow import Site
from tfe_trl.datasets_builder.pytorch.recorder import FEWEST_TOKENS, DatalessRecorder, Recorder, Run, telling_lengths
from tfe_trl.datasets_builder.pytorch.stand_ins import RandomPool
from tfe_trl.datasets_builder.pytorch.to_problem import Recording, problem_at
from tfe_trl.spec.keys import Key
from tfe_trl.spec.problem import Problem


def problem_of(
    key: str, code: Callable[..., Any], examples: Mapping[str, torch.Tensor], contract: ContractOf = by_rows
) -> Problem:
    """The bf16 problem that a function or a module computes, with the one output Y. Raises Untraceable.

    `examples` are its arguments in order, under the problem's names for them. Only their shapes count, and the first
    axis of each that is no `Parameter` is free. A module's parameters are inputs too: `norm.weight` is NORM_WEIGHT.

        problem_of("mine:gate", lambda g, u: g.relu() * u, {"G": torch.ones(8, 96), "U": torch.ones(8, 96)})
    """
    module = code if isinstance(code, torch.nn.Module) else None
    own = dict(module.named_parameters()) if module is not None else {}
    tensors = {**examples, **{path.replace(".", "_").upper(): weight for path, weight in own.items()}}
    pool = RandomPool()

    def record(recorder: Recorder, tokens: int) -> Recording:
        run = Run(tokens, 0, recorder)
        given = [
            Parameter(pool.like(x), False) if isinstance(x, Parameter) else run.fresh(tokens, *x.shape[1:])
            for x in tensors.values()
        ]
        inputs, args = dict(zip(tensors, map(recorder.value, given), strict=True)), tuple(given[: len(examples)])
        for value in inputs.values():
            value.is_narrow = True
        state = dict(zip(own, given[len(args) :], strict=True))
        try:
            if module is None:
                result = recorder.run(code, *args)
            else:  # which stays as it is
                state |= {path: buffer.clone() for path, buffer in module.named_buffers()}
                result = recorder.run(functional_call, module, state, args)
        except Exception as error:  # the caller's own code
            raise Untraceable(f"it fails on {tokens} rows ({summary(error)})") from None
        return Recording(run, Site(Key.parse(key).node, "custom", (), inputs, {"Y": recorder.value(result)}))

    fewer, more = islice(telling_lengths(tensors.values(), count(FEWEST_TOKENS)), 2)
    most = next(telling_lengths(tensors.values(), count(TOKENS.hi)))
    runs = record(Recorder(pool), fewer), record(Recorder(pool), more), record(DatalessRecorder(pool, most), most)
    return problem_at(key, runs, contract, {}, {})
