"""The warm start's kernels: every combination of a few independent choices, right or wrong, fast or slow."""

import random
from itertools import product

HEAD = "import triton\nimport triton.language as tl\n\n@triton.jit\n"
PADDINGS = {"-inf": ', mask=cols < N, other=-float("inf")', "zero": ", mask=cols < N, other=0.0", "unmasked": ""}
SOFTMAX_TILES, NORM_TILES = (128, 1024, 4096), (128, 1024, 2048)


def loop(width, tile, *body):
    lines = [f"cols = start + tl.arange(0, {tile})", *body]
    return [f"for start in range(0, {width}, {tile}):", *(f"    {line}" for line in lines)]


def function(parameters, width, lines):
    body = "".join(f"    {line}\n" for line in [f"row = tl.program_id(0) * {width}", *lines])
    return f"{HEAD}def kernel({parameters}):\n{body}"


def softmax_bodies(padding):
    load = f"x = tl.load(X + row + cols{PADDINGS[padding]}).to(tl.float32)"
    mask = "" if padding == "unmasked" else ", mask=cols < N"
    shifted, unshifted = "tl.exp(x - top)", "tl.exp(x)"
    add, raise_top = "total += tl.sum({})".format, "top = tl.maximum(top, tl.max(x))"
    store = f"tl.store(Y + row + cols, {{}} / total{mask})".format
    rescale = ["old = top", raise_top, "total *= tl.exp(old - top)"]
    for tile, write_tile in product(SOFTMAX_TILES, repeat=2):
        start, write = ['top = -float("inf")', "total = 0.0"], loop("N", write_tile, load, store(shifted))
        yield [*start, *loop("N", tile, load, raise_top), *loop("N", tile, load, add(shifted)), *write]
        yield [*start, *loop("N", tile, load, *rescale, add(shifted)), *write]
        yield [*start, *loop("N", tile, load, raise_top, add(shifted)), *write]
        yield ["total = 0.0", *loop("N", tile, load, add(unshifted)), *loop("N", write_tile, load, store(unshifted))]
    for tile in (1024, 4096, 16384):
        start = [f"cols = tl.arange(0, {tile})", load]
        yield [*start, "top = tl.max(x)", f"total = tl.sum({shifted})", store(shifted)]
        yield [*start, f"total = tl.sum({unshifted})", store(unshifted)]


def norm_bodies(masked, eps, gain):
    mask, padding = (", mask=cols < H", ", mask=cols < H, other=0.0") if masked else ("", "")
    load = f"x = tl.load(X + row + cols{padding}).to(tl.float32)"
    scale = f"scale = tl.rsqrt({{}} / H{eps})".format
    write = [f"w = tl.load(W + cols{padding}).to(tl.float32)", f"tl.store(Y + row + cols, x * scale * {gain}{mask})"]
    for tile, write_tile in product(NORM_TILES, repeat=2):
        end = loop("H", write_tile, load, *write)
        yield ["total = 0.0", *loop("H", tile, load, "total += tl.sum(x * x)"), scale("total"), *end]
        lanes = f"lanes = tl.zeros([{tile}], tl.float32)"
        yield [lanes, *loop("H", tile, load, "lanes += x * x"), scale("tl.sum(lanes)"), *end]
    for tile in (4096, 8192):
        yield [f"cols = tl.arange(0, {tile})", load, scale("tl.sum(x * x)"), *write]


# By the task's name in tests/contracts.py.
KERNELS = {
    "softmax": [
        function("X, Y, N, BLOCK: tl.constexpr", "N", body) for padding in PADDINGS for body in softmax_bodies(padding)
    ],
    "qwen_norm": [
        function("X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr", "H", body)
        for choices in product((True, False), (" + eps", ""), ("(1 + w)", "w"))
        for body in norm_bodies(*choices)
    ],
}


def _first(task, *marks, lacking):
    return next(source for source in KERNELS[task] if all(mark in source for mark in marks) and lacking not in source)


# What speed-ups are measured against: the kernel that most people would write, with the task's own BLOCK.
BASELINES = {
    "softmax": _first("softmax", "old = top", 'other=-float("inf")', "1024", lacking="128"),
    "qwen_norm": _first("qwen_norm", "8192", "mask", "+ eps", "(1 + w)", lacking="for "),
}


def shown(seed):
    """The random half of each task's kernels that the warm start sees."""
    return {task: random.Random(seed).sample(kernels, len(kernels) // 2) for task, kernels in KERNELS.items()}
