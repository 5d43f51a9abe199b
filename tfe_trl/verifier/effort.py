"""The work of a problem's formula, of which a kernel may do only a stated multiple."""

from __future__ import annotations

import math

from tfe_trl.spec.problem import Problem, Shape
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms.evaluate import operation_count

# Such a task may be tiny, and a GPU gets through the multiple of this in under a second.
_LEAST_OF_AN_ADDED_TASK = 2**33


def operations(spec: Problem, shape: Shape) -> int:
    return sum(
        operation_count(spec.bind(y.value, shape), dict(zip(y.index, spec.extents(y.shape, shape), strict=True)))
        for y in spec.outputs.values()
    )


def formula_work(spec: Problem, shape: Shape) -> int:
    return operations(spec, shape) + sum(math.prod(spec.extents(y.shape, shape)) for y in spec.outputs.values())


def least_work(candidate: Candidate) -> int:
    """A launch for a box of small shapes gets the allowance of the whole problem."""
    spec = candidate.problem
    if spec.module:
        return max(_LEAST_OF_AN_ADDED_TASK, formula_work(spec, spec.timing_shape))
    return 0 if candidate.domains == spec.domains else formula_work(spec, spec.timing_shape)
