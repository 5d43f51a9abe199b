import triton
import triton.language as tl
from triton.language.extra import libdevice
import tfe_trl as tfe


@tfe.implements("gpt2@1.0:loss")
@triton.autotune(
    configs=[
        triton.Config({'BLOCK': 4096}, num_warps=8, num_stages=3),
        triton.Config({'BLOCK': 8192}, num_warps=16, num_stages=3),
    ],
    key=[],
)
@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    t = tl.load(T + row)
    if t == -100:
        tl.store(Y + row, 0.0)
        return
    start = row.to(tl.int64) * V
    skip = (start & 7).to(tl.int32)
    base = X + tl.multiple_of(start - skip, 8)
    i = tl.arange(0, BLOCK)
    x = tl.load(base + i).to(tl.float32)
    x = tl.where(i >= skip, x * 1.4426950408889634, float("-inf"))
    m = tl.max(x)
    s = tl.sum(tl.exp2(x - m))
    FULL: tl.constexpr = V // BLOCK * BLOCK
    for k in tl.range(BLOCK, FULL, BLOCK, num_stages=3):
        x = tl.load(base + k + i).to(tl.float32) * 1.4426950408889634
        m2 = tl.maximum(m, tl.max(x))
        s = s * tl.exp2(m - m2) + tl.sum(tl.exp2(x - m2))
        m = m2
    x = tl.load(base + FULL + i, FULL + i < V + skip, float("-inf")).to(tl.float32) * 1.4426950408889634
    m2 = tl.maximum(m, tl.max(x))
    s = s * tl.exp2(m - m2) + tl.sum(tl.exp2(x - m2))
    tl.store(Y + row, (m2 + libdevice.fast_log2f(s)) * 0.6931471805599453 - tl.load(X + start + t).to(tl.float32))
