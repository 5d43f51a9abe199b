import triton
import triton.language as tl

@triton.jit
def update(s, v, acc, l_i, m_i, c):
    m_new = tl.maximum(m_i, tl.max(s, 1))
    p = tl.exp2((s - m_new[:, None]) * c)
    alpha = tl.exp2((m_i - m_new) * c)
    acc = tl.dot(p.to(tl.bfloat16), v, acc * alpha[:, None])
    return acc, l_i * alpha + tl.sum(p, 1), m_new


@triton.autotune(configs=[
    triton.Config({'BLOCK_M': 64, 'BLOCK_N': 64}, num_warps=4, num_stages=3),
    triton.Config({'BLOCK_M': 128, 'BLOCK_N': 128}, num_warps=8, num_stages=3),
], key=[])
@triton.jit
def kernel(Q, K, V, O, M, scale, HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    tl.static_assert(BLOCK_M == BLOCK_N)
    start_m = (tl.cdiv(M, BLOCK_M) - 1 - tl.program_id(0)) * BLOCK_M
    h = tl.program_id(1)
    offs_m = start_m + tl.arange(0, BLOCK_M)
    offs_n = tl.arange(0, BLOCK_N)
    offs_d = tl.arange(0, D)
    kvh = h // (HEADS // KV_HEADS)
    qo = offs_m[:, None] * (HEADS * D) + h * D + offs_d[None, :]
    q = tl.load(Q + qo, mask=offs_m[:, None] < M, other=0.0)
    kv = offs_n[:, None] * (KV_HEADS * D) + kvh * D + offs_d[None, :]
    c = scale * 1.4426950408889634
    k = tl.load(K + kv + start_m * (KV_HEADS * D), mask=offs_m[:, None] < M, other=0.0)
    v = tl.load(V + kv + start_m * (KV_HEADS * D), mask=offs_m[:, None] < M, other=0.0)
    s = tl.where(offs_n[:, None] >= offs_n[None, :], tl.dot(q, k.T), float("-inf"))
    m_i = tl.max(s, 1)
    p = tl.exp2((s - m_i[:, None]) * c)
    l_i = tl.sum(p, 1)
    acc = tl.dot(p.to(tl.bfloat16), v)
    for i in range(0, start_m // BLOCK_N):
        off = (start_m - (i + 1) * BLOCK_N) * (KV_HEADS * D)
        s = tl.dot(q, tl.load(K + kv + off).T)
        acc, l_i, m_i = update(s, tl.load(V + kv + off), acc, l_i, m_i, c)
    tl.store(O + qo, (acc / l_i[:, None]).to(tl.bfloat16), mask=offs_m[:, None] < M)
