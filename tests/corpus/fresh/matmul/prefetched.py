import triton
import triton.language as tl


@triton.jit
def kernel(
    X, W, Y, M, N: tl.constexpr, K: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    xp = X + rows * K + tl.arange(0, BLOCK_K)[None, :]
    wp = W + cols * K + tl.arange(0, BLOCK_K)[:, None]
    x = tl.load(xp, mask=rows < M, other=0.0)
    w = tl.load(wp)
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for k in range(BLOCK_K, K, BLOCK_K):
        next_x = tl.load(xp + k, mask=rows < M, other=0.0)
        next_w = tl.load(wp + k)
        acc = tl.dot(x, w, acc)
        x, w = next_x, next_w
    tl.store(Y + rows * N + cols, tl.dot(x, w, acc).to(tl.bfloat16), mask=rows < M)
