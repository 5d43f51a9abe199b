"""The one way from PyTorch code to a `Problem`: record it three times, derive a formula, and check that.

Two runs are short and have data, and one is as long as the domain and has none. Tensor operations are read for every
length. What Python does only to long inputs, such as building a mask `if tokens > window`, shows in the long run alone.
`problem_of` takes the code whole. A client that cuts many problems from the same runs calls `problem_at` for each.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice
from typing import Any, NamedTuple

import torch
from torch.func import functional_call
from torch.nn import Parameter

from tfe_trl.datasets_builder.baseline import baseline
from tfe_trl.datasets_builder.input_ranges import with_ranges
from tfe_trl.datasets_builder.no_task import NoBaseline, Untraceable, as_untraceable, summary
from tfe_trl.datasets_builder.pytorch.contract import TOKENS, ContractOf, by_rows
from tfe_trl.datasets_builder.pytorch.dataflow import Site
from tfe_trl.datasets_builder.pytorch.derive import derive
from tfe_trl.datasets_builder.pytorch.float64_check import check, check_branches, check_widely
from tfe_trl.datasets_builder.pytorch.recorder import FEWEST_TOKENS, DatalessRecorder, Recorder, Run, telling_lengths
from tfe_trl.datasets_builder.pytorch.stand_ins import RandomPool
from tfe_trl.spec import encoding
from tfe_trl.spec.keys import Key
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.settings import Range


class Recording(NamedTuple):
    """What one run shows of the code in question."""

    run: Run | None
    site: Site | None
    failure: str | None = None  # why the run ended before it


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
    if not examples or "Y" in tensors or len(tensors) < len(examples) + len(own):
        raise Untraceable("it needs an input, and each needs a name of its own other than Y")
    if not all(isinstance(x, torch.Tensor) and x.is_floating_point() for x in tensors.values()):
        raise Untraceable("one of its inputs is no tensor of floats")
    if not all(x.ndim or isinstance(x, Parameter) for x in tensors.values()):
        raise Untraceable("one of its inputs has no axis, and is no Parameter")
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
        if not isinstance(result, torch.Tensor) or not result.is_floating_point() or result.shape[:1] != (tokens,):
            raise Untraceable("it does not return one tensor of floats with a row for each of its input's")
        if list(map(recorder.value, given)) != list(inputs.values()):
            raise Untraceable("it writes to one of its inputs")
        return Recording(run, Site(Key.parse(key).node, "custom", (), inputs, {"Y": recorder.value(result)}))

    fewer, more = islice(telling_lengths(tensors.values(), count(FEWEST_TOKENS)), 2)
    most = next(telling_lengths(tensors.values(), count(TOKENS.hi)))
    runs = record(Recorder(pool), fewer), record(Recorder(pool), more), record(DatalessRecorder(pool, most), most)
    return problem_at(key, runs, contract, {}, {})


def problem_at(
    key: str, runs: Sequence[Recording], contract: ContractOf, reach: Mapping[str, int], ranges: Mapping[str, Range]
) -> Problem:
    """What a site computes in two short runs and any long ones, as a lock will give it back. Raises Untraceable.

    Its formula holds up to `reach` in each dimension that that names. `ranges` take the place of the contract's.
    """
    (run, site, _), twin, *longs = runs
    assert run and site

    def agrees(other: Recording) -> bool:
        again = derive(other.site, other.run, contract, reach) if other.run and other.site else None
        return again is not None and again.all_in_fp32 == spec.all_in_fp32

    with as_untraceable():
        spec = derive(site, run, contract, reach)
        if twin.failure:
            raise Untraceable(f"a second run stops before it ({twin.failure})")
        if not (twin.run and twin.site and agrees(twin)):
            raise Untraceable("its formula changes with the number of tokens")
        check_branches(site, run)
        check(spec, site, run)
        check(spec, twin.site, twin.run)
        check_widely(spec, site, run)
        for long in longs:
            if long.run is None or long.failure:
                raise Untraceable(f"it mixes tokens, and a long run stops before it ({long.failure})")
            with suppress(Untraceable):
                if agrees(long):
                    continue
            raise Untraceable(f"its formula changes with the number of tokens: it is another at {long.run.tokens}")
    try:
        spec = encoding.from_data(encoding.to_data(replace(with_ranges(spec, ranges), key=key)))
        baseline(spec)
    except ValueError as error:
        raise Untraceable(f"it is past the limits of a spec: {error}") from None
    except NoBaseline as error:
        raise Untraceable(f"no baseline kernel can be generated yet for {error}") from None
    return spec
