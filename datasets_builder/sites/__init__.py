"""Finding the nodes of a recorded run by their dataflow. No module's class or name decides what a node is."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from tfe_trl.datasets_builder.errors import Absent, Untraceable, foreseen
from tfe_trl.datasets_builder.sites import attention, elementwise, linears, norms, ropes, vocabulary
from tfe_trl.datasets_builder.sites.experts import expert
from tfe_trl.datasets_builder.sites.fusions import fusions
from tfe_trl.datasets_builder.sites.site import Scope, Site, is_within
from tfe_trl.datasets_builder.trace.forward import Layer, Run

__all__ = ["Finding", "Scope", "Site", "find_sites", "layer_scope", "model_scope"]

Finding = tuple[str, Site | Untraceable]
"""What was looked for, and what came of it."""

# A node with a role has the same name in every model, and its absence is reported.
ROLES_IN_MODEL: dict[str, Callable[[Scope], Site]] = {"embed": vocabulary.embed, "loss": vocabulary.loss}
ROLES_IN_LAYER: dict[str, Callable[[Scope], Site]] = {
    "input_norm": norms.input_norm,
    "attn.q_rope": ropes.q_rope,
    "attn.k_rope": ropes.k_rope,
    "attn.softmax": attention.softmax,
    "attn.core": attention.core,
    "add_post_norm": norms.add_post_norm,
    "mlp.act": linears.activation,
    "mlp.down_proj": linears.down_proj,
}
# The others are named after their modules. Each search sees what those before it found.
SEARCHES: list[Callable[[Scope, list[Site]], Iterator[Site]]] = [
    vocabulary.embeddings,
    norms.norm_modules,
    norms.inline_norms,
    linears.linears,
    linears.convolutions,
    vocabulary.class_softmaxes,
    elementwise.activation_modules,
    elementwise.regions,
    fusions,
]


def find_sites(scope: Scope) -> tuple[list[Finding], list[Finding]]:
    """The nodes with a role, and the others."""
    roles: list[Finding] = []
    for role, find in (ROLES_IN_MODEL if scope.hidden is None else ROLES_IN_LAYER).items():
        try:
            with foreseen():
                roles.append((role, find(scope)))
        except Untraceable as error:
            roles.append((role, error))
    others = _search(scope, [site for _, site in roles if isinstance(site, Site)])
    with suppress(Untraceable), foreseen():  # the experts' module is listed with their routing in any case
        if (routed := expert(scope)) is not None:
            others += _search(routed, [])
    return roles, others


def _search(scope: Scope, known: list[Site]) -> list[Finding]:
    findings: list[Finding] = []
    for search in SEARCHES:
        try:
            with foreseen():
                sites = list(search(scope, known))
        except Untraceable as error:
            findings.append((search.__name__, error))
        else:
            known = known + sites
            findings += [(site.node, site) for site in sites]
    return findings


def layer_scope(run: Run, layer: Layer) -> Scope:
    """Modules go by their path in the layer, where the attention is always `attn`."""
    prefixes = [(layer.call.path, "")]
    with suppress(Absent):
        module = attention.attention(layer.call.made).result.module
        prefixes = [(module, "attn")] * (module != layer.call.path) + prefixes

    def name(path: str) -> str:
        prefix, short = next(((p, short) for p, short in prefixes if is_within(path, p)), ("", ""))
        return _plain(f"{short}.{path.removeprefix(prefix).lstrip('.')}")

    return Scope(run, layer.call.made, layer.inner, name, run.content, layer.call.inputs[0])


def model_scope(run: Run) -> Scope:
    """Modules go by their path, less what it shares with that of the layers."""
    values = {value for layer in run.layers for value in layer.call.made}
    calls = {id(call) for layer in run.layers for call in (*layer.inner, layer.call)}

    def name(path: str) -> str:
        shared = run.stack.rpartition(".")[0]
        while not is_within(path, shared):
            shared = shared.rpartition(".")[0]
        return _plain(path.removeprefix(shared))

    outside = [value for value in run.values if value not in values]
    return Scope(run, outside, [call for call in run.calls if id(call) not in calls], name, run.content)


def _plain(name: str) -> str:
    """As a key can hold it. A number between dots would be read as a layer's."""
    return re.sub(r"\.(?=[0-9])|[^\w.]|^(?=[0-9])", "_", name.strip("."), flags=re.ASCII)
