"""How the prover names the programs of a kernel that gives each one number, and takes its tile from that."""

from __future__ import annotations

from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term


class Numbering(NamedTuple):
    major_axis: int
    group: int | None = None  # tiles are visited column by column, in groups of this many rows; 0 if known not to be
    is_rotated: bool = False  # the row comes from the whole number, not from its place in the group


class NumbersItsPrograms(Exception):
    """The proof should start again with this numbering."""

    def __init__(self, numbering: Numbering) -> None:
        self.numbering = numbering


def rows_in_group(index: Term, rows: Term, group: int) -> Term:
    return t.minimum(t.sub(rows, t.mul(group, index)), group)


def place_in_groups(row: Term, column: Term, rows: Term, columns: Term, group: int, is_rotated: bool) -> Term:
    """When a tile is visited. This maps the tiles one to one onto the numbers below rows · columns."""
    index = t.floordiv(row, group)
    height = t.maximum(rows_in_group(index, rows, group), 1)  # as it is anyway, but now its bounds say so
    first, down = t.mul(t.mul(group, columns), index), t.mod(row, group)
    return t.add(t.add(first, t.mul(column, height)), t.mod(t.sub(down, first), height) if is_rotated else down)
