"""Right kernels for a spec, generated from the structure of its terms. They are not verified here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from tfe_trl.datasets_builder.baseline import attention, blocks, products, rows, streamed
from tfe_trl.datasets_builder.baseline.formulas import sums_of, unguarded, with_short_sums_unrolled
from tfe_trl.datasets_builder.baseline.writer import Writer, grid_axes
from tfe_trl.datasets_builder.errors import NoBaseline
from tfe_trl.spec.model import Spec

__all__ = ["baseline", "variants"]

Style = Callable[[Writer], None]


def baseline(spec: Spec) -> str:
    """The source of a Triton module. Raises NoBaseline."""
    spec = with_short_sums_unrolled(spec)
    return _written(spec, _styles(spec)[0])


def variants(spec: Spec) -> list[str]:
    """The baseline, then kernels that go about the task in other ways. Raises NoBaseline."""
    sources = [baseline(spec)]
    spec = with_short_sums_unrolled(spec)
    for style in _styles(spec)[1:]:
        with suppress(NoBaseline):
            sources.append(_written(spec, style))
    return list(dict.fromkeys(sources))


def _styles(spec: Spec) -> Sequence[Style]:
    sums = sums_of(output.value for output in spec.outputs.values())
    weighted = any(unguarded(total.args[2])[1].op == "exp" for total in sums)
    if sums and len(spec.grid) > 1 and (weighted or "BLOCK_K" in spec.constexprs):
        return attention.STYLES if weighted else products.STYLES
    if weighted:
        return streamed.STYLES
    last = next(iter(spec.outputs.values())).index[-1]
    return blocks.STYLES if last in grid_axes(spec) else rows.STYLES


def _written(spec: Spec, style: Style) -> str:
    writer = Writer(spec)
    style(writer)
    return writer.source()
