"""`tfe-trl pull`: from models' configurations to their specs in the lock."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tfe_trl.datasets_builder.adaptation import in_dtype, over_domains
from tfe_trl.datasets_builder.huggingface.download import Unreachable
from tfe_trl.datasets_builder.huggingface.loading import build_model, quietly
from tfe_trl.datasets_builder.huggingface.quantization import quantization_of
from tfe_trl.datasets_builder.huggingface.sources import Source, read_source
from tfe_trl.datasets_builder.input_ranges import floats, narrowed, with_ranges
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.progress import progress
from tfe_trl.errors import TfeError
from tfe_trl.project import LOCK_NAME, find_project
from tfe_trl.spec.keys import choose
from tfe_trl.spec.lock import Lock, Release, add_releases, latest, read_lock
from tfe_trl.spec.settings import DEFAULT_DTYPE, PULL_DTYPES, Choices, Settings, name_in


@dataclass(frozen=True)
class Pulled:
    model: str  # as keys have it, with its dtype
    version: str
    release: Release
    lock: Path
    replaces: str | None = None  # the version that was the latest until this pull
    adds_roundings: bool = False  # which that version did not record


def pull(model: str, config: str | Path | None = None) -> Pulled:
    """Trace `model`, a name on the Hub or a folder, and lock its specs. Outside a project, this starts one."""
    return pull_all([(model, config)])[0]


def pull_all(
    models: Sequence[tuple[str, str | Path | None]],
    dtypes: Sequence[str] = (),
    domains: Sequence[str] = (),
    ranges: Sequence[str] = (),
) -> list[Pulled]:
    """Lock all of these (model, configuration file) pairs, or none. What is not set here stays as the lock has it."""
    choices, models = Choices.parse(dtypes, domains, ranges), list(dict.fromkeys(models))
    path = (find_project() or Path.cwd()) / LOCK_NAME
    lock = read_lock(path) if path.exists() else {}

    sources: list[Source] = []
    failures: list[str] = []
    with progress("Reading configurations", len(models)) as advance:
        for model, config in models:
            with _noted_in(failures):
                sources.append(read_source(model, config, lock))
            advance(1)
    _check_names(sources)
    plans = [(source, _plan(source, lock, choices)) for source in sources]
    _raise_any(failures, len(models))  # before the slow part

    releases: dict[str, Release] = {}
    tensors: set[str] = set()
    with progress("Tracing models", len(plans)) as advance:
        for number, (source, plan) in enumerate(plans):
            if number:
                gc.collect()  # the last model's modules and recorded runs refer to each other
            with _noted_in(failures):
                releases |= _releases(source, plan, tensors)
            advance(1)
    _raise_any(failures, len(models))
    for name in (name for name, ends in choices.ranges.items() if ends):
        choose(name, sorted(tensors), "input of floats named")
    return [_compared(Pulled(name, *added, path), lock) for name, added in add_releases(path, releases).items()]


def _compared(pulled: Pulled, before: Lock) -> Pulled:
    versions = before.get(pulled.model)
    if not versions or pulled.version in versions:
        return pulled
    adds_roundings = _rounds(pulled.release) and not _rounds(versions[latest(versions)])
    return replace(pulled, replaces=latest(versions), adds_roundings=adds_roundings)


def _rounds(release: Release) -> bool:
    return any(output.narrow for node in release.nodes.values() for output in node.spec.outputs.values())


def trace(name: str, settings: dict[str, object], reach: Mapping[str, int] = {}) -> Release:
    """The bf16 specs over the default domains. Their formulas also hold for each dimension up to its `reach`."""
    from tfe_trl.datasets_builder.huggingface.nodes import find_nodes  # a mistyped name need not wait for torch

    with quietly():
        model = build_model(name, settings)
        return find_nodes(name, model, reach, quantization_of(settings, model))


def adapted(traced: Release, settings: Settings) -> Release:
    """A node that cannot have these settings is listed with the reason."""
    nodes, skipped = {}, dict(traced.skipped)
    for name, node in traced.nodes.items():
        try:
            spec = over_domains(in_dtype(node.spec, settings.dtype), settings.domains)
            nodes[name] = replace(node, spec=narrowed(with_ranges(spec, settings.ranges), kept=settings.ranges))
        except Untraceable as error:
            skipped[name] = str(error)
    return Release(nodes, skipped, settings)


def _plan(source: Source, lock: Lock, choices: Choices) -> list[Settings]:
    """Without dtypes, those that the model is locked in. A new dtype starts from the settings of the model's first."""
    held = {dtype: lock.get(name_in(source.name, dtype)) for dtype in PULL_DTYPES}
    found = {dtype: versions[latest(versions)].settings for dtype, versions in held.items() if versions}
    locked = {dtype: settings for dtype, settings in found.items() if settings.dtype == dtype}
    plan = []
    asked = [source.dtype, *choices.dtypes] if source.dtype else choices.dtypes
    for dtype in dict.fromkeys(asked or locked or [DEFAULT_DTYPE]):
        if dtype in found and dtype not in locked:
            raise TfeError(f"The lock already has another model named {name_in(source.name, dtype)}: rename this one.")
        before = locked.get(dtype) or next(iter(locked.values()), Settings())
        plan.append(choices.applied(before, dtype))
    return plan


def _releases(source: Source, plan: list[Settings], tensors: set[str]) -> dict[str, Release]:
    """Adds the names of the model's float inputs to `tensors`."""
    traces: dict[tuple[tuple[str, int], ...], Release] = {}
    releases = {}
    for settings in plan:
        # Tracing drops a mask that never acts, such as a window that is longer than the longest sequence.
        reach = tuple((name, span.hi) for name, span in settings.domains.items())
        if reach not in traces:
            traces[reach] = trace(source.name, source.config, dict(reach))
        tensors.update(tensor for node in traces[reach].nodes.values() for tensor in floats(node.spec))
        name = name_in(source.name, settings.dtype)
        releases[name] = release = adapted(traces[reach], settings)
        if not release.nodes:
            node, why = next(iter(release.skipped.items()))
            raise TfeError(f"No node of {name} can be traced; for {node}, {why}.")
    return releases


def _check_names(sources: list[Source]) -> None:
    configs: dict[str, object] = {}
    for source in sources:
        if configs.setdefault(source.name, source.config) != source.config:
            raise TfeError(f"Two different models would be named {source.name}: name each, and give it a --config.")


@contextmanager
def _noted_in(failures: list[str]) -> Iterator[None]:
    try:
        yield
    except Unreachable:
        raise  # each further model would wait for the same answer
    except TfeError as error:
        failures.append(str(error))


def _raise_any(failures: list[str], count: int) -> None:
    """Every model's failure at once, so that a long pull is not repeated for each."""
    if failures:
        heading = [f"Nothing was locked, because {len(failures)} of the {count} models cannot be pulled."] * (count > 1)
        raise TfeError("\n  ".join([*heading, *failures]))
