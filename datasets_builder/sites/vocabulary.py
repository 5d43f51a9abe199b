"""The nodes at the two ends of a model: embeddings, softmaxes over classes, and the loss."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfe_trl.datasets_builder.errors import Untraceable
from tfe_trl.datasets_builder.sites.site import Scope, Site, first, joined, with_weights
from tfe_trl.datasets_builder.trace.graph import Value, origin
from tfe_trl.datasets_builder.trace.recorder import replay

PER_TOKEN = 0  # aten's code for reduction="none"


def embed(scope: Scope) -> Site:
    run = scope.run
    lookups = (value for value in run.values if value.kind == "embedding" and origin(value.inputs[1]) is run.ids)
    lookup = first(lookups, "the model looks up no embedding of its input ids")
    call = next(call for call in run.calls if call.path == lookup.module and lookup in call.made)
    result = call.outputs[0]
    return Site("embed", "embedding", (call.path,), with_weights({"IDS": lookup.inputs[1]}, result), {"Y": result})


def embeddings(scope: Scope, found: list[Site]) -> Iterator[Site]:
    """Of positions, token types and so on."""
    taken = {value for site in found for value in site.values}
    for lookup in scope.values:
        if lookup.kind == "embedding" and lookup not in taken and lookup.inputs[1].data.numel() == scope.run.tokens:
            table, ids = lookup.inputs
            if table.kind == "parameter":
                module = scope.run.owner(table)
                yield Site(scope.name(module), "embedding", (module,), {"IDS": ids, "W": table}, {"Y": lookup})


def _picked(scope: Scope) -> Value:
    picks = (v for v in scope.run.values if v.kind == "nll_loss_forward" and v.inputs[0].kind == "_log_softmax")
    return first(picks, "the model's loss is not a cross-entropy")


def loss(scope: Scope) -> Site:
    """Each token's term of the model's cross-entropy, before the mean."""
    run, picked = scope.run, _picked(scope)
    assert picked.op is not None
    log_probabilities, targets, class_weights, _, ignored = picked.op.args
    if class_weights is not None:
        raise Untraceable("the loss weighs its classes")
    logits, vocabulary = log_probabilities.inputs[0], log_probabilities.shape[1]
    scores, labels = run.fresh(run.tokens, vocabulary), run.pool.integers(vocabulary, (run.tokens,))
    labels[1] = ignored
    unreduced = replace(picked, op=replace(picked.op, args=(log_probabilities, targets, None, PER_TOKEN, ignored)))
    again = replay(unreduced, {logits: scores, targets: labels}, run.pool)
    inputs, whole = {"X": again[logits], "T": again[targets]}, tuple(v for v in run.values if v.op is picked.op)
    return Site("loss", "loss", (), inputs, {"Y": again[unreduced]}, stands_for=whole)


def class_softmaxes(scope: Scope, found: list[Site]) -> Iterator[Site]:
    """Over a fixed number of classes: the vocabulary, or a router's experts."""
    run = scope.run
    for value in scope.values:
        if value.kind in ("_softmax", "_log_softmax") and value in scope.content and value not in scope.routed:
            *rows, classes = [size for size in value.shape[:-1] if size > 1] + [value.shape[-1]]
            if rows in ([run.tokens], [run.tokens - 1]) and classes % run.tokens:  # the loss may drop a token
                shape = (*[1] * (len(value.shape) - 2), run.tokens, classes)
                again = replay(value, {value.inputs[0]: run.fresh(*shape)}, run.pool)
                name = joined(scope.name(value.module), value.kind.lstrip("_"))
                inputs, modules = {"X": again[value.inputs[0]]}, (value.module,) if value.module else ()
                yield Site(name, "softmax", modules, inputs, {"Y": again[value]}, classes, stands_for=(value,))
