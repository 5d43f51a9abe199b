import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, M, N: tl.constexpr, K: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    r = (tl.program_id(0).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    c = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for j in tl.range(0, K, BLOCK_K, num_stages=3):
        k = j + tl.arange(0, BLOCK_K)[None, :]
        acc += tl.dot(tl.load(X + r * K + k, r < M, 0.0), tl.trans(tl.load(W + c[:, None] * K + k)))
    tl.store(Y + r * N + c[None, :], acc.to(tl.bfloat16), r < M)
