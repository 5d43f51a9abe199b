"""Memory as one program sees it: inputs on demand, and a log of what it does to the outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfe_trl.terms.dtypes import byte_width
from tfe_trl.terms.evaluate import Array
from tfe_trl.verifier.refute.faults import Breach, Fault, Undecided
from tfe_trl.verifier.refute.formats import from_bytes, held_as, to_bytes
from tfe_trl.verifier.refute.instance import ADDRESS_BITS, Inputs, Tensor
from tfe_trl.verifier.refute.lanewise import FAITHFUL, Arithmetic


class Accesses(NamedTuple):
    """Output elements in ascending order, each with the last access to it."""

    indices: Array
    positions: Array
    values: Array = None

    def find(self, flat: Array) -> tuple[Array, Array]:
        """Where each of `flat` is among the indices, and whether it is there at all."""
        places = np.minimum(np.searchsorted(self.indices, flat), len(self.indices) - 1)
        return places, self.indices[places] == flat


def _in_order(log: list[Accesses]) -> Accesses:
    """Repeats are kept, the latest last."""
    indices = np.concatenate([entry.indices for entry in log])
    positions = np.repeat([entry.positions for entry in log], [len(entry.indices) for entry in log])
    values = None if any(entry.values is None for entry in log) else np.concatenate([entry.values for entry in log])
    if (indices[1:] > indices[:-1]).all():
        return Accesses(indices, positions, values)
    order = np.argsort(indices, kind="stable")
    return Accesses(indices[order], positions[order], None if values is None else values[order])


def _latest(accesses: Accesses) -> Accesses:
    last = np.append(accesses.indices[1:] != accesses.indices[:-1], True)
    return accesses if last.all() else Accesses(*(None if part is None else part[last] for part in accesses))


class Memory:
    """Addresses count bytes. Each method takes the addresses of the active lanes only, as a 1-D array."""

    def __init__(self, inputs: Inputs, may_misalign: bool, arithmetic: Arithmetic = FAITHFUL) -> None:
        self.inputs, self.tensors, self.may_misalign = inputs, inputs.instance.tensors, may_misalign
        self._past, self._arithmetic = inputs.instance.past, arithmetic
        self.writes: dict[str, list[Accesses]] = defaultdict(list)
        self.reads: dict[str, list[Accesses]] = defaultdict(list)
        self.additions: dict[str, list[Accesses]] = defaultdict(list)  # by atomics
        self._fenced: dict[str, tuple[int, int]] = {}  # how many writes and reads came before the last barrier

    def load(self, addresses: Array, element: str, position: int, wanted: bool) -> tuple[Array, Array]:
        """The values, if they are `wanted`, and which of them are undefined."""
        parts = []
        for tensor, lanes, offsets in self._locate(addresses, element, "reads"):
            flat = _elements(tensor, offsets, element)
            if tensor.is_writable:
                self._refuse_totals(tensor, flat)
                self.reads[tensor.name].append(Accesses(flat, position))
            if wanted:
                parts.append((lanes, *self._fetch(tensor, flat, offsets, element)))
        if len(parts) < 2:
            return parts[0][1:] if parts else (None, None)
        values, undefined = np.zeros(len(addresses), parts[0][1].dtype), np.zeros(len(addresses), bool)
        for lanes, found, missing in parts:
            values[lanes], undefined[lanes] = found, False if missing is None else missing
        return values, undefined

    def in_one_input(self, addresses: Array, element: str) -> tuple[str, Array] | None:
        """The input and the flat indices that a load reads, if it reads one input in that input's own dtype."""
        (tensor, _, offsets), *others = self._locate(addresses, element, "reads")
        if others or tensor.is_writable or element != tensor.dtype:
            return None
        flat = _elements(tensor, offsets, element)
        return tensor.name, flat.astype(np.int32) if tensor.size < 2**31 else flat

    def store(self, addresses: Array, element: str, position: int, values: Array, adds: bool = False) -> None:
        """`values` is None in a run that follows addresses only."""
        for tensor, lanes, offsets in self._locate(addresses, element, "writes"):
            flat, stored = _elements(tensor, offsets, element), None if values is None else values[lanes]
            if not tensor.is_writable:
                action = f"writes {tensor.label(flat[0])}, but {tensor.name} is a read-only input"
                raise Fault(Breach.INPUT_WRITTEN, action, (tensor.name, int(flat[0])))
            if adds:
                self._add(tensor, Accesses(flat, position, stored), element)
                continue
            self._refuse_totals(tensor, flat)
            if byte_width(element) < tensor.width:
                order = _whole_elements(offsets, byte_width(element), tensor.width)
                flat = flat[order][:: tensor.width // byte_width(element)]
                stored = None if stored is None else stored[order]
            if element != tensor.dtype and stored is not None:
                stored = from_bytes(to_bytes(stored, element), tensor.dtype)
            self.writes[tensor.name].append(Accesses(flat, position, stored))

    def _add(self, tensor: Tensor, addition: Accesses, element: str) -> None:
        if element != tensor.dtype:
            raise Undecided("an atomic is of another dtype than its tensor")
        missing = None if addition.values is None else self._recall(tensor, addition.indices)[1]
        for flat in () if missing is None else addition.indices[missing][:1].tolist():
            action = (
                f"atomically updates {tensor.label(flat)}, which is undefined, since no earlier step has written it"
            )
            raise Fault(Breach.UNDEFINED, action, (tensor.name, flat))
        self.additions[tensor.name].append(addition)

    def _refuse_totals(self, tensor: Tensor, flat: Array) -> None:
        if any(np.isin(flat, addition.indices).any() for addition in self.additions.get(tensor.name, ())):
            raise Undecided("a program loads or stores an element that its atomics have updated")

    def added(self) -> dict[str, Accesses]:
        """With repeats."""
        return {name: _in_order(log) for name, log in self.additions.items()}

    def barrier(self) -> None:
        """Check the accesses since the last barrier against each other. A program's end counts as one."""
        for name in self.writes.keys() | self.reads.keys():
            tensor, (old_writes, old_reads) = self.tensors[name], self._fenced.get(name, (0, 0))
            writes, reads = self.writes.get(name, []), self.reads.get(name, [])
            self._fenced[name] = len(writes), len(reads)
            # An update in place is mostly ordered by its own data, and a run cannot tell when.
            if len(writes) == old_writes or (self._past and name in self._past.written):
                continue
            written = _in_order(writes[old_writes:])
            for repeat in np.flatnonzero(written.indices[1:] == written.indices[:-1])[:1]:
                flat = int(written.indices[repeat])
                action = f"writes {tensor.label(flat)} twice with no barrier in between, so the writes race"
                raise Fault(Breach.RACE, action, (name, flat), int(written.positions[repeat + 1]))
            for read in reads[old_reads:]:
                for flat in read.indices[written.find(read.indices)[1]][:1]:
                    action = f"both reads and writes {tensor.label(flat)} with no barrier in between, so they race"
                    raise Fault(Breach.RACE, action, (name, int(flat)), read.positions)

    def summary(self, logs: dict[str, list[Accesses]]) -> dict[str, Accesses]:
        return {name: _latest(_in_order(log)) for name, log in logs.items()}

    def owner(self, address: int) -> Tensor:
        slots = self.inputs.instance.slots
        return slots[min(max(address >> ADDRESS_BITS, 0), len(slots) - 1)]

    def _locate(self, addresses: Array, element: str, verb: str) -> Iterator[tuple[Tensor, Array, Array]]:
        """Each tensor that is touched, with the lanes that touch it and their offsets in bytes."""
        width, lowest, highest = byte_width(element), int(addresses.min()), int(addresses.max())
        tensor = self.owner(lowest)
        if tensor is not self.owner(highest):
            for slot in np.unique(addresses >> ADDRESS_BITS):
                lanes = addresses >> ADDRESS_BITS == slot
                yield from ((t, lanes, offsets) for t, _, offsets in self._locate(addresses[lanes], element, verb))
            return
        offsets, room = addresses - tensor.base, tensor.size * tensor.width - width
        if lowest < tensor.base or highest - tensor.base > room:
            first = int(offsets[(offsets < 0) | (offsets > room)][0])
            flat = first // tensor.width if first < 0 else max(first // tensor.width, tensor.size)
            action = f"{verb} {tensor.name} out of bounds, at offset {flat} of its {tensor.size} elements"
            hint = "; an int32 offset may have overflowed" if first <= -(1 << 30) else ""
            raise Fault(Breach.OUT_OF_BOUNDS, action + hint, (tensor.name, flat))
        if self.may_misalign and (offsets & (width - 1)).any():
            first = int(offsets[offsets & (width - 1) != 0][0])
            action = f"{verb} {width} bytes at byte {first} of {tensor.name}, which is not a multiple of {width}"
            raise Fault(Breach.MISALIGNED, action, (tensor.name, first // tensor.width))
        yield tensor, slice(None), offsets

    def _fetch(self, tensor: Tensor, flat: Array, offsets: Array, element: str) -> tuple[Array, Array]:
        values, undefined = (
            self._recall(tensor, flat) if tensor.is_writable else (self.inputs.take(tensor.name, flat), None)
        )
        if element == tensor.dtype:
            return values, undefined
        rows = to_bytes(values, tensor.dtype)
        if byte_width(element) < tensor.width:
            columns = (offsets % tensor.width)[:, None] + np.arange(byte_width(element))
            rows = np.take_along_axis(rows, columns, axis=1)
        return from_bytes(rows, element), None if undefined is None else undefined.reshape(len(offsets), -1).any(axis=1)

    def _recall(self, tensor: Tensor, flat: Array) -> tuple[Array, Array]:
        if tensor.name not in self.writes:
            return self._left(tensor, flat)
        written = _latest(_in_order(self.writes[tensor.name]))
        if written.values is None:
            raise Undecided("an address depends on a stored value")
        places, found = written.find(flat)
        values, missing = written.values[places], ~found
        if missing.any():
            values[~found], missing[~found] = self._left(tensor, flat[~found])
        return values, missing if missing.any() else None

    def _left(self, tensor: Tensor, flat: Array) -> tuple[Array, Array]:
        """By the steps before this launch."""
        if self._past is None:
            return np.zeros(len(flat), held_as(tensor.dtype)), np.ones(len(flat), bool)
        return self._past.take(self.inputs, self._arithmetic, tensor.name, flat)


def _elements(tensor: Tensor, offsets: Array, element: str) -> Array:
    """The flat indices that accesses of type `element` touch."""
    first, count = offsets >> tensor.width.bit_length() - 1, byte_width(element) // tensor.width
    return first if count <= 1 else (first[:, None] + np.arange(count)).ravel()


def _whole_elements(offsets: Array, width: int, element_width: int) -> Array:
    """The order in which the narrow lanes of one store make up whole elements."""
    order, within = np.argsort(offsets), np.arange(0, element_width, width)
    if len(order) % len(within) == 0:
        groups = offsets[order].reshape(-1, len(within))
        if (groups == groups[:, :1] // element_width * element_width + within).all():
            return order
    raise Undecided("a store writes part of an element")
