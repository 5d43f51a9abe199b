"""Machine integers as mathematical ones.

An integer's term is its signed value. Where an operation overflows, or divides a negative tile by what Triton
knows to be even (which it vectorises as if it were not negative), the result is `undefined`: harmless in a lane that
is thrown away, and a lead anywhere else.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms import opcodes
from tfe_trl.terms.dtypes import INTEGER_BITS
from tfe_trl.terms.integers import combine, linear_parts
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.term import Sort, Term, TermOp, make
from tfe_trl.triton_ir.axes import ALIGNMENT
from tfe_trl.triton_ir.program import Op
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.execution import words
from tfe_trl.verifier.prove.execution.nonlinear import Nonlinear
from tfe_trl.verifier.prove.execution.trace import Identity

OVERFLOW = "an integer that overflowed"
NEGATIVE = "a division, shift or unsigned use of a negative integer"

_BLASTED_BITS = 6
_ORDERS: dict[str, Callable[[Term, Term], Term]] = {
    "eq": t.eq,
    "ne": lambda a, b: t.not_(t.eq(a, b)),
    "lt": t.lt,
    "le": t.le,
    "gt": lambda a, b: t.lt(b, a),
    "ge": lambda a, b: t.le(b, a),
}


def undefined_integer(why: str, bits: int, identity: Identity) -> Term:
    half = 2 ** (bits - 1)
    return make(TermOp.UNDEFINED, Sort.INT, identity.indices, (why, identity.time), (-half, half - 1))


def fits(term: Term, bits: int) -> Term:
    return t.and_(t.le(-(2 ** (bits - 1)), term), t.lt(term, 2 ** (bits - 1)))


class Machine:
    """Evaluates one integer op under the facts that hold where it runs."""

    def __init__(
        self,
        op: Op,
        nonlinear: Nonlinear,
        require: Callable[[Term, str], None],
        trusting: bool,
        divides_by_an_argument: bool = False,
    ) -> None:
        self._divides_by_an_argument = divides_by_an_argument
        self._op, self._nonlinear, self._require, self._trusting = op, nonlinear, require, trusting
        self._bits = INTEGER_BITS[op.results[0].type.element]

    def evaluate(self, operands: Sequence[Term]) -> Term:
        name, a, b = self._op.name, operands[0], operands[-1]
        if a.sort is Sort.BOOL:
            return self._boolean(a, b)
        if (half := words.widened_half(self._op, a, b)) is not None:
            return half
        match name:
            case Opcode.ADDI:
                return self._fitted(_rejoined(t.add(a, b)))
            case Opcode.SUBI:
                return self._fitted(t.sub(a, b))
            case Opcode.MULI:
                return self._fitted(self._nonlinear.product(a, b))
            case Opcode.ABSI:
                return self._fitted(t.maximum(a, t.neg(a)))
            case Opcode.MINSI | Opcode.MAXSI:
                return (t.minimum if name is Opcode.MINSI else t.maximum)(a, b)
            case Opcode.MINUI | Opcode.MAXUI:
                return self._if_natural((t.minimum if name is Opcode.MINUI else t.maximum)(a, b), a, b)
            case Opcode.EXTSI:
                return a
            case Opcode.EXTUI:
                return self._if_natural(a, a)
            case Opcode.TRUNCI:
                return t.eq(t.mod(a, 2), 1) if self._bits == 1 else self._fitted(a)
            case Opcode.CMPI:
                return self._compare(a, b)
            case _ if name in opcodes.BITWISE:
                both = self._conjunction(a, b)
                if both is None:
                    return words.bitwise(name, a, b, self._op.results[0].type)
                overlap = -1 if name is Opcode.ORI else -2
                return both if name is Opcode.ANDI else combine(0, (1, a), (1, b), (overlap, both))
        if name not in opcodes.SHIFTS and name not in opcodes.DIVISIONS:
            raise Unsupported(f"the prover has no rule for `{name}`")
        return self._shift(a, b) if name in opcodes.SHIFTS else self._divide(a, b)

    def _where(self, condition: Term, value: Term, why: str, *operands: Term) -> Term:
        condition = t.TRUE if self._trusting else self._nonlinear.decide(condition)
        if condition is t.TRUE:
            return value
        return t.ite(condition, value, undefined_integer(why, self._bits, Identity(self._op.position, operands)))

    def _fitted(self, term: Term) -> Term:
        return self._where(fits(term, self._bits), term, OVERFLOW, term)

    def _if_natural(self, value: Term, *operands: Term) -> Term:
        return self._where(t.and_(*[t.le(0, operand) for operand in operands]), value, NEGATIVE, *operands)

    def _boolean(self, a: Term, b: Term) -> Term:
        differ = t.ite(a, t.not_(b), b)
        match self._op.name, self._op.attrs.get("predicate"):
            case (Opcode.ANDI | Opcode.MULI | Opcode.MINUI, _):
                return t.and_(a, b)
            case (Opcode.ORI | Opcode.MAXUI, _):
                return t.or_(a, b)
            case (Opcode.XORI | Opcode.ADDI | Opcode.SUBI, _) | (Opcode.CMPI, "ne"):
                return differ
            case (Opcode.CMPI, "eq"):
                return t.not_(differ)
            case (Opcode.EXTUI | Opcode.EXTSI as name, _):
                return t.ite(a, 1 if name is Opcode.EXTUI else -1, 0)
        raise Unsupported(f"{self._op.name} on booleans")

    def _compare(self, a: Term, b: Term) -> Term:
        predicate = self._op.attrs["predicate"]
        if predicate.startswith("u"):
            span = 2 ** INTEGER_BITS[self._op.operands[0].type.element]
            a, b = (t.ite(self._nonlinear.decide(t.le(0, x)), x, t.add(x, span)) for x in (a, b))
        return _ORDERS[predicate[-2:]](a, b)

    def _divide(self, a: Term, b: Term) -> Term:
        self._require(t.lt(0, b), "a divisor may be zero or negative")
        is_quotient = self._op.name in (Opcode.DIVSI, Opcode.DIVUI)
        divide = self._nonlinear.quotient if is_quotient else self._nonlinear.remainder
        # Triton groups lanes by the power of two that it knows to divide b. Of an argument it knows only 16 or none.
        is_ungrouped = b.op is TermOp.INT and b.data % (ALIGNMENT if self._divides_by_an_argument else 2) != 0
        if (self._op.results[0].type.shape and not is_ungrouped) or self._op.name in (Opcode.DIVUI, Opcode.REMUI):
            return self._where(t.le(0, a), divide(a, b), NEGATIVE, a, b)
        natural = self._nonlinear.decide(t.le(0, a))
        return divide(a, b) if natural is t.TRUE else t.ite(natural, divide(a, b), t.neg(divide(t.neg(a), b)))

    def _shift(self, a: Term, count: Term) -> Term:
        self._require(t.below(count, self._bits), "a shift count may be out of range")
        left = self._op.name is Opcode.SHLI
        shifted = self._nonlinear.by_value(count, lambda n: (t.mul if left else t.floordiv)(a, 2 ** min(max(n, 0), 64)))
        if shifted is None:
            raise Unsupported("a shift by a widely varying count")
        if left:
            return self._fitted(shifted)
        plain = self._op.name is Opcode.SHRSI and not self._op.results[0].type.shape
        return shifted if plain else self._if_natural(shifted, a, count)

    def _conjunction(self, a: Term, b: Term) -> Term | None:
        """a & b in two's complement."""
        for x, y in ((a, b), (b, a)):
            if y.op is TermOp.INT:
                return _masked(x, y.data)
        for x, y in ((a, b), (b, a)):
            if y.lo >= 0 and y.hi < 2**62:
                width = int(y.hi).bit_length()
                constant, parts = linear_parts(x)
                if all(c % 2**width == 0 for c in (constant, *parts.values())):
                    return t.integer(0)
                if width <= _BLASTED_BITS:
                    both = [t.and_(t.lt(0, _masked(x, 2**i)), t.lt(0, _masked(y, 2**i))) for i in range(width)]
                    return combine(0, *[(2**i, t.ite(bit, 1, 0)) for i, bit in enumerate(both)])
        return None


def _rejoined(term: Term) -> Term:
    """With x for each n · ⌊x / n⌋ + x mod n."""
    parts = linear_parts(term)[1]
    for part, c in parts.items():
        if part.op is TermOp.MOD and part.right.op is TermOp.INT and (n := part.right.data) > 0:
            quotient = t.floordiv(part.left, n)
            if parts.get(quotient) == c * n:
                return combine(0, (1, term), (-c, part), (-c * n, quotient), (c, part.left))
    return term


def _masked(term: Term, mask: int) -> Term:
    if mask < 0:
        return t.sub(term, _masked(term, ~mask))
    runs = []
    while mask:
        low = mask & -mask
        high = (mask + low) & -(mask + low)
        runs.append((low, t.mod(t.floordiv(term, low), high // low)))
        mask -= high - low
    return combine(0, *runs)
