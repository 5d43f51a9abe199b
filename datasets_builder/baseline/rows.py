"""Kernels on a 1-D grid: a block of a flat tensor, or one row, per program."""

from __future__ import annotations

from tfe_trl.datasets_builder.baseline.writer import NEGATIVE_INFINITY, Writer
from tfe_trl.datasets_builder.errors import NoBaseline
from tfe_trl.terms import build as t
from tfe_trl.terms.printing import Text
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, subterms


def flat(w: Writer) -> None:
    if len(w.index) > 1:
        raise NoBaseline("a tensor of several axes in flat blocks")
    w.define_block(w.index[0], f"{w.program_id(0)} * BLOCK", "BLOCK", w.shape[0])
    _name_mask(w, w.index[0], w.shape[0])
    w.share_repeats(output.value for output in w.spec.outputs.values())
    _store_all(w)


def one_tile(w: Writer) -> None:
    """The whole row is held at once, so each sum along it is one `tl.sum` over the same lanes."""
    if len(w.index) not in (2, 3):
        raise NoBaseline("rows of this rank")
    w.define(w.index[0], w.program_id(0), w.shape[0])
    axes = [""] if len(w.index) == 2 else ["[:, None]", "[None, :]"]
    for variable, extent, axis in zip(w.index[1:], w.shape[1:], axes, strict=True):
        w.define_whole(variable, extent, axis)
    mask = _name_mask(w, w.index[1], w.shape[1])

    values = [output.value for output in w.spec.outputs.values()]
    sums = sorted(
        dict.fromkeys(s for value in values for s in subterms(value) if s.op == "sum"), key=lambda s: s.height
    )
    if any(len(w.index) > 2 or s.args[1] is not w.shape[1] or s.free & {w.index[1], *_bound(sums)} for s in sums):
        raise NoBaseline("a sum that does not run along the row")
    bodies = [substitute(s.args[2], {s.args[0]: w.index[1]}) for s in sums]
    w.share_repeats([*values, *bodies])
    for total, body in zip(sums, bodies, strict=True):
        summand = f"tl.where({mask}, {w(body)}, 0.0)" if mask and not _vanishes(body, w.index[1]) else w(body)
        w.assign("total", f"tl.sum({summand}, 0)", total)
    _store_all(w)


def streamed(w: Writer) -> None:
    """A sum of exponentials along a long row, kept relative to the greatest exponent so far."""
    (name, output), *others = w.spec.outputs.items()
    sums = [term for term in subterms(output.value) if term.op == "sum"]
    if others or len(sums) > 1 or len(w.index) > 2 or sums[0].args[2].op != "exp":
        raise NoBaseline("sums of exponentials of this form")
    k, count, summand = sums[0].args
    w.define(w.index[0], w.program_id(0), w.shape[0])
    top, total = w.assign("top", NEGATIVE_INFINITY), w.assign("total", "0.0")
    with w.loop(w(count), "BLOCK") as start:
        w.define_block(k, start, "BLOCK", count)
        exponent = _exponent(w, summand.args[0], w.inside(k, count))
        new = w.assign("new", f"tl.maximum({top}, tl.max({exponent}, 0))")
        w.line(f"{total} = {total} * tl.exp({top} - {new}) + tl.sum(tl.exp({exponent} - {new}), 0)")
        w.line(f"{top} = {new}")
    locals_ = [t.var(local, Sort.REAL) for local in (top, total)]
    w.known |= {local: Text(local.name) for local in locals_}
    value = _shifted(output.value, sums[0], *locals_)
    if len(w.index) == 1:
        w.store(name, value)
        return
    with w.loop(w(w.shape[1]), "BLOCK") as start:
        w.define_block(w.index[1], start, "BLOCK", w.shape[1])
        w.store(name, value)


def _exponent(w: Writer, exponent: Term, live: Term) -> str:
    """With −∞ in the lanes past the row's end."""
    if exponent.op == "read":
        return w.load(exponent, other=NEGATIVE_INFINITY).text
    return w.assign("z", w(exponent) if live is t.TRUE else f"tl.where({w(live)}, {w(exponent)}, {NEGATIVE_INFINITY})")


def _shifted(term: Term, whole: Term, top: Term, total: Term) -> Term:
    """`term` where the sum `whole` is exp(top) · total, with exp(top) cancelled, as it would overflow."""
    if term.op == "div" and term.args[1] is whole and term.args[0].op == "exp":
        return t.div(t.unary("exp", t.sub(term.args[0].args[0], top)), total)
    if term.op == "sub" and term.args[0] is t.unary("log", whole):
        return t.add(t.sub(top, term.args[1]), t.unary("log", total))  # the large parts cancel first
    if term is t.unary("log", whole):
        return t.add(top, t.unary("log", total))
    return t.rebuild(term, [_shifted(arg, whole, top, total) for arg in term.args])


def _bound(sums: list[Term]) -> set[Term]:
    return {total.args[0] for total in sums}


def _vanishes(term: Term, lane: Term) -> bool:
    """Whether it is 0 in the lanes where loads are masked."""
    if term.op == "read":
        return lane in term.args
    both = term.op in ("add", "sub", "mul", "neg")
    return both and all(_vanishes(arg, lane) for arg in term.args)


def _name_mask(w: Writer, variable: Term, extent: Term) -> str | None:
    test = w.inside(variable, extent)
    return None if test is t.TRUE else w.assign("mask", w(test), test)


def _store_all(w: Writer) -> None:
    for name, output in w.spec.outputs.items():
        w.store(name, output.value)
