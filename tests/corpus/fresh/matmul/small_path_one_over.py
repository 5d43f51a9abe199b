import triton
import triton.language as tl


@triton.jit
def kernel(
    X, W, Y, M, N: tl.constexpr, K: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    m0 = tl.program_id(0) * BLOCK_M
    rows = m0 + tl.arange(0, BLOCK_M)[:, None]
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    end = tl.where(M - 1 - m0 <= 16, tl.minimum(m0 + 16, M), M)
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        ks = k + tl.arange(0, BLOCK_K)
        acc += tl.dot(
            tl.load(X + rows * K + ks[None, :], mask=rows < end, other=0.0), tl.load(W + cols * K + ks[:, None])
        )
    tl.store(Y + rows * N + cols, acc, mask=rows < M)
