"""One recorded forward pass of a whole model, in which each kind of layer runs once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch

from tfe_trl.datasets_builder.huggingface.layer_kinds import identity, settings, watching_number
from tfe_trl.datasets_builder.no_task import summary
from tfe_trl.datasets_builder.pytorch.dataflow import Value, cone, flatten, map_leaves
from tfe_trl.datasets_builder.pytorch.recorder import DatalessRecorder, Recorder, Run
from tfe_trl.datasets_builder.pytorch.stand_ins import Dataless, NoData, RandomPool

MOST_SKIPPED = 4  # in one layer; a loop over the tokens may call a module at each step


@dataclass
class Call:
    """A module's call: its floating-point arguments and results, and the values made during it."""

    path: str
    inputs: list[Value]
    outputs: list[Value]
    made: list[Value]
    result: Any = None


@dataclass
class Layer:
    """The layers that do the same, and the recording of the first."""

    numbers: list[int]
    call: Call
    inner: list[Call]  # in the order in which they ended
    failure: str | None = None
    lacks_data: bool = False  # it failed only because the run is dataless


@dataclass
class ModelRun(Run):
    stack: str  # the path of the list of layers
    vocabulary: int
    parameters: dict[torch.Tensor, str]  # each one's path
    ids: Value
    calls: list[Call] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    failure: str | None = None

    @cached_property
    def content(self) -> set[Value]:
        """The values that depend on an embedding or on a layer's input."""
        content = {hidden for layer in self.layers for hidden in layer.call.inputs[:1]}
        for value in self.values:
            if _begins_content(value) or not (value.is_filled or content.isdisjoint(value.inputs)):
                content.add(value)
        return content

    def results(self) -> dict[str, Any]:
        """What each module of each layer returned, by its path."""
        return {
            call.path.replace(layer.call.path, f"{self.stack}.{number}", 1): call.result
            for layer in self.layers
            for call in (*layer.inner, layer.call)
            for number in layer.numbers
            if call.result is not None
        }

    def owner(self, weight: Value) -> str:
        """The path of a weight's module; of the weight itself, if it has a name of its own."""
        return self.parameters[weight.data].removesuffix(".weight")


def record_forward(
    model: Any, narrow: set[torch.Tensor], pool: RandomPool, tokens: int, spare: int, like: ModelRun | None = None
) -> ModelRun:
    """With `like`, a real run of the same model, this one has a graph and no data."""
    recorder = DatalessRecorder(pool, tokens, narrow) if like else Recorder(pool, narrow)
    stack_path, layers = _layer_stack(model)
    vocabulary = len(model.get_input_embeddings().weight)
    parameters = {parameter: path for path, parameter in model.named_parameters()}
    ids = pool.integers(vocabulary, (1, tokens))
    run = ModelRun(tokens, spare, recorder, stack_path, vocabulary, parameters, recorder.value(ids))
    hooks = _Hooks(run, like)
    with _restoring(model):
        for path, module in model.named_modules():
            module.forward = partial(hooks.note_call, module.forward, path)
            if module in layers:
                module.forward = partial(hooks.once_per_kind, module.forward, module, layers[module])
        try:
            recorder.run(lambda: model(input_ids=ids, labels=ids.clone(), use_cache=False))
        except Exception as error:  # such as a loss that wants other labels; what has run still counts
            if not run.layers:
                raise
            run.failure = summary(error)
    return run


def _layer_stack(model: Any) -> tuple[str, dict[torch.nn.Module, int]]:
    """The path of the text tower's list of modules that holds the most weights, and each one's number."""
    texts = {type(model.config), type(model.config.get_text_config(decoder=True))}
    parts = [module for module in model.modules() if hasattr(module, "main_input_name")]
    towers = (m for m in parts if m.main_input_name != "input_ids" or (len(texts) > 1 and type(m.config) not in texts))
    others = {m for tower in towers if model.get_input_embeddings() not in tower.modules() for m in tower.modules()}
    lists = {path: m for path, m in model.named_modules() if isinstance(m, torch.nn.ModuleList) and m not in others}
    path = max(lists, key=lambda found: sum(p.numel() for p in lists[found].parameters()), default="")
    return path, {layer: number for number, layer in enumerate(lists.get(path, []))}


@contextmanager
def _restoring(model: torch.nn.Module) -> Iterator[None]:
    """A module may adapt to the length that it sees, by growing a table or by turning into another."""
    tables: list[Any] = [x for m in model.modules() for x in (vars(m), m._modules, m._parameters, m._buffers)]
    copies = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, copy in zip(tables, copies, strict=True):
            table.clear()
            table.update(copy)


def _floats(data: Any) -> list[torch.Tensor]:
    return [item for item in flatten(data) if isinstance(item, torch.Tensor) and item.is_floating_point()]


class _Hooks:
    """What runs in place of each module's `forward`."""

    def __init__(self, run: ModelRun, like: ModelRun | None) -> None:
        self.run, self.recorder = run, run.recorder
        self.real_results, self.real_tokens = like.results() if like else {}, (like or run).tokens
        self.skipped: list[str] = []  # why each module was, in the layer that is running
        self.kinds: dict[Any, tuple[Layer, Any]] = {}  # the layers that have run, with their results

    def note_call(self, forward: Callable[..., Any], path: str, /, *args: Any, **kwargs: Any) -> Any:
        """A module that needs data in a run without any, as a router does, is skipped."""
        call = Call(path, list(map(self.recorder.value, _floats((args, kwargs)))), [], [])
        start = len(self.run.values)
        self.recorder.running.append(path)
        try:
            try:
                call.result = forward(*args, **kwargs)
            except Exception as error:  # after one has been skipped, a module may trip over what stands in
                lacks_data = self.skipped or isinstance(error, NoData)
                if not lacks_data or path not in self.real_results or len(self.skipped) >= MOST_SKIPPED:
                    raise
                self.skipped.append(summary(error))
                self.recorder.limit()
                call.result = map_leaves(self._stand_in, self.real_results[path])
            call.outputs = list(map(self.recorder.value, _floats(call.result)))
            return call.result
        finally:
            self.recorder.running.pop()
            call.made = self.run.values[start:]
            self.run.calls.append(call)

    def once_per_kind(self, forward: Callable[..., Any], module: Any, number: int, /, *args: Any, **kwargs: Any) -> Any:
        """Skips a layer with the modules, settings and arguments of one that has run, and gives that one's result."""
        hidden = _floats((args, kwargs))[0]
        others = [self._argument(x) for x in flatten((args, kwargs)) if x is not hidden]
        kind = settings(module, number, self.run.pool), identity(others), hidden.dtype
        if kind in self.kinds:
            layer, result = self.kinds[kind]
            layer.numbers.append(number)
            return result
        start, failure, self.skipped = len(self.run.calls), None, []
        self.recorder.limit()
        with watching_number(module, number) as uses:
            try:
                result = forward(*args, **kwargs)
            except Exception as error:  # such as a kernel that needs a GPU; the other layers still count
                real, failure = self.real_results.get(f"{self.run.stack}.{number}"), summary(error)
                result = hidden if real is None else map_leaves(self._stand_in, real)
        self.recorder.is_limited = False  # the loss is still worth having
        *inner, call = self.run.calls[start:]
        self.run.layers.append(Layer([number], call, inner, next(iter(self.skipped), failure), bool(self.skipped)))
        if not uses:
            self.kinds[kind] = self.run.layers[-1], result
        return result

    def _stand_in(self, real: Any) -> Any:
        """Like what a module returned in a real run, at this run's length."""
        if not isinstance(real, torch.Tensor):
            return real
        shape = [n if n % self.real_tokens else n // self.real_tokens * self.run.tokens for n in real.shape]
        with torch._C.DisableTorchFunction():  # for the dtype that it really has
            return Dataless.of_shape(shape, real.dtype)

    def _argument(self, argument: Any) -> Any:
        """No formula looks behind a tensor that depends on the tokens, so only its shape counts."""
        if not isinstance(argument, torch.Tensor):
            return argument
        behind = cone(self.recorder.value(argument), lambda value: not value.is_filled)
        return (tuple(argument.shape), argument.dtype) if any(map(_begins_content, behind)) else argument


def _begins_content(value: Value) -> bool:
    return value.kind == "embedding" or (value.op is None and isinstance(value.data, Dataless))
