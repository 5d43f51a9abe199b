"""Products with a weight: linear layers, and the feed-forward block around two of them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations

from tfe_trl.datasets_builder.huggingface.scopes import Family, Role, Scope, then_residual, with_weights
from tfe_trl.datasets_builder.no_task import Absent
from tfe_trl.datasets_builder.pytorch.contract import ACTIVATION, MATRIX, VECTOR, Contract, within
from tfe_trl.datasets_builder.pytorch.dataflow import LAYOUT, SAME_ORDER, SLICES, Site, Value, cone, origin
from tfe_trl.terms import build as t

M, N, K, BLOCK_M, BLOCK_N = map(t.var, "M N K BLOCK_M BLOCK_N".split())


def _contract(site: Site, tokens: int) -> Contract:
    """A gated activation reads two products: of W and W2, or of the two halves of W."""
    n, k = site.result.size // tokens, site.inputs["X"].size // tokens
    is_packed = site.inputs["W"].size == 2 * n * k
    rows = t.mul(1 + is_packed, N)
    inputs = {"X": within(ACTIVATION, M, K), "R": within(ACTIVATION, M, N)}
    for name in site.inputs.keys() & {"W", "W2"}:
        inputs[name] = within(MATRIX, *(rows, K) if _is_summed_along_rows(site, name, k) else (K, rows))
    inputs |= dict.fromkeys(("B", "B2"), within(VECTOR, rows))
    columns = 64 if is_packed or "W2" in site.inputs else 128
    constexprs = {"N": n, "K": k, "BLOCK_M": 128, "BLOCK_N": columns, "BLOCK_K": 64}
    grid = t.cdiv(M, BLOCK_M), t.cdiv(N, BLOCK_N)
    return Contract(inputs, (M, N), "mn", constexprs, [K, N] if is_packed else [K], grid, {"M": M})


def _is_summed_along_rows(site: Site, name: str, k: int) -> bool:
    """A square weight's shape does not tell, but the strides of the view that is multiplied do."""
    weight = site.inputs[name]
    if weight.shape == (k, k):
        for product in filter(_is_projection, site.values):
            if origin(view := product.inputs[-1]) is origin(weight):
                return view.data.stride(0) == weight.data.stride(1)
    return site.last_axis(name) == k


def _is_projection(value: Value) -> bool:
    """The matrix product of activations and a whole parameter."""
    return value.kind in ("mm", "addmm") and origin(value.inputs[-1]).kind == "parameter"


def feed_forward(scope: Scope) -> tuple[Value, list[Value]]:
    """The widest projection of an elementwise function of other projections, and those."""

    def elementwise(value: Value) -> bool:
        return value.is_pointwise or value.kind in SAME_ORDER

    for down in sorted(filter(_is_projection, scope.values), key=lambda value: -value.inputs[-2].shape[-1]):
        hidden = down.inputs[-2]
        region = cone(hidden, elementwise)
        sources = [value for value in region if not elementwise(value) and value.shape]
        projected = all(_is_projection(origin(source, LAYOUT | SLICES)) for source in sources)
        whole = all(source.size == hidden.size for source in sources)
        computes = any(value.kind not in SAME_ORDER and value.is_pointwise for value in region)
        if projected and whole and computes and len(sources) in (1, 2) and hidden.shape[0] == scope.run.tokens:
            return down, sources
    raise Absent("no projection follows an elementwise function of other projections of all tokens")


def down_proj(scope: Scope) -> Site:
    down, _ = feed_forward(scope)
    call = scope.call_of(down)
    alone = call is not None and sum(map(_is_projection, call.made)) == 1
    result = call.outputs[0] if call and call.outputs and alone else down  # the module may add its bias apart
    return Site("mlp.down_proj", "matmul", (down.module,), with_weights({"X": down.inputs[-2]}, result), {"Y": result})


def linears(scope: Scope, found: list[Site]) -> Iterator[Site]:
    taken = {value for site in found if site.family == "matmul" for value in site.values}
    products = [(v, x) for v in scope.values if (x := _projected(v)) and scope.is_activation(v) and v not in taken]
    for product, source in products:
        result = _with_bias(scope, product)
        inputs = with_weights({"X": source}, result)
        module = scope.run.owner(inputs["W"])
        is_head = scope.hidden is None and product is products[-1][0] and product.shape[-1] == scope.run.vocabulary
        yield Site("lm_head" if is_head else scope.name(module), "matmul", (module,), inputs, {"Y": result})


def _projected(value: Value) -> Value | None:
    """What a whole parameter multiplies, from either side. Torch takes `bmm` for an input that is not contiguous."""
    if value.kind in ("mm", "addmm") or (value.kind == "bmm" and value.shape[0] == 1):
        for source, weight in permutations(value.inputs[-2:]):
            if origin(weight).kind == "parameter":
                return source
    return None


def _with_bias(scope: Scope, product: Value) -> Value:
    readers = list(scope.readers(product, SAME_ORDER))
    if (
        product.kind != "addmm"
        and len(readers) == 1
        and readers[0].kind == "add"
        and readers[0].module == product.module
    ):
        biases = [x for x in map(origin, readers[0].inputs) if x.kind == "parameter"]
        if biases and biases[0].size == product.shape[-1]:
            return readers[0]
    return product


FAMILY = Family(
    _contract, [Role(80, "mlp.down_proj", down_proj)], [linears], {"matmul": [then_residual]}, weights="linear"
)
