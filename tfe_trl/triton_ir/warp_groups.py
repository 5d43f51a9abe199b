"""Refuses `warp_specialize` unless Triton ignores it, or the kernel is a plain product of descriptors' tiles.

Triton gives the loads to one group of warps, and half the rows of every tile to each of two others. For the second
half it moves the row offset of a descriptor's access, and with it every other use of that number: `m + tl.arange(...)`
then moves twice, so that a mask or a pointer is wrong. A product with two dots and libdevice's tanh gave stray NaNs on
a GPU for no reason that its IR shows, so neither is trusted.
"""

from __future__ import annotations

from itertools import pairwise

from tfe_trl.answer.kernel.refusals import UnsupportedKernel
from tfe_trl.terms.opcodes import EXACT, ROUNDED, Opcode
from tfe_trl.triton_ir.flattening import is_fused
from tfe_trl.triton_ir.program import Op, Program, Value

_GROUP = 4  # warps; with any other number, Triton ignores the option
_LEAST_ROWS = 128  # of a tile that Triton splits by rows
_LANEWISE = EXACT | ROUNDED | {Opcode.CONVERTF, Opcode.CMPF, Opcode.SELECT}
_UNSPLITTABLE = {Opcode.WHILE, Opcode.BARRIER, Opcode.REDUCE, Opcode.SCAN, Opcode.GATHER}


def refuse_false_splits(optimised: Program, num_warps: int, was_split: bool = False) -> None:
    """`was_split` says that the Triton at hand did split the kernel, whatever is expected of it."""
    ops = list(optimised.walk())
    marked = [op for op in ops if op.attrs.get("warp_specialize")]
    has_dot = any(op.name is Opcode.DOT for op in ops)
    # A fused loop has a branch with two arms, and Triton splits no kernel that has one.
    may_split = marked and num_warps == _GROUP and has_dot and not any(map(is_fused, ops))
    if (may_split or was_split) and not _Product(ops).is_plain():
        raise UnsupportedKernel(
            f"With {_GROUP} warps, Triton can be trusted with `warp_specialize` only in a plain product: one dot in a "
            f"loop, on descriptors' tiles of at least {_LEAST_ROWS} rows, `tl` arithmetic, and a descriptor's store. "
            "Drop the option, or use 8 warps.",
            marked[0].line,
        )


class _Product:
    def __init__(self, ops: list[Op]) -> None:
        self._ops = ops
        self._definitions = {result: op for op in ops for result in op.results}
        self._loops = [op for op in ops if op.name is Opcode.FOR]
        self._inner = self._loops[-1]
        self._halved: list[Op] = []  # the accesses whose rows are shared out
        self._checked: set[Value] = set()

    def is_plain(self) -> bool:
        body = self._inner.regions[0]
        dots, stores = ([op for op in self._ops if op.name is name] for name in (Opcode.DOT, Opcode.STORE))
        return (
            self._has_plain_control()
            and len(dots) == 1
            and self._accumulates(dots[0])
            and all(self._halves(store) and self._splits(store.operands[1]) for store in stores)
            and not any(op in stores for op in body.walk())
            and self._rows_have_no_other_use()
        )

    def _has_plain_control(self) -> bool:
        """A loop with constant bounds, perhaps inside one over tiles, and perhaps all under one `if`."""
        nest = [op for op in self._ops if op.regions]
        loops, branches = self._loops, [op for op in nest if op.name is Opcode.IF]
        return (
            not any(op.name in _UNSPLITTABLE or is_fused(op) or op.attrs.get("libdevice") for op in self._ops)
            and len(loops) <= 2
            and nest == [*branches[:1], *loops]
            and all(inner in outer.regions[0].ops for outer, inner in pairwise(nest))
            and not any(op.results or op.attrs.get("returns") for op in nest[:-1])
            and not any(branch.regions[1].ops for branch in branches)
            and all(self._made_by(bound, Opcode.CONSTANT) for bound in self._inner.operands[:3])
        )

    def _accumulates(self, dot: Op) -> bool:
        (left, right, total), body = dot.operands, self._inner.regions[0]
        if transposition := self._made_by(right, Opcode.TRANS):
            right = transposition.operands[0]
        rows, columns = (self._made_by(tile, Opcode.LOAD) for tile in (left, right))
        return (
            rows in body.ops
            and columns is not None
            and columns in body.ops
            and len(columns.attrs.get("offsets", ())) == 2
            and self._splits(left)
            and left is not right
            and (body.arguments[1:], body.yields) == ((total,), dot.results)
            and self._splits(self._inner.operands[3])
        )

    def _splits(self, tile: Value) -> bool:
        """Whether each half of the rows can be computed without knowing which half it is."""
        if tile in self._checked or tile in self._inner.results:
            return True
        self._checked.add(tile)
        op = self._definitions.get(tile)
        if op is None or len(tile.type.shape) != 2 or tile.type.shape[0] < _LEAST_ROWS:
            return False
        if op.name is Opcode.LOAD:
            return self._halves(op)
        if op.name in (Opcode.SPLAT, Opcode.BROADCAST):
            return tile.type.is_float and op.operands[0].type.shape[:1] in ((), (1,))
        return op.name is Opcode.CONSTANT or (op.name in _LANEWISE and all(map(self._splits, op.operands)))

    def _halves(self, access: Op) -> bool:
        self._halved.append(access)
        return len(access.attrs.get("offsets", ())) == 2

    def _rows_have_no_other_use(self) -> bool:
        rows = {access.attrs["offsets"][0] for access in self._halved}
        others = {value for access in self._halved for value in (access.attrs["offsets"][1], *access.attrs["extents"])}
        others.update(bound for loop in self._loops for bound in loop.operands)
        are_computed = all(row in self._definitions and not self._made_by(row, Opcode.CONSTANT) for row in rows)
        return are_computed and rows.isdisjoint(others)

    def _made_by(self, value: Value, name: Opcode) -> Op | None:
        op = self._definitions.get(value)
        return op if op is not None and op.name is name else None
