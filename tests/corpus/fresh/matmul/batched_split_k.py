import triton
import triton.language as tl


@triton.jit
def kernel(
    X, W, Y, M, N: tl.constexpr, K: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    half = tl.arange(0, 2)[:, None, None] * (K // 2)
    ks = tl.arange(0, 32)
    acc = tl.zeros((2, BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K // 2, 32):
        x = tl.load(X + half + rows[None, :, None] * K + k + ks[None, None, :], mask=rows[None, :, None] < M, other=0.0)
        w = tl.load(W + half + cols[None, None, :] * K + k + ks[None, :, None])
        acc = tl.dot(x, w, acc)
    tl.store(Y + rows[:, None] * N + cols[None, :], tl.sum(acc, 0), mask=rows[:, None] < M)
