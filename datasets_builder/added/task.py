"""The way from a user's code to its problem: trace it, derive a formula, choose ranges, and check the result."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tfe_trl.datasets_builder.added.call import Call, call_of
from tfe_trl.datasets_builder.added.checking import check
from tfe_trl.datasets_builder.added.dimensions import with_timing_shapes
from tfe_trl.datasets_builder.added.formula import as_stored, problem_of
from tfe_trl.datasets_builder.added.graphs import graph_of
from tfe_trl.datasets_builder.added.ranges import Ranges, Sampled
from tfe_trl.datasets_builder.added.sampling import ends_of
from tfe_trl.datasets_builder.added.tracing import trace
from tfe_trl.datasets_builder.no_task import Untraceable, as_untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import flatten, map_leaves
from tfe_trl.spec.problem import Problem

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Code:
    function: Callable[..., Any]  # or a module
    examples: Sequence[Any]
    dynamic_shapes: Any = None
    ranges: Any = None
    source: str = ""
    constructor: tuple[Any, ...] | None = None
    sampled: Sampled | None = None  # what the calls that made a tensor may give, where they were seen
    timing_shapes: Any = None


def task_of(key: str, code: Code, library: tuple[str, ...] = (), tf32: bool = False) -> Problem:
    """Raises Untraceable."""
    with as_untraceable(), torch.device("cpu"):
        call = call_of(code.function, code.examples, code.dynamic_shapes)
        timed = with_timing_shapes(call.domains, code.timing_shapes)
        traced = trace(call)
        ranges = Ranges(call, traced, code.ranges, code.sampled or ends_of, is_exact=code.sampled is not None)
        spec = problem_of(key, call, traced, ranges.widest)
        assert spec.module
        source = re.sub(r"\S", lambda found: found[0] if found[0].isprintable() else "?", code.source)
        module = replace(spec.module, source=source, constructor=_plain(code.constructor), library=library, tf32=tf32)
        spec = as_stored(ranges.narrowed(replace(spec, module=module)))
        check(spec, call, traced)
        return _with_graphs(replace(spec, domains=timed), call)


def _with_graphs(spec: Problem, call: Call) -> Problem:
    """Answers can be verified without them."""
    assert spec.module
    try:
        graphs = tuple(graph_of(call, shape) for shape in spec.timing_shapes)
        return as_stored(replace(spec, module=replace(spec.module, graphs=graphs)))
    except Untraceable as error:
        logger.warning("Answers to %s cannot be timed: %s.", spec.key, error)
        return spec


def _plain(constructor: tuple[Any, ...] | None) -> Any:
    is_plain = all(isinstance(x, bool | int | float | str | None) for x in flatten(constructor))
    return map_leaves(lambda x: x, constructor) if is_plain else None
