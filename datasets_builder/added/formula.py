"""From a traced call to its problem, by the rules that `pull` uses too."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import torch

from tfe_trl.datasets_builder.added.call import Call, dtype_name, new_name
from tfe_trl.datasets_builder.added.tracing import Trace
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch import naming
from tfe_trl.datasets_builder.pytorch.dataflow import Value, map_leaves
from tfe_trl.datasets_builder.pytorch.derive import RULES
from tfe_trl.datasets_builder.pytorch.elements import UNWRITTEN, Index, Interpreter, check_is_number, number, numeric
from tfe_trl.datasets_builder.pytorch.layout_rules import is_below, reindex
from tfe_trl.datasets_builder.pytorch.rounding_marks import narrow_steps, rounded, unmarked
from tfe_trl.datasets_builder.pytorch.simplify import simplify
from tfe_trl.datasets_builder.pytorch.symbolic_sizes import always, term_of
from tfe_trl.spec import encoding
from tfe_trl.spec.problem import Input, Launch, Module, Output, Problem, TensorRef
from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Sort, Term, TermOp, subterms

_NO_AXIS = (t.integer(1),)
_FAMILIES = {  # the first that one of its operations belongs to
    "attention": ("_scaled_dot_product",),
    "conv": ("convolution",),
    "matmul": ("mm", "bmm", "addmm", "baddbmm", "mv", "dot"),
    "loss": ("nll_loss", "mse_loss", "huber_loss", "smooth_l1_loss", "binary_cross_entropy"),
    "norm": ("native_batch_norm", "_native_batch_norm", "native_group_norm", "native_layer_norm", "_fused_rms_norm"),
    "softmax": ("_softmax", "_safe_softmax", "_log_softmax"),
    "pooling": ("max_pool", "avg_pool", "_adaptive_avg_pool", "adaptive_max_pool"),
    "scan": ("cum", "logcumsumexp"),
    "embedding": ("embedding", "index", "gather"),
}


def problem_of(key: str, call: Call, traced: Trace, ranges: Mapping[str, Input]) -> Problem:
    """Its module has no source yet. Raises Untraceable."""
    it = _Interpreter(call, traced, ranges)
    plain = {t.var(name, lo=d.lo, hi=d.hi): t.var(name) for name, d in call.domains.items()}
    outputs: dict[str, Output] = {}

    def output(value: Value) -> TensorRef:
        name = new_name("Y", {*ranges, *outputs, *call.domains})
        dtype, shape = dtype_name(value.data.dtype, "its result"), it.shape(value) or _NO_AXIS
        index, named = tuple(map(it.variable, shape)), tuple(t.var(f"i{axis}") for axis in range(len(shape)))
        term = _written(t.to_real(numeric(it.at(value, index[: len(value.shape)]))))
        term = simplify(rewrite(term, TermOp.TO_REAL, lambda x: t.in_reals(x.operand)), it.extents)
        check_is_number(term)
        term = naming.name_bound_variables(substitute(term, plain | dict(zip(index, named, strict=True))))
        term = naming.name_constants(rewrite(term, TermOp.READ, lambda x: t.read(x.name, x.indices, x.sort)))
        narrow = narrow_steps(rounded(term) if value.is_narrow else term)
        outputs[name] = Output(tuple(substitute(n, plain) for n in shape), dtype, named, unmarked(term), narrow)
        return TensorRef(name, not value.shape)

    returns = map_leaves(output, traced.result)
    read = {x.name for y in outputs.values() for x in subterms(y.value) if x.op is TermOp.READ}
    for name in sorted(read & traced.written):
        raise Untraceable(f"it keeps state between calls, in {call.tensors[name].path}")
    inputs = {name: replace(ranges[name], shape=given.shape or _NO_AXIS) for name, given in call.tensors.items()}
    own = {path: call.tensors[ref.name].example for path, ref in call.parameters.items()}
    buffers = tuple(path for path, tensor in own.items() if not isinstance(tensor, torch.nn.Parameter))
    module = Module("", None, call.arguments, call.parameters, returns, buffers, training=call.training)
    launch = Launch((*inputs, *outputs), ())
    spec = Problem(key, _family(traced, outputs), inputs, outputs, {}, {}, call.domains, launch, module)
    rounds_to = {dtype_name(value.data.dtype, "") for value in traced.values if value.is_narrow}
    return as_stored(spec if rounds_to == {spec.dtype} else spec.all_in_fp32)


def _written(term: Term, reached: Term = t.TRUE) -> Term:
    """Without the elements of empty tensors that later writes hide."""
    if UNWRITTEN not in term.free or not term.args:
        return term
    if not term.is_masked:
        return t.rebuild(term, [_written(arg, reached) for arg in term.args])
    ways = t.and_(reached, term.condition), t.and_(reached, t.not_(term.condition))
    for way, other in zip(ways, term.arms[::-1], strict=True):
        if always(t.not_(way)):
            return _written(other, reached)
    return t.ite(term.condition, *map(_written, term.arms, ways))


def as_stored(spec: Problem) -> Problem:
    """As a lock will give it back."""
    try:
        text = encoding.dumps(spec)
        if len(text) > encoding.MAX_CHARACTERS:
            raise ValueError(f"it takes more than {encoding.MAX_CHARACTERS} characters")
        return encoding.from_data({name: x for name, x in encoding.parse_json(text).items() if name != "format"})
    except ValueError as error:
        raise Untraceable(f"it is past the limits of a spec: {error}") from None


def _family(traced: Trace, outputs: Mapping[str, Output]) -> str:
    names = {traced.called[value][0].name for value in traced.values if value in traced.called}
    for family, starts in _FAMILIES.items():
        if any(name.startswith(starts) for name in names):
            return family
    return "reduction" if any(y.value.height for y in outputs.values()) else "elementwise"


class _Interpreter(Interpreter):
    """Sizes are what they are, and integers are held to their dtypes and to the axes that they point along."""

    def __init__(self, call: Call, traced: Trace, ranges: Mapping[str, Input]) -> None:
        super().__init__(RULES, {}, None)
        self._ranges = ranges
        self._shapes: dict[Value, Index] = {}
        self.leaves |= {value: _reader(name, ranges[name]) for name, value in traced.inputs.items()}
        self.leaves |= {value: self._table(value, data) for value, data in traced.constants.items()}

    def size(self, length: Any) -> Term:
        return term_of(length)

    def shape(self, value: Value) -> Index:
        if value not in self._shapes:
            self._shapes[value] = super().shape(value)
        return self._shapes[value]

    def start(self, x: Value, axis: int, start: Any, end: Any) -> Term:
        first, length = term_of(0 if start is None else start), self.shape(x)[axis]
        return t.ite(t.lt(first, 0), t.maximum(t.add(first, length), 0), t.minimum(first, length))

    def position(self, chosen: Term, extent: Term, ignored: int | None = None) -> Term:
        is_apart = chosen.op is TermOp.READ and self._ranges[chosen.name].also == (ignored,)
        is_just_below = ignored == chosen.lo == -1
        if chosen.sort is not Sort.INT:
            raise Untraceable("it indexes by a position that it computes from floats or sums")
        if not ((chosen.lo >= 0 or is_apart or is_just_below) and is_below(chosen, extent, self.extents)):
            raise Untraceable(
                f"an index in {chosen.lo}..{chosen.hi} may lie outside an axis of {extent.lo}: give a range"
            )
        return chosen

    def _compute(self, value: Value, index: Index) -> Term:
        try:
            term = super()._compute(value, index)
            if value.op and not value.data.is_floating_point() and term.sort is not Sort.BOOL:
                limits = torch.iinfo(value.data.dtype)
                fits = limits.min <= term.lo <= term.hi <= limits.max
                if not (fits if term.sort is Sort.INT else limits.bits >= 32):  # a count or a position has no bounds
                    raise Untraceable(f"its {value.kind} may overflow {value.data.dtype}")
        except Untraceable as error:
            raise error.at(value.module) from None
        return term

    def _table(self, value: Value, data: torch.Tensor) -> Callable[[Index], Term]:
        def element(index: Index) -> Term:
            *others, last = map(number, data.flatten().tolist())
            place = reindex(index, self.shape(value), (t.integer(data.numel()),))[0]
            return reduce(lambda rest, x: t.ite(t.eq(place, x[0]), x[1], rest), reversed([*enumerate(others)]), last)

        return element


def _reader(name: str, tensor: Input) -> Callable[[Index], Term]:
    def element(index: Index) -> Term:
        if tensor.sort is Sort.REAL:
            return t.read(name, index or (0,))
        whole = t.read(name, index or (0,), Sort.INT, (min([tensor.lo, *tensor.also]), tensor.hi))
        return t.not_(t.eq(whole, 0)) if tensor.dtype == "i1" else whole

    return element
