"""One recorded forward pass of a whole model, in which each kind of layer runs once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

import torch

from tfe_trl.datasets_builder.errors import summary
from tfe_trl.datasets_builder.trace.graph import Value, flatten
from tfe_trl.datasets_builder.trace.likeness import identity, settings, watching_number
from tfe_trl.datasets_builder.trace.recorder import Recorder
from tfe_trl.datasets_builder.trace.weights import RandomPool

BYTE_LIMIT = 3 * 2**29  # of one run's tensors; layers past it are reported, so that no model exhausts the memory


@dataclass
class Call:
    """A module's call: its floating-point arguments and results, and the values made during it."""

    path: str
    inputs: list[Value]
    outputs: list[Value]
    made: list[Value]


@dataclass
class Layer:
    """The layers that do the same, and the recording of the first."""

    numbers: list[int]
    call: Call
    inner: list[Call]  # in the order in which they ended
    failure: str | None = None


@dataclass
class Run:
    tokens: int
    spare_length: int  # for a second free dimension
    pool: RandomPool
    values: list[Value] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    ids: Value | None = None


def telling_lengths(model: torch.nn.Module) -> tuple[int, int]:
    """Two primes that divide no size of the model, so that an axis of such a length is known to count tokens."""
    sizes = {size for tensor in (*model.parameters(), *model.buffers()) for size in tensor.shape if size}
    primes = (n for n in count(7) if all(n % divisor for divisor in range(2, n)))
    first, second = islice((prime for prime in primes if all(size % prime for size in sizes)), 2)
    return first, second


def record_forward(model: Any, pool: RandomPool, tokens: int, spare_length: int) -> Run:
    recorder = Recorder(pool)
    run = Run(tokens, spare_length, pool, recorder.values)
    ids = pool.integers(len(model.get_input_embeddings().weight), (1, tokens))
    run.ids = recorder.value(ids)
    layers = {layer: number for number, layer in enumerate(_layer_stack(model))}
    deduplicator = _Deduplicator(run, recorder)
    with ExitStack() as stack:
        for path, module in model.named_modules():
            forward = _noting_calls(module.forward, path, recorder, run)
            if module in layers:
                forward = deduplicator.once_per_kind(forward, module, layers[module])
            stack.enter_context(_running_instead(module, forward))
        stack.enter_context(_default_float64())
        with torch.no_grad(), recorder:
            model(input_ids=ids, labels=ids.clone(), use_cache=False)
    return run


def _layer_stack(model: torch.nn.Module) -> list[torch.nn.Module]:
    """The list of modules that holds the most weights."""
    lists = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
    return list(max(lists, key=lambda found: sum(p.numel() for p in found.parameters()), default=[]))


@contextmanager
def _running_instead(module: torch.nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    module.forward = forward
    try:
        yield
    finally:
        del module.forward


@contextmanager
def _default_float64() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _floats(data: Any) -> list[torch.Tensor]:
    return [item for item in flatten(data) if isinstance(item, torch.Tensor) and item.is_floating_point()]


def _noting_calls(forward: Callable[..., Any], path: str, recorder: Recorder, run: Run) -> Callable[..., Any]:
    def noted(*args: Any, **kwargs: Any) -> Any:
        call = Call(path, [recorder.value(tensor) for tensor in _floats((args, kwargs))], [], [])
        start = len(recorder.values)
        recorder.running.append(path)
        try:
            result = forward(*args, **kwargs)
            call.outputs = [recorder.value(tensor) for tensor in _floats(result)]
            return result
        finally:
            recorder.running.pop()
            call.made = recorder.values[start:]
            run.calls.append(call)

    return noted


class _Deduplicator:
    """Skips a layer that has the modules, settings and arguments of one that has run, and returns that one's result."""

    def __init__(self, run: Run, recorder: Recorder) -> None:
        self.run, self.recorder = run, recorder
        self.seen: dict[Any, tuple[Layer, Any]] = {}

    def once_per_kind(self, forward: Callable[..., Any], module: torch.nn.Module, number: int) -> Callable[..., Any]:
        def once(*args: Any, **kwargs: Any) -> Any:
            hidden = _floats((args, kwargs))[0]
            others = [x for x in flatten((args, kwargs)) if x is not hidden]
            kind = settings(module, number, self.run.pool), identity(others)
            if kind in self.seen:
                layer, result = self.seen[kind]
                layer.numbers.append(number)
                return result
            start, failure = len(self.run.calls), None
            self.recorder.byte_limit = BYTE_LIMIT
            with watching_number(module, number) as uses:
                try:
                    result = forward(*args, **kwargs)
                except Exception as error:  # such as a kernel that needs a GPU; the other layers still count
                    result, failure = hidden, summary(error)
            self.recorder.byte_limit = math.inf  # the loss is still worth having
            *inner, call = self.run.calls[start:]
            self.run.layers.append(Layer([number], call, inner, failure))
            if not uses:
                self.seen[kind] = self.run.layers[-1], result
            return result

        return once
