"""A plain, right kernel for a spec, generated from the structure of its terms."""

from __future__ import annotations

from tfe_trl.datasets_builder.baseline import contractions, rows
from tfe_trl.datasets_builder.baseline.writer import Writer
from tfe_trl.spec.model import Spec
from tfe_trl.terms.term import subterms

__all__ = ["baseline"]


def baseline(spec: Spec) -> str:
    """The source of a Triton module. Raises NoBaseline. It is not verified here."""
    writer = Writer(spec)
    sums = [term for output in spec.outputs.values() for term in subterms(output.value) if term.op == "sum"]
    weighted = any("exp" in total.ops for total in sums)
    if len(spec.grid) > 1:
        write = contractions.softmax_weighted if weighted else contractions.matrix_product
    elif weighted:
        write = rows.streamed
    else:
        write = rows.one_tile if spec.grid[0] is writer.shape[0] else rows.flat
    write(writer)
    return writer.source()
