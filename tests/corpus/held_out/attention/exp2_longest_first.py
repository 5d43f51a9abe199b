import triton
import triton.language as tl


@triton.jit
def kernel(Q, K, V, O, M, scale, HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    start = (tl.num_programs(0) - 1 - tl.program_id(0)) * BLOCK_M
    h = tl.program_id(1)
    g = h // (HEADS // KV_HEADS)
    r = start + tl.arange(0, BLOCK_M)
    d = tl.arange(0, D)
    o = (r[:, None] * HEADS + h) * D + d[None, :]
    q = tl.load(Q + o, r[:, None] < M, 0.0)
    end = tl.minimum(start + BLOCK_M, M)
    m = tl.full([BLOCK_M], float("-inf"), tl.float32)
    l = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, D], tl.float32)
    scale2 = scale * 1.4426950408889634
    for j in range(0, end, BLOCK_N):
        c = j + tl.arange(0, BLOCK_N)
        kv = (c[:, None] * KV_HEADS + g) * D + d[None, :]
        k = tl.load(K + kv, c[:, None] < M, 0.0)
        v = tl.load(V + kv, c[:, None] < M, 0.0)
        s = tl.where(r[:, None] >= c[None, :], tl.dot(q, tl.trans(k)) * scale2, float("-inf"))
        n = tl.maximum(m, tl.max(s, 1))
        p = tl.exp2(s - n[:, None])
        a = tl.exp2(m - n)
        l = l * a + tl.sum(p, 1)
        acc = tl.dot(p.to(tl.bfloat16), v, acc * a[:, None])
        m = n
    tl.store(O + o, (acc / l[:, None]).to(tl.bfloat16), r[:, None] < M)
