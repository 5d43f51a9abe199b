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
    first = (tl.cdiv(M, BLOCK_M) - 1 - tl.program_id(0)) * BLOCK_M
    kv = tl.program_id(1) % KV_HEADS
    head = kv * (HEADS // KV_HEADS) + tl.program_id(1) // KV_HEADS
    rows = first + tl.arange(0, BLOCK_M)
    d = tl.arange(0, D)
    qt = tl.load(Q + (tl.minimum(rows, M - 1)[None, :] * HEADS + head) * D + d[:, None])
    m = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    l = tl.zeros((BLOCK_M,), tl.float32)
    acc = tl.zeros((D, BLOCK_M), tl.float32)
    for start in range(0, tl.minimum(first + BLOCK_M, M), BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        src = (tl.minimum(cols, M - 1) * KV_HEADS + kv) * D
        s = tl.dot(tl.load(K + src[:, None] + d[None, :]), qt) * scale
        s = tl.where(cols[:, None] <= rows[None, :], s, float("-inf"))
        top = tl.maximum(m, tl.max(s, 0))
        p = tl.exp(s - top[None, :])
        alpha = tl.exp(m - top)
        l = l * alpha + tl.sum(p, 0)
        acc = tl.dot(tl.load(V + src[None, :] + d[:, None]), p.to(tl.bfloat16), acc * alpha[None, :])
        m = top
    tl.store(O + (rows[None, :] * HEADS + head) * D + d[:, None], acc / l[None, :], mask=rows[None, :] < M)
