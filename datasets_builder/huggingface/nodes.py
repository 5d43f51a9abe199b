"""All the nodes of a model: each with a checked spec, or with the reason why it has none."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tfe_trl.datasets_builder.huggingface.families import FAMILIES, ROLES, Finding, find_sites, layer_scope, model_scope
from tfe_trl.datasets_builder.huggingface.forward import Layer, ModelRun
from tfe_trl.datasets_builder.huggingface.model_runs import record_runs
from tfe_trl.datasets_builder.huggingface.quantization import Quantization
from tfe_trl.datasets_builder.huggingface.scopes import Scope, is_within, starred
from tfe_trl.datasets_builder.huggingface.uncovered import uncovered
from tfe_trl.datasets_builder.no_task import Absent, Untraceable, summary
from tfe_trl.datasets_builder.pytorch.dataflow import Site, Value
from tfe_trl.datasets_builder.pytorch.to_problem import Recording, problem_at
from tfe_trl.errors import TfeError
from tfe_trl.spec.keys import NODE, Key
from tfe_trl.spec.lock import Node, Release
from tfe_trl.spec.lookup import layer_ranges, reserved_names
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.settings import Range

IN_LAYERS = "layers[*]."


def find_nodes(name: str, model: Any, reach: Mapping[str, int], quantization: Quantization | None) -> Release:
    """The formulas hold up to `reach` in each dimension that it names, where that is past the spec's own domain."""
    try:
        first, second, long = record_runs(model, reach)
    except Exception as error:  # the model's own code
        raise TfeError(f"{name} cannot be traced, because its forward pass fails ({summary(error)}).") from None
    modules = [path for path, _ in model.named_modules()]
    ranges = {kind: family.ranges(model) for kind, family in FAMILIES.items()}
    survey = _Survey(name, reach, modules, ranges, quantization)
    for layer in (None, *first.layers):
        scope = layer_scope(first, layer) if layer else model_scope(first)
        survey.add(scope, layer, _views(second, layer)[0], _views(long, layer))
    return survey.release(first)


@dataclass
class _View:
    """The nodes that a further run has in the place of one scope."""

    run: ModelRun | None
    failure: str | None
    findings: tuple[dict[str, Site | Untraceable], ...] = ({}, {})  # those with a role, and the others

    def recording(self, group: int, wanted: str, like: Site) -> Recording:
        """In a run that ended early, the same name may have gone to another module."""
        if not isinstance(site := self.findings[group].get(wanted), Site):
            return Recording(self.run, None, self.failure)
        is_same = list(map(starred, site.modules)) == list(map(starred, like.modules))
        return Recording(self.run, site, None if is_same else self.failure)


def _views(run: ModelRun | None, layer: Layer | None) -> list[_View]:
    if run is None:
        return [_View(None, "the model does not take so many tokens")]
    if run.is_dataless and any(run.tokens not in each.call.inputs[0].shape for each in run.layers):
        return [_View(None, "the model pads long inputs or cuts them into pieces")]
    if layer is None:
        scopes = [(model_scope(run), run.failure or next((x.failure for x in run.layers if x.failure), None))]
    else:
        twins = [twin for twin in run.layers if not set(twin.numbers).isdisjoint(layer.numbers)]
        scopes = [(layer_scope(run, twin), twin.failure) for twin in twins]
    views = [_View(run, failure, tuple(dict(_numbered(x)) for x in find_sites(scope))) for scope, failure in scopes]
    return views or [_View(None, run.failure)]


@dataclass
class _Outcomes:
    """Of one node, in all the layers."""

    variants: dict[str, list[Node]] = field(default_factory=lambda: defaultdict(list))  # by name
    failures: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # the layers, by reason
    absence: str = "the model has no list of layers"

    def add(self, name: str, node: Node) -> None:
        for position, known in enumerate(self.variants[name]):
            if known.spec.all_in_fp32 == node.spec.all_in_fp32:
                same = known.modules == node.modules
                modules = known.modules if same else tuple(sorted({*known.modules, *node.modules}))
                layers = tuple(sorted({*known.layers, *node.layers}))
                self.variants[name][position] = Node(_rounded_in_both(known.spec, node.spec), modules, layers)
                return
        self.variants[name].append(node)

    def nodes(self) -> Iterator[tuple[str, Node]]:
        """`layers[*]` where the layers that have the node agree; else each variant goes by its first layer."""
        for name, group in self.variants.items():
            for node in group:
                yield name if len(group) == 1 and not self.failures else _in_layer(name, node.layers[0]), node

    def reasons(self, wanted: str) -> Iterator[tuple[str, str]]:
        if not self.variants and len(self.failures) <= 1:
            yield wanted, next(iter(self.failures), self.absence)
            return
        for why, numbers in self.failures.items():
            yield _in_layer(wanted, min(numbers)), f"{why} (layers {layer_ranges(sorted(numbers))})"


@dataclass
class _Survey:
    model: str
    reach: Mapping[str, int]
    modules: list[str]
    ranges: Mapping[str, Mapping[str, Range]]  # by family
    quantization: Quantization | None
    roles: dict[str, _Outcomes] = field(default_factory=lambda: defaultdict(_Outcomes))
    others: dict[str, _Outcomes] = field(default_factory=lambda: defaultdict(_Outcomes))
    leftovers: dict[str, str] = field(default_factory=dict)

    def add(self, scope: Scope, layer: Layer | None, twin: _View, longs: list[_View]) -> None:
        prefix, numbers = (IN_LAYERS, layer.numbers) if layer else ("", [])
        covered: set[Value] = set()
        failed: dict[Value, str] = {}
        for group, (outcomes, findings) in enumerate(zip((self.roles, self.others), find_sites(scope), strict=True)):
            seen = []
            for wanted, site in _numbered(findings):
                try:
                    if isinstance(site, Untraceable):
                        raise site
                    self._check_weights(site, scope.run, layer)
                    family, key = FAMILIES[site.family], str(Key(self.model, None, site.node))
                    again, *long = (view.recording(group, wanted, site) for view in (twin, *longs))
                    runs = [Recording(scope.run, site), again]
                    runs += [each for each in long if family.mixes_tokens or (each.run and not each.failure)]
                    spec = problem_at(key, runs, family.contract, self.reach, self.ranges[site.family])
                except Untraceable as error:
                    failed |= {v: prefix + wanted for v in getattr(site, "values", ()) if v not in failed}
                    _note(outcomes[prefix + wanted], error, layer)
                    continue
                covered |= site.values
                if (spec, site.modules) not in seen:  # a module that runs twice
                    seen.append((spec, site.modules))
                    modules = tuple(dict.fromkeys(starred(path) for path in site.modules if path))
                    name = prefix + (site.node if outcomes is self.roles else wanted)
                    outcomes[prefix + wanted].add(name, Node(spec, modules, tuple(numbers)))
        self._account(scope, layer, covered, failed)

    def _check_weights(self, site: Site, run: ModelRun, layer: Layer | None) -> None:
        if self.quantization is None:
            return
        paths = [run.owner(x) for name, x in site.inputs.items() if name.startswith("W") and x.data in run.parameters]
        if layer:  # it stands for layers that a checkpoint may treat otherwise
            paths = [path.replace(layer.call.path, f"{run.stack}.{n}", 1) for path in paths for n in layer.numbers]
        if self.quantization.covers(FAMILIES[site.family].weights, paths):
            raise Untraceable(f"its weight is quantized ({self.quantization.method}), which specs cannot express yet")

    def _account(self, scope: Scope, layer: Layer | None, covered: set[Value], failed: dict[Value, str]) -> None:
        stack = scope.run.stack
        if layer:
            modules = [path for path in self.modules if is_within(path, layer.call.path)]
        else:
            modules = [path for path in self.modules if not stack or not is_within(path, stack)]
        for path, reason in uncovered(scope, modules, covered, failed):
            name = IN_LAYERS + (path.removeprefix(layer.call.path).lstrip(".") or "forward") if layer else path
            failure = layer.failure if layer else scope.run.failure
            if failure and "does not run" in reason:
                reason = f"the {'layer' if layer else 'model'} stops early ({failure})"
            self.leftovers.setdefault(name or "forward", reason)

    def release(self, run: ModelRun) -> Release:
        for role in (role for role in ROLES if role.in_layer):
            self.roles.setdefault(IN_LAYERS + role.name, _Outcomes())
        nodes = {name: node for outcomes in self.roles.values() for name, node in outcomes.nodes()}
        skipped = {name: why for wanted, outcomes in self.roles.items() for name, why in outcomes.reasons(wanted)}
        reserved = reserved_names(nodes) | self.roles.keys()
        for wanted, outcomes in self.others.items():
            suffix = "_alone" * (wanted in reserved)
            nodes |= {name + suffix: node for name, node in outcomes.nodes()}
            skipped |= {name + suffix: why for name, why in outcomes.reasons(wanted)}
        for name, why in self.leftovers.items():
            if re.fullmatch(NODE, name) and not why.startswith(f"it is part of {name},"):
                skipped.setdefault(name + ".rest" * (name in self.others or name in self.roles), why)
        if run.failure:
            skipped["forward"] = f"the model stops early ({run.failure})"
        return Release(nodes, skipped)


def _rounded_in_both(spec: Problem, other: Problem) -> Problem:
    """Layers that differ only in what they round are one task."""
    shared = {name: tuple(set(y.narrow) & set(other.outputs[name].narrow)) for name, y in spec.outputs.items()}
    return replace(spec, outputs={name: replace(y, narrow=shared[name]) for name, y in spec.outputs.items()})


def _note(outcomes: _Outcomes, error: Untraceable, layer: Layer | None) -> None:
    if not isinstance(error, Absent):
        outcomes.failures[str(error)] += layer.numbers if layer else []
    elif layer and layer.failure:
        outcomes.failures[f"the layer stops early ({layer.failure})"] += layer.numbers
    else:
        outcomes.absence = str(error)


def _numbered(findings: list[Finding]) -> Iterator[Finding]:
    """With a number after each name that has occurred."""
    counts: Counter[str] = Counter()
    for name, site in findings:
        counts[name] += 1
        yield name if counts[name] == 1 else f"{name}_{counts[name]}", site


def _in_layer(name: str, number: int) -> str:
    return name.replace("[*]", f"[{number}]", 1)
