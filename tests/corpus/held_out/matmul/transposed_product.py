import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, M, N: tl.constexpr, K: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    r = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[None, :]
    c = (tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N))[:, None]
    acc = tl.zeros([BLOCK_N, BLOCK_M], tl.float32)
    for j in range(0, K, BLOCK_K):
        k = j + tl.arange(0, BLOCK_K)
        acc = tl.dot(tl.load(W + c * K + k[None, :]), tl.load(X + r * K + k[:, None], r < M, 0.0), acc)
    tl.store(Y + r * N + c, acc.to(tl.bfloat16), r < M)
