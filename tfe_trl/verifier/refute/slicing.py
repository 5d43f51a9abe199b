"""Which ops a question needs, so that a run can leave out the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tfe_trl.terms.opcodes import BARRIERS, EFFECTS, WRITES, Opcode
from tfe_trl.triton_ir.program import Op, Program, Value


@dataclass(frozen=True)
class Slice:
    ops: frozenset[Op]
    values: frozenset[Value]
    has_stored_values: bool


class Dependencies:
    def __init__(self, program: Program) -> None:
        self.ops = list(program.walk())
        self.definition = {value: op for op in self.ops for value in op.results}
        self.parent = {inner: op for op in self.ops for region in op.regions for inner in region.ops}
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        self._repeats: dict[Op, tuple[list[Op], bool]] = {}
        for op in self.ops:
            self._link(op)
        self.whole = self._slice(EFFECTS, stored_values=True)
        self.accesses = self._slice(EFFECTS, stored_values=False)  # every check but that of stored values
        self.stores = self._slice(WRITES | BARRIERS, stored_values=False)  # where a program writes

    def results_of(self, name: Opcode) -> set[Value]:
        return {op.results[0] for op in self.ops if op.name is name}

    def behind(self, values: Iterable[Value], placed: Iterable[Op] = ()) -> set[Value]:
        """`values` and all that they are computed from, but for the addresses and masks of the `placed` loads."""
        seen, paddings = set(values), {load.results[0]: load.operands[2:] for load in placed}
        stack = list(seen)
        while stack:
            value = stack.pop()
            for source in paddings.get(value, self._sources.get(value, ())):
                if source not in seen:
                    seen.add(source)
                    stack.append(source)
        return seen

    def repeats(self, op: Op) -> tuple[list[Op], bool]:
        """The enclosing for loops in every trip of which `op` runs alike, and whether it does in every program."""
        if op not in self._repeats:
            chain = self._chain(op)
            control = self._control(chain)
            loops = [x for x in chain[1:] if x.name is Opcode.FOR and control.isdisjoint(x.regions[0].arguments)]
            self._repeats[op] = loops, control.isdisjoint(self.results_of(Opcode.PROGRAM_ID))
        return self._repeats[op]

    def fixed_loads(self) -> frozenset[Op]:
        """Those that a program runs as often, and at the same addresses, whatever the tensors hold."""
        loaded = self.results_of(Opcode.LOAD)
        loads = (self.definition[value] for value in loaded)
        return frozenset(op for op in loads if loaded.isdisjoint(self._control(self._chain(op))))

    def whole_but_addresses_of(self, loads: frozenset[Op]) -> Slice:
        return self._slice(EFFECTS, stored_values=True, placed=loads)

    def _chain(self, op: Op) -> list[Op]:
        """`op`, and the ops that enclose it."""
        return [op, *self._chain(self.parent[op])] if op in self.parent else [op]

    def _control(self, chain: list[Op]) -> set[Value]:
        return self.behind(value for link in chain for value in _deciders(link))

    def _link(self, op: Op) -> None:
        sources, deciders = self._sources, _deciders(op)
        if op.name is Opcode.FOR:
            (body,) = op.regions
            sources[body.arguments[0]] += deciders
            for result, carried, first, following in zip(
                op.results, body.arguments[1:], op.operands[3:], body.yields, strict=True
            ):
                sources[carried] += [first, following]
                sources[result] += [carried, *deciders]
        elif op.name is Opcode.WHILE:
            test, body = op.regions
            for carried, first, following in zip(test.arguments, op.operands, body.yields, strict=True):
                sources[carried] += [first, following]
            for result, argument, passed in zip(op.results, body.arguments, test.yields[1:], strict=True):
                sources[argument].append(passed)
                sources[result] += [passed, *deciders]
        elif op.name is Opcode.IF:
            for region in op.regions:
                for result, value in zip(op.results, region.yields, strict=True):
                    sources[result] += [value, *deciders]
        else:
            for result in op.results:
                sources[result] += [*op.operands, *(value for region in op.regions for value in region.yields)]

    def _slice(self, names: set[Opcode], stored_values: bool, placed: frozenset[Op] = frozenset()) -> Slice:
        ops: set[Op] = set()
        roots: list[Value] = []
        for root in self.ops:
            op: Op | None = root if root.name in names else None
            while op is not None and op not in ops:
                ops.add(op)
                if op not in placed:
                    roots += _deciders(op) + (op.operands[1:2] if stored_values and op.name in WRITES else ())
                op = self.parent.get(op)
        values = self.behind(roots, placed)
        ops.update(self.definition[value] for value in values if value in self.definition)
        return Slice(frozenset(ops), frozenset(values), stored_values)


def _deciders(op: Op) -> tuple[Value, ...]:
    """The values without which `op` cannot run, even if nothing needs its results."""
    match op.name:
        case Opcode.FOR:
            return op.operands[:3]
        case Opcode.WHILE:
            return op.regions[0].yields[:1]
        case Opcode.LOAD:
            return op.operands[:2]
        case Opcode.STORE | Opcode.ATOMIC:
            return op.operands[::2]
        case Opcode.REDUCE | Opcode.SCAN:
            return op.operands + op.regions[0].yields
    return op.operands
