"""From three recordings of a part of a model to its `Problem`: derive a formula, and check that.

Two runs are short and have data, and one is as long as the domain and has none. Tensor operations are read for every
length. What Python does only to long inputs, such as building a mask `if tokens > window`, shows in the long run alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tfe_trl.datasets_builder.baseline import baseline
from tfe_trl.datasets_builder.input_ranges import with_ranges
from tfe_trl.datasets_builder.no_task import NoBaseline, Untraceable, as_untraceable
from tfe_trl.datasets_builder.pytorch.contract import ContractOf
from tfe_trl.datasets_builder.pytorch.dataflow import Site
from tfe_trl.datasets_builder.pytorch.derive import derive
from tfe_trl.datasets_builder.pytorch.float64_check import check, check_branches, check_widely
from tfe_trl.datasets_builder.pytorch.recorder import Run
from tfe_trl.spec import encoding
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.settings import Range


class Recording(NamedTuple):
    """What one run shows of the code in question."""

    run: Run | None
    site: Site | None
    failure: str | None = None  # why the run ended before it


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
