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
    m = tl.full((BLOCK_M,), -1e30, tl.float32)
    l = tl.zeros((BLOCK_M,), tl.float32)
    acc = tl.zeros((BLOCK_M, D), tl.float32)
    for start in range(0, end, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        offs = (cols[:, None] * KV_HEADS + kv) * D + d[None, :]
        k = tl.load(K + offs, mask=cols[:, None] < M, other=0.0)
        v = tl.load(V + offs, mask=cols[:, None] < M, other=0.0)
        s = tl.dot(q, k.T) * scale
        if start + BLOCK_N > first:
            s = tl.where(cols[None, :] <= rows[:, None], s, -1e30)
        top = tl.maximum(m, tl.max(s, 1))
        p = tl.exp(s - top[:, None])
        alpha = tl.exp(m - top)
        l = l * alpha + tl.sum(p, 1)
        acc = tl.dot(p.to(tl.bfloat16), v, acc * alpha[:, None])
        m = top
    tl.store(O + at, acc / l[:, None], mask=rows[:, None] < M)
