import triton
import triton.language as tl


@triton.jit
def kernel(
    X, W, Y, M, N: tl.constexpr, K: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    STEPS: tl.constexpr = K // BLOCK_K
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    acc = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    for i in range(STEPS):
        ks = (i + 5 * tl.program_id(1)) % STEPS * BLOCK_K + tl.arange(0, BLOCK_K)
        w = tl.load(W + cols[:, None] * K + ks[None, :])
        x = tl.load(X + rows[None, :] * K + ks[:, None], mask=rows[None, :] < M, other=0.0)
        acc = tl.dot(w, x, acc)
    tl.store(Y + rows[:, None] * N + cols[None, :], acc.T, mask=rows[:, None] < M)
