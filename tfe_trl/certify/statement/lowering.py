"""A `Program`, op by op, in the syntax of the Lean semantics. An op that it does not model is refused."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from tfe_trl.certify.statement.syntax import Expr, Loop, NoProof, Stmt, fraction
from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import INTEGER_BITS
from tfe_trl.terms.opcodes import BITWISE, Opcode
from tfe_trl.terms.term import Term
from tfe_trl.triton_ir.program import Block, Op, Program, Value

# These are Lean's operators of the same name.
_UNARY = {Opcode.SITOFP, Opcode.NEGF, Opcode.ABSF, Opcode.EXP, Opcode.LOG, Opcode.SQRT, Opcode.TANH, Opcode.ERF}
_SAME = (*BITWISE, Opcode.MINSI, Opcode.MAXSI, Opcode.ADDPTR, Opcode.ADDF, Opcode.SUBF, Opcode.MULF, Opcode.DIVF)
_BINARY: dict[Opcode, str] = {name: name for name in _SAME}
_BINARY[Opcode.FAST_DIVF] = "divf"  # where they differ is a matter of range, like an overflow: the quick prover's
# A NaN is an unknown, of which nothing is known after either kind of maximum.
_BINARY |= {Opcode.MAXNUMF: "maxf", Opcode.MAXIMUMF: "maxf", Opcode.MINNUMF: "minf", Opcode.MINIMUMF: "minf"}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_LOG_2 = t.unary("log", 2)


class Kernel:
    """`definitions` are in dependency order, and `body` is what is left when every value has been named."""

    lacks = frozenset({
        Opcode.GATHER, Opcode.SCAN, Opcode.BITCAST, Opcode.ABSI, Opcode.DIVUI, Opcode.REMUI, Opcode.SHRUI, Opcode.MINUI,
        Opcode.MAXUI, Opcode.FPTOSI, Opcode.FPTOUI, Opcode.FLOOR, Opcode.CEIL, Opcode.REMF, Opcode.POWF, Opcode.SIN,
        Opcode.COS, Opcode.ATOMIC,
    })  # fmt: skip

    def __init__(self, program: Program, readings: Mapping[float, Term], exp_floor: int | None = None) -> None:
        self.definitions: list[Expr | Loop] = []
        self._readings, self.exp_floor = readings, exp_floor
        self._made: dict[tuple[Any, ...], Expr] = {}
        self._values: dict[Value, tuple[Expr, int]] = {}
        self._depth = 0
        self._effects: list[Stmt] = []
        arguments = [self._make("argument", data=position) for position in range(len(program.parameters))]
        self.body, _ = self._block(program.body, arguments)

    def _make(self, kind: str, *args: Expr, data: Any = None) -> Expr:
        key = kind, args, data
        if key not in self._made:
            self._made[key] = Expr(f"v{len(self._made)}", kind, args, data)
            self.definitions.append(self._made[key])
        return self._made[key]

    def _use(self, value: Value) -> Expr:
        expr, depth = self._values[value]
        for _ in range(self._depth - depth):
            expr = expr if expr.kind == "constant" else self._make("outer", expr)
        return expr

    def _block(self, block: Block, arguments: Sequence[Expr] = ()) -> tuple[tuple[Stmt, ...], list[Expr]]:
        around, self._effects = self._effects, []
        self._define(block.arguments, arguments)
        for op in block.ops:
            self._define(op.results, self._op(op, [self._use(operand) for operand in op.operands]))
        effects, self._effects = tuple(self._effects), around
        return effects, [self._use(value) for value in block.yields]

    def _define(self, values: Sequence[Value], exprs: Sequence[Expr]) -> None:
        self._values |= {value: (expr, self._depth) for value, expr in zip(values, exprs, strict=True)}

    def _op(self, op: Op, args: list[Expr]) -> Sequence[Expr]:
        shape = op.operands[0].type.shape if op.operands else ()
        match op.name:
            case Opcode.FOR:
                return self._for(op, args)
            case Opcode.WHILE:
                return self._while(op, args)
            case Opcode.IF:
                (yes, if_yes), (no, if_no) = map(self._block, op.regions)
                self._effects.append(Stmt("branch", (), (args[0],), (yes, no), line=op.line))
                pairs = zip(if_yes, if_no, strict=True)
                return [self._make("select", self._view(args[0], ()), *pair) for pair in pairs]
            case Opcode.LOAD:
                mask = args[1] if args[1:] else self._constant("bool", True)
                other = args[2] if args[2:] else self._constant("unknown")
                self._effects.append(Stmt("load", shape, (args[0], mask), line=op.line))
                read = self._make("read", args[0])
                return [self._make("select", mask, read, other) if args[1:] else read]
            case Opcode.STORE:
                mask = args[2] if args[2:] else self._constant("bool", True)
                self._effects.append(Stmt("store", shape, (args[0], mask, args[1]), line=op.line))
            case Opcode.ASSUME:
                self._effects.append(Stmt("claim", shape, (args[0],), line=op.line))
            case Opcode.HINT:
                for axis, amount in enumerate(op.attrs["values"]):
                    if amount > 1:
                        claim = op.attrs["claim"], axis, int(amount)
                        self._effects.append(Stmt("hint", shape, (args[0],), data=claim, line=op.line))
            case Opcode.SPLIT if op.results[0].type.is_float:
                zero, last = self._literal(0, "f32"), len(shape) - 1
                halves = (self._make("select", self._is_lane(last, half), args[0], zero) for half in (0, 1))
                return [self._make("reduce", half, data=("addf", last, 2)) for half in halves]
            case Opcode.BARRIER:
                pass
            case _:
                expr = op.results and (self._layout(op, args) or self._integer(op, args) or self._arithmetic(op, args))
                if not expr:
                    raise NoProof(f"line {op.line}: the Lean semantics does not model this `{op.name}`")
                return [expr]
        return []

    def _layout(self, op: Op, args: list[Expr]) -> Expr | None:
        old, new = op.operands[0].type.shape if args else (), op.results[0].type.shape
        match op.name:
            case Opcode.CONSTANT:
                return self._literal(op.attrs["value"], op.results[0].type.element)
            case Opcode.POISON:
                return self._constant("unknown")
            case Opcode.SPLAT:
                return self._view(args[0], ())
            case Opcode.BROADCAST:
                return self._view(args[0], [axis if old[axis] == new[axis] else None for axis in range(len(old))])
            case Opcode.EXPAND_DIMS:
                return self._view(args[0], [axis for axis in range(len(new)) if axis != op.attrs["axis"]])
            case Opcode.TRANS:
                return self._view(args[0], [list(op.attrs["order"]).index(axis) for axis in range(len(old))])
            case Opcode.RESHAPE:
                return self._make("reshape", args[0], data=(old, new))
            case Opcode.JOIN:
                halves = (self._view(half, range(len(old))) for half in args)
                return self._make("select", self._is_lane(len(old), 0), *halves)
            case Opcode.SELECT:
                return self._make("select", args[0] if old else self._view(args[0], ()), *args[1:])
        return None

    def _integer(self, op: Op, args: list[Expr]) -> Expr | None:
        name, bits = op.name, INTEGER_BITS.get(op.results[0].type.element, 0)
        of_booleans = bool(args) and op.operands[0].type.element == "i1"
        match name:
            case Opcode.PROGRAM_ID:
                return self._make("programId", data=int(op.attrs["axis"]))
            case Opcode.NUM_PROGRAMS:
                return self._make("numPrograms", data=int(op.attrs["axis"]))
            case Opcode.ARANGE:
                return self._make("arange", data=int(op.attrs["start"]))
            case Opcode.ADDI | Opcode.SUBI | Opcode.MULI:
                return self._make("binary", *args, data=(name, bits))
            case Opcode.DIVSI | Opcode.REMSI:
                self._claim_positive(args[1], op.results[0].type.shape, op)
                return self._binary(name, *args)
            case Opcode.SHLI | Opcode.SHRSI if (count := _integer_value(args[1])) is not None and 0 <= count < bits:
                power = self._constant("int", 2**count)
                return self._make("binary", args[0], power, data=("muli", bits) if name is Opcode.SHLI else ("divsi",))
            case Opcode.CMPI if (comparison := op.attrs["predicate"].removeprefix("s")) in _COMPARISONS:
                return self._make("binary", *args, data=(name, f".{comparison}"))
            case Opcode.EXTSI if not of_booleans:
                return args[0]
            case Opcode.TRUNCI if bits != 1:
                return self._make("unary", *args, data=(name, bits))
            case Opcode.EXTUI | Opcode.UITOFP if of_booleans:
                return self._make("select", args[0], *(self._literal(n, op.results[0].type.element) for n in (1, 0)))
        return None

    def _arithmetic(self, op: Op, args: list[Expr]) -> Expr | None:
        if op.name in _UNARY:
            return self._unary(op.name, *args)
        if op.name in _BINARY:
            return self._binary(_BINARY[op.name], *args)
        match op.name:
            case Opcode.CONVERTF:
                return args[0]
            case Opcode.CMPF if (comparison := op.attrs["predicate"][1:]) in _COMPARISONS:
                return self._make("binary", *args, data=("cmpf", f".{comparison}"))
            case Opcode.FMA:
                return self._binary("addf", self._binary("mulf", *args[:2]), args[2])
            case Opcode.RSQRT:
                return self._binary("divf", self._literal(1, "f32"), self._unary("sqrt", *args))
            case Opcode.EXP2:
                return self._unary("exp", self._binary("mulf", args[0], self._constant("real", _LOG_2)))
            case Opcode.LOG2:
                return self._binary("divf", self._unary("log", *args), self._constant("real", _LOG_2))
            case Opcode.EXPM1:
                return self._binary("subf", self._unary("exp", *args), self._literal(1, "f32"))
            case Opcode.LOG1P:
                return self._unary("log", self._binary("addf", self._literal(1, "f32"), *args))
            case Opcode.DOT:
                *batch, row, column, inner = range(len(op.results[0].type.shape) + 1)
                left, right = self._view(args[0], [*batch, row, inner]), self._view(args[1], [*batch, inner, column])
                total = "addf", inner, op.operands[0].type.shape[-1]
                product = self._make("reduce", self._binary("mulf", left, right), data=total)
                return self._binary("addf", args[2], product)
            case Opcode.REDUCE if combiner := _combiner(op.regions[0]):
                axis = int(op.attrs["axis"])
                return self._make("reduce", *args, data=(combiner, axis, op.operands[0].type.shape[axis]))
        return None

    def _for(self, op: Op, args: list[Expr]) -> list[Expr]:
        self._claim_positive(args[2], (), op)
        initial = args[0], *args[3:]
        self._depth += 1
        counter, *carried = (self._make("carried", data=slot) for slot in range(len(initial)))
        body, yields = self._block(op.regions[0], [counter, *carried])
        bits = INTEGER_BITS[op.operands[0].type.element]
        advanced = self._make("binary", counter, self._use(op.operands[2]), data=("addi", bits))
        condition = self._make("binary", counter, self._use(op.operands[1]), data=("cmpi", ".lt"))
        self._depth -= 1
        return self._loop(op, initial, (advanced, *yields), condition, body, carried)

    def _while(self, op: Op, args: list[Expr]) -> list[Expr]:
        self._depth += 1
        carried = [self._make("carried", data=slot) for slot in range(len(args))]
        before, (condition, *passed) = self._block(op.regions[0], carried)
        if any(effect.blocks for effect in before):
            raise NoProof(f"line {op.line}: the Lean semantics has no loop whose condition loops or branches")
        body, yields = self._block(op.regions[1], passed)
        self._depth -= 1
        results = self._loop(op, tuple(args), tuple(yields), condition, before + body, passed)
        loop = self._effects[-1].data
        # The condition is evaluated once more than the body.
        for effect in before:
            self._effects.append(replace(effect, args=tuple(self._make("result", a, data=loop) for a in effect.args)))
        return results

    def _loop(
        self,
        op: Op,
        initial: tuple[Expr, ...],
        following: tuple[Expr, ...],
        condition: Expr,
        body: tuple[Stmt, ...],
        results: Sequence[Expr],
    ) -> list[Expr]:
        loop = Loop(f"loop{op.position}", initial, following, condition)
        self.definitions.append(loop)
        self._effects.append(Stmt("loop", blocks=(body,), data=loop, line=op.line))
        return [self._make("result", result, data=loop) for result in results]

    def _is_lane(self, axis: int, lane: int) -> Expr:
        lanes = self._view(self._make("arange", data=0), [axis])
        return self._make("binary", lanes, self._constant("int", lane), data=("cmpi", ".eq"))

    def _claim_positive(self, value: Expr, shape: tuple[int, ...], op: Op) -> None:
        if (_integer_value(value) or 0) <= 0:
            positive = self._make("binary", self._constant("int", 0), value, data=("cmpi", ".lt"))
            self._effects.append(Stmt("claim", shape, (positive,), line=op.line))

    def _literal(self, value: float, element: str) -> Expr:
        if element in INTEGER_BITS:
            return self._constant("bool", bool(value)) if element == "i1" else self._constant("int", int(value))
        if not math.isfinite(value):
            return self._constant("unknown" if math.isnan(value) else "posInf" if value > 0 else "negInf")
        return self._constant("real", self._readings.get(value) or fraction(Fraction(value)))

    def _constant(self, *value: Any) -> Expr:
        return self._make("constant", data=value)

    def _view(self, tile: Expr, axes: Sequence[int | None]) -> Expr:
        return tile if tile.kind == "constant" else self._make("view", tile, data=tuple(axes))

    def _unary(self, name: str, a: Expr) -> Expr:
        floored = name == "exp" and self.exp_floor is not None
        return self._make("unary", a, data=("expAbove", self.exp_floor) if floored else (name,))

    def _binary(self, name: str, a: Expr, b: Expr) -> Expr:
        return self._make("binary", a, b, data=(name,))


def _integer_value(expr: Expr) -> int | None:
    return expr.data[1] if expr.kind == "constant" and expr.data[0] == "int" else None


def _combiner(region: Block) -> str | None:
    """A sum or a maximum, whose order over the reals does not matter."""
    if len(region.arguments) != 2 or len(region.ops) != 1:
        return None
    (op,) = region.ops
    plain = set(op.operands) == set(region.arguments) and op.results == region.yields
    return _BINARY[op.name] if plain and _BINARY.get(op.name) in ("addf", "maxf") else None
