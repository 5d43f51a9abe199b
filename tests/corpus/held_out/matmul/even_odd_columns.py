import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, M, N: tl.constexpr, K: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    r = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    n = tl.program_id(1) * BLOCK_N
    c = n + 2 * tl.arange(0, BLOCK_N // 2)[None, :]
    a = tl.zeros([BLOCK_M, BLOCK_N // 2], tl.float32)
    b = tl.zeros([BLOCK_M, BLOCK_N // 2], tl.float32)
    for j in range(0, K, BLOCK_K):
        k = j + tl.arange(0, BLOCK_K)
        x = tl.load(X + r * K + k[None, :], r < M, 0.0)
        a = tl.dot(x, tl.load(W + c * K + k[:, None]), a)
        b = tl.dot(x, tl.load(W + (c + 1) * K + k[:, None]), b)
    y = tl.reshape(tl.join(a, b), [BLOCK_M, BLOCK_N])
    tl.store(Y + r * N + n + tl.arange(0, BLOCK_N)[None, :], y.to(tl.bfloat16), r < M)
