import triton
import triton.language as tl


@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    program_id = tl.program_id(0).to(tl.int64)
    y = tl.load(T + program_id)
    if y == -100:
        tl.store(Y + program_id, 0.0)
        return
    X += program_id * V
    m = float("-inf")
    d = 0.0
    target_logit = tl.load(X + y).cast(tl.float32)
    for i in range(0, V, BLOCK):
        offsets = i + tl.arange(0, BLOCK)
        block = tl.load(X + offsets, mask=offsets < V, other=float("-inf")).cast(tl.float32)
        m_new = tl.maximum(m, tl.max(block))
        d = d * tl.exp(m - m_new) + tl.sum(tl.exp(block - m_new))
        m = m_new
    lse = m + tl.log(d)
    tl.store(Y + program_id, lse - target_logit)
