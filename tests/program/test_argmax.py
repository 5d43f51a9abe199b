"""The place of an extremum. It is exact, and of equal elements it is the first."""

import textwrap
from functools import cache

import pytest
import torch
from program.samples import HEAD
from torch.export import Dim

from tfe_trl.datasets_builder.added.task import Code, task_of

WIDTH = 1100  # too many trips of 16 to unroll
LOW = '-float("inf")'


@cache
def task(function=torch.argmax, dtype=torch.float32):
    def place(x):
        found = function(x, 1)
        return found if torch.is_tensor(found) else tuple(found)

    example, shapes = torch.randn(8, WIDTH).to(dtype), {"x": {0: Dim("B", min=1, max=512)}}
    return task_of("mine@1.0:place", Code(place, (example,), shapes, {"x": (-50, 50)}))


def of_rows(body):
    """A program whose `body` finds `arg` in the row at `X`."""
    return f"""{HEAD}from triton.language.extra import libdevice

@triton.jit
def better(a, i, b, k):
    first = (a > b) | ((a == b) & (i < k))
    return tl.where(first, a, b), tl.where(first, i, k)

@triton.jit
def kernel(X, Y, n):
    X += tl.program_id(0) * n
{textwrap.indent(textwrap.dedent(body), "    ")}
    tl.store(Y + tl.program_id(0), arg)

def forward(x):
    y = torch.empty(len(x), dtype=torch.int64, device=x.device)
    kernel[(len(x),)](x, y, x.shape[1])
    return y
"""


def of_tiles(finding):
    return of_rows(f"j = tl.arange(0, 2048)\nv = tl.load(X + j, j < n, {LOW})\n{finding}")


RIGHT = {
    "argmax": of_tiles("arg = tl.argmax(v, 0)"),
    "indices": of_tiles("top, arg = tl.max(v, 0, return_indices=True)"),
    "hits": of_tiles("arg = tl.min(tl.where(v == tl.max(v, 0), j, n), 0)"),
    "combiner": of_tiles("top, arg = tl.reduce((v, j), 0, better)"),
    "walk": of_rows("""
        top, arg = tl.load(X), 0
        for j in range(1, n):
            v = tl.load(X + j)
            if v > top:
                top = v
                arg = j"""),
    "chunks": of_rows(f"""
        top, arg = {LOW}, 0
        for start in range(0, n, 16):
            j = start + tl.arange(0, 16)
            v = tl.load(X + j, j < n, {LOW}).to(tl.float32)
            m, at = tl.max(v, 0, return_indices=True)
            arg = tl.where(m > top, start + at, arg)
            top = tl.maximum(top, m)"""),
    "lanes": of_rows(f"""
        top, at = tl.full((16,), {LOW}, tl.float32), tl.zeros((16,), tl.int32)
        for start in range(0, n, 16):
            j = start + tl.arange(0, 16)
            v = tl.load(X + j, j < n, {LOW}).to(tl.float32)
            wins = v > top
            top, at = tl.where(wins, v, top), tl.where(wins, j, at)
        arg = tl.min(tl.where(top == tl.max(top, 0), at, 2**31 - 1), 0)"""),
    "ties": of_rows(f"""
        top, arg = {LOW}, n
        for trip in range(tl.cdiv(n, 16)):
            j = (tl.cdiv(n, 16) - 1 - trip) * 16 + tl.arange(0, 16)
            v = tl.load(X + j, j < n, {LOW}).to(tl.float32)
            m = tl.max(v, 0)
            at = tl.min(tl.where(v == m, j, n), 0)
            wins = (m > top) | ((m == top) & (at < arg))
            top, arg = tl.where(wins, m, top), tl.where(wins, at, arg)"""),
    "passes": of_rows(f"""
        top, arg = {LOW}, n
        for start in range(0, n, 16):
            j = start + tl.arange(0, 16)
            top = tl.maximum(top, tl.max(tl.load(X + j, j < n, {LOW}), 0))
        for again in range(0, n, 16):
            j = again + tl.arange(0, 16)
            arg = tl.minimum(arg, tl.min(tl.where(tl.load(X + j, j < n, {LOW}) == top, j, n), 0))"""),
    "stages": f"""{HEAD}
@triton.jit
def parts(X, Top, At, n):
    row, part = tl.program_id(0), tl.program_id(1)
    j = part * 256 + tl.arange(0, 256)
    top, at = tl.max(tl.load(X + row * n + j, j < n, {LOW}), 0, return_indices=True)
    tl.store(Top + row * 5 + part, top)
    tl.store(At + row * 5 + part, part * 256 + at)

@triton.jit
def finish(Top, At, Y, n):
    row, k = tl.program_id(0), tl.arange(0, 8)
    top, at = tl.load(Top + row * 5 + k, k < 5, {LOW}), tl.load(At + row * 5 + k, k < 5, 0)
    tl.store(Y + row, tl.min(tl.where(top == tl.max(top, 0), at, n), 0))

def forward(x):
    top = torch.empty(len(x), 5, dtype=x.dtype, device=x.device)
    at = torch.empty(len(x), 5, dtype=torch.int32, device=x.device)
    y = torch.empty(len(x), dtype=torch.int64, device=x.device)
    parts[(len(x), 5)](x, top, at, x.shape[1])
    finish[(len(x),)](top, at, y, x.shape[1])
    return y
""",
}


def changed(name, *changes):
    source = RIGHT[name]
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


def for_the_least(source):
    swaps = [(LOW, LOW[1:]), ("argmax", "argmin"), ("tl.max", "tl.min"), (" > ", " < ")]
    for old, new in swaps:
        source = source.replace(old, new)
    return source


@pytest.mark.parametrize("name", RIGHT)
def test_an_argmax_passes(judged, name):
    assert judged(RIGHT[name], task()).kind == "QUICK"


@pytest.mark.parametrize("name", sorted(RIGHT.keys() - {"passes"}))  # a loop's minimum of floats alone has no rule
def test_an_argmin_is_proved_and_is_no_argmax(proved, name):
    assert proved(for_the_least(RIGHT[name]), task(torch.argmin)).kind == "QUICK"
    assert proved(for_the_least(RIGHT[name]), task()).verdict == "UNKNOWN"


@pytest.mark.parametrize("name", ["argmax", "hits", "chunks", "stages"])
def test_an_argmax_of_halves_is_proved(proved, name):
    assert proved(RIGHT[name], task(dtype=torch.float16)).kind == "QUICK"


@pytest.mark.parametrize("name", ["indices", "walk", "chunks"])
def test_the_extremum_may_be_returned_too(proved, name):
    source = changed(
        name,
        *("X, Y, n", "X, V, Y, n"),
        *("tl.store(Y", "tl.store(V + tl.program_id(0), top)\n    tl.store(Y"),
        *("kernel[(len(x),)](x,", "v = torch.empty(len(x), device=x.device)\n    kernel[(len(x),)](x, v,"),
        *("return y", "return v, y"),
    )
    assert proved(source, task(torch.max)).kind == "QUICK"
    assert proved(for_the_least(source), task(torch.min)).kind == "QUICK"


@pytest.mark.parametrize(("order", "kind"), [("j", "QUICK"), ("j % 11 * 100 + j // 11", "UNPROVED")])
def test_the_first_over_several_axes_is_in_row_major_order(proved, order, kind):
    whole = task_of("mine@1.0:flat", Code(lambda x: x.argmax(), (torch.randn(11, 100),)))
    source = changed(
        "argmax",
        *("torch.empty(len(x),", "torch.empty((),"),
        *("(len(x),)](x, y, x.shape[1])", "(1,)](x, y, x.numel())"),
        *("X + j", f"X + {order}"),
        *("arg = tl.argmax(v, 0)", f"j = tl.argmax(v, 0)\n    arg = {order}"),
    )
    assert proved(source, whole).kind == kind


@pytest.mark.parametrize(
    "variant",
    [
        ("argmax", LOW, "-1e30"),
        ("argmax", LOW, "-50.0"),
        ("argmax", "tl.argmax(v, 0)", "tl.argmin(-v, 0)"),
        ("hits", "v == tl", "v >= tl"),
        ("hits", "tl.min(tl.where(v == tl.max(v, 0), j, n), 0)", "n - tl.max(tl.where(v < tl.max(v, 0), 0, n - j), 0)"),
        ("hits", "j < n, " + LOW, "j < n, 0.0", "v == tl.max(v, 0)", f"(j < n) & (v == tl.max(tl.where(j < n, v, {LOW})))"),
        ("chunks", "top, arg = " + LOW + ", 0", "top, arg = -51.0, -1"),
        ("chunks", "range(0, n, 16)", "tl.static_range(0, 1100, 256)", "0, 16)", "0, 256)"),
        ("chunks", "for start in range(0, n, 16):", "start = 0\n    while start < n:", "m)\n", "m)\n        start += 16\n"),
        ("lanes", "range(0, n, 16)", "tl.static_range(0, 1100, 256)", "16", "256"),
        ("lanes", "j < n, " + LOW, "j < n, 0.0", "v > top", "(v > top) & (j < n)"),
        ("lanes", "arg = tl.min(tl.where(top == tl.max(top, 0), at, 2**31 - 1), 0)", "_, arg = tl.reduce((top, at), 0, better)"),
        ("ties", "(m > top) | ((m == top) & (at < arg))", "m >= top"),
        ("stages", "tl.min(tl.where(top == tl.max(top, 0), at, n), 0)", "tl.sum(tl.where(k == tl.argmax(top, 0), at, 0))"),
    ],
)  # fmt: skip
def test_another_spelling_is_proved(proved, variant):
    assert proved(changed(*variant), task()).kind == "QUICK"


FIND, HIT = "tl.argmax(v, 0)", "v == tl.max(v, 0)"
WRONG = {
    "any of the ties": ("argmax", FIND, "tl.argmax(v, 0, tie_break_left=False)"),
    "the last hit": ("hits", "tl.min(tl.where", "tl.max(tl.where", "j, n), 0)", "j, -1), 0)"),
    "a combiner that takes the last": ("combiner", "i < k", "i > k"),
    "a combiner that takes the left": ("combiner", "(a == b) & (i < k)", "a == b"),
    "a combiner that swaps places": ("combiner", "first, i, k", "first, k, i"),
    "a combiner that swaps values": ("combiner", "first, a, b", "first, b, a"),
    "a combiner that ignores the values": ("combiner", "(a == b) & (i < k)", "i < k"),
    "read backwards": ("argmax", "X + j,", "X + n - 1 - j,", FIND, f"n - 1 - {FIND}"),
    "a later equal element": ("walk", "v > top", "v >= top"),
    "a later equal chunk": ("chunks", "m > top", "m >= top"),
    "a later equal chunk, unrolled": ("chunks", "m > top", "m >= top", "range(0, n, 16)",
                                      "tl.static_range(0, 1100, 256)", "16)", "256)"),
    "a later equal in a lane": ("lanes", "v > top", "v >= top"),
    "the first lane": ("lanes", "tl.min(tl.where(top == tl.max(top, 0), at, 2**31 - 1), 0)",
                       "tl.sum(tl.where(tl.arange(0, 16) == tl.argmax(top, 0), at, 0))"),
    "the first trip of a backward loop": ("ties", " | ((m == top) & (at < arg))", ""),
    "the higher of a tie": ("ties", "at < arg", "at > arg"),
    "a second pass to the last hit": ("passes", "tl.minimum(arg, tl.min", "tl.maximum(arg, tl.max", "j, n)", "j, 0)",
                                      LOW + ", n", LOW + ", 0"),
    "a second pass that starts at a place": ("passes", LOW + ", n", LOW + ", n - 2"),
    "a first pass that stops short": ("passes", "start in range(0, n,", "start in range(0, n - 16,"),
    "the last part": ("stages", "tl.min(tl.where", "tl.max(tl.where", "at, n)", "at, 0)"),
    "compared after the update": ("chunks", "m > top", "m > tl.maximum(top, m)"),
    "equal after the update": ("chunks", "m > top", "m == tl.maximum(top, m)"),
    "a best that is forgotten": ("chunks", "tl.maximum(top, m)", "m"),
    "a best that is kept": ("walk", "top = v", "pass"),
    "padded with 0": ("argmax", LOW, "0.0"),
    "padded with the top": ("argmax", LOW, LOW[1:]),
    "padded with NaN": ("argmax", LOW, 'float("nan")'),
    "not padded": ("argmax", ", " + LOW, ""),
    "lanes not padded": ("lanes", "j < n, " + LOW, "j < n"),
    "padding that an input can be below": ("argmax", LOW, "-49.99"),
    "padding in front that an input can equal": ("argmax", "0, 2048)", "0, 2048) - 1", "j < n, " + LOW,
                                                 "(j >= 0) & (j < n), -50.0", FIND, FIND + " - 1"),
    "parts padded with 0": ("stages", "k < 5, " + LOW, "k < 5, 0.0"),
    "a filler that is a place": ("hits", "j, n), 0)", "j, n - 2), 0)"),
    "rounded to fp16": ("argmax", FIND, "tl.argmax(v.to(tl.float16), 0)"),
    "hits rounded to bf16": ("hits", HIT, "v.to(tl.bfloat16) == tl.max(v, 0).to(tl.bfloat16)"),
    "shifted": ("argmax", FIND, "tl.argmax(v + 1.0, 0)"),
    "halved": ("argmax", FIND, "tl.argmax(v * 0.5, 0)"),
    "exponentials": ("argmax", FIND, "tl.argmax(tl.exp(v), 0)"),
    "sizes": ("argmax", LOW, "0.0", FIND, "tl.argmax(tl.abs(v), 0)"),
    "clamped": ("argmax", FIND, "tl.argmax(tl.minimum(v, 49.0), 0)"),
    "rectified": ("argmax", FIND, "tl.argmax(tl.maximum(v, 0.0), 0)"),
    "nearly the top": ("hits", HIT, "v >= tl.max(v, 0) - 1e-30"),
    "a rounded best": ("chunks", "tl.maximum(top, m)", "tl.maximum(top, m).to(tl.float16).to(tl.float32)"),
    "rounded lanes": ("lanes", ").to(tl.float32)", ").to(tl.float16).to(tl.float32)"),
    "rounded parts": ("stages", "dtype=x.dtype", "dtype=torch.bfloat16"),
    "places in a byte": ("stages", "torch.int32", "torch.int8"),
    "a flushed negative": ("argmax", FIND, "tl.argmin(libdevice.sub_rn(0.0, v), 0)"),
    "flushed hits": ("hits", HIT, "libdevice.sub_rn(0.0, v) == tl.min(libdevice.sub_rn(0.0, v), 0)"),
    "a flushed walk": ("walk", "tl.load(X), 0", "-tl.load(X), 0", "tl.load(X + j)",
                       "libdevice.sub_rn(0.0, tl.load(X + j))", "v > top", "v < top"),
    "zeros told apart": ("hits", HIT, "v.to(tl.int32, bitcast=True) == tl.max(v, 0).to(tl.int32, bitcast=True)"),
    "the last element skipped": ("argmax", "j < n", "j < n - 1"),
    "the first element skipped": ("argmax", "j < n", "(j < n) & (j > 0)"),
    "the tail skipped": ("chunks", "range(0, n, 16)", "range(0, n - 15, 16)"),
    "the second element skipped": ("walk", "range(1, n)", "range(2, n)"),
    "a mask that skips": ("lanes", "v > top", "(v > top) & (j != 700)"),
    "a part skipped": ("stages", "k < 5", "k < 4"),
    "a start of 0": ("chunks", "top, arg = " + LOW, "top, arg = 0.0"),
    "a start that an input can equal": ("chunks", "top, arg = " + LOW + ", 0", "top, arg = -50.0, -1"),
    "a start at another place": ("walk", "tl.load(X), 0", "tl.load(X), 1"),
    "a start at another element": ("walk", "tl.load(X), 0", "tl.load(X + 1), 0"),
    "one too far": ("argmax", FIND, FIND + " + 1"),
    "one too near": ("walk", "arg = j", "arg = j - 1"),
    "a choice by the greatest lane": ("argmax", FIND, f"tl.where(tl.max(j, 0) < 2047, {FIND}, 0)"),
    "no offset": ("chunks", "start + at", "at"),
    "another row": ("argmax", "X += tl.program_id(0) * n", "X += tl.program_id(0) // 2 * n"),
    "into the next row": ("argmax", "j < n", "j < n + (tl.program_id(0) + 1 < tl.num_programs(0))"),
}  # fmt: skip


@pytest.mark.parametrize("why", WRONG)
def test_a_wrong_neighbour_is_not_proved(proved, why):
    assert proved(changed(*WRONG[why]), task()).kind in ("UNPROVED", "UNSUPPORTED")
