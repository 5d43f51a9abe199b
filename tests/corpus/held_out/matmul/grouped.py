import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, M, N: tl.constexpr, K: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    pid = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    width = 8 * (N // BLOCK_N)
    first = pid // width * 8
    size = tl.minimum(tl.cdiv(M, BLOCK_M) - first, 8)
    r = (first + pid % width % size) * BLOCK_M + tl.arange(0, BLOCK_M)
    c = pid % width // size * BLOCK_N + tl.arange(0, BLOCK_N)
    k = tl.arange(0, BLOCK_K)
    a = X + r[:, None] * K + k[None, :]
    b = W + c[None, :] * K + k[:, None]
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for _ in range(K // BLOCK_K):
        acc = tl.dot(tl.load(a, r[:, None] < M, 0.0), tl.load(b), acc)
        a += BLOCK_K
        b += BLOCK_K
    tl.store(Y + r[:, None] * N + c[None, :], acc.to(tl.bfloat16), r[:, None] < M)
