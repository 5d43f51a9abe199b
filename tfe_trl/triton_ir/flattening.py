"""Refuses a loop with `flatten` unless it is a nest that every supported Triton fuses rightly, or leaves alone."""

from __future__ import annotations

from tfe_trl.answer.kernel.refusals import UnsupportedKernel
from tfe_trl.terms.opcodes import LOOPS, Opcode
from tfe_trl.triton_ir.program import Op, Program

MOST_INNER_TRIPS = 1 << 12  # Triton multiplies the two loops' trips, and the prover bounds the outer one's


def is_fused(loop: Op) -> bool:
    """Triton leaves a loop alone if it holds no other, or several side by side."""
    if not loop.attrs.get("flatten"):
        return False
    body = loop.regions[0]
    return any(op.name is Opcode.FOR for op in body.walk()) and sum(op.name is Opcode.FOR for op in body.ops) < 2


def refuse_false_fusions(optimised: Program) -> None:
    constants = {op.results[0]: op.attrs["value"] for op in optimised.walk() if op.name is Opcode.CONSTANT}
    for outer in filter(is_fused, optimised.walk()):
        body = outer.regions[0]
        inner, *others = (op for op in body.walk() if op.name in LOOPS)
        if others or inner not in body.ops or any(op.name is Opcode.BARRIER for op in body.walk()):
            raise _refusal("holds just one inner loop, outside any branch, and no barrier", outer)
        # Some versions run an empty inner loop once, and load its bounds even if the outer one is empty.
        lower, upper, step = (constants.get(bound, -1) for bound in inner.operands[:3])
        if not 0 <= lower < upper <= lower + step * MOST_INNER_TRIPS:
            raise _refusal(f"has an inner loop with constant bounds, and 1 to {MOST_INNER_TRIPS:,} trips", outer)
        # The fused loop hands on what was computed before the inner loop at once, while the old value is still needed.
        epilogue = body.ops[body.ops.index(inner) + 1 :]
        for carried, yielded in zip(body.arguments[1:], body.yields, strict=True):
            if carried.type.shape or not any(yielded in op.results and carried in op.operands for op in epilogue):
                raise _refusal("carries only scalars, and advances them after its inner loop", outer)


def _refusal(condition: str, loop: Op) -> UnsupportedKernel:
    return UnsupportedKernel(f"Triton can be trusted to flatten a loop only if it {condition}.", loop.line)
