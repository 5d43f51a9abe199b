import triton
import triton.language as tl


@triton.jit
def kernel(
    Q,
    K,
    V,
    O,
    M,
    scale,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    first = tl.program_id(0) * BLOCK_M
    head = tl.program_id(1)
    kv = head // (HEADS // KV_HEADS)
    rows = first + tl.arange(0, BLOCK_M)
    d = tl.arange(0, D)
    at = (rows[:, None] * HEADS + head) * D + d[None, :]
    q = tl.load(Q + at, mask=rows[:, None] < M, other=0.0)
    end = tl.minimum(first + BLOCK_M, M)
    m = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    for start in range(0, end, BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        kt = tl.load(K + (keys[None, :] * KV_HEADS + kv) * D + d[:, None], mask=keys[None, :] < M, other=0.0)
        m = tl.maximum(m, tl.max(tl.where(keys[None, :] <= rows[:, None], tl.dot(q, kt), float("-inf")), 1))
    ones = tl.full((BLOCK_N, 16), 1.0, tl.bfloat16)
    l = tl.zeros((BLOCK_M, 16), tl.float32)
    acc = tl.zeros((BLOCK_M, D), tl.float32)
    for start in range(0, end, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        offs = (cols[:, None] * KV_HEADS + kv) * D + d[None, :]
        k = tl.load(K + offs, mask=cols[:, None] < M, other=0.0)
        v = tl.load(V + offs, mask=cols[:, None] < M, other=0.0)
        p = tl.where(cols[None, :] <= rows[:, None], tl.exp((tl.dot(q, k.T) - m[:, None]) * scale), 0.0).to(tl.bfloat16)
        l = tl.dot(p, ones, l)
        acc = tl.dot(p, v, acc)
    tl.store(O + at, acc / (tl.sum(l, 1) / 16)[:, None], mask=rows[:, None] < M)
