import triton
import triton.language as tl


@triton.jit
def kernel(
    X, W, Y, M, N: tl.constexpr, K: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    n0 = tl.program_id(1) * BLOCK_N
    cols = tl.max_contiguous(tl.multiple_of(n0 + tl.arange(0, BLOCK_N), BLOCK_N), BLOCK_N)
    a = X + rows[:, None] * K + tl.arange(0, BLOCK_K)[None, :]
    b = W + cols[None, :] * K + tl.arange(0, BLOCK_K)[:, None]
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for _ in range(K, 0, -BLOCK_K):
        acc = tl.dot(tl.load(a, mask=rows[:, None] < M), tl.load(b), acc)
        a += BLOCK_K
        b += BLOCK_K
    left, right = tl.split(tl.permute(tl.reshape(acc, (BLOCK_M, 2, BLOCK_N // 2)), (0, 2, 1)))
    out = Y + rows[:, None] * N + n0 + tl.arange(0, BLOCK_N // 2)[None, :]
    tl.store(out, left.to(tl.bfloat16), mask=rows[:, None] < M)
    tl.store(out + BLOCK_N // 2, right.to(tl.bfloat16), mask=rows[:, None] < M)
