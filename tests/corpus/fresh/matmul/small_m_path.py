import triton
import triton.language as tl


@triton.jit
def tile(
    X, W, Y, m0, n0, M, N: tl.constexpr, K: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr, STEP: tl.constexpr
):
    rows = m0 + tl.arange(0, ROWS)[:, None]
    cols = n0 + tl.arange(0, COLS)[None, :]
    acc = tl.zeros((ROWS, COLS), tl.float32)
    for k in range(0, K, STEP):
        ks = k + tl.arange(0, STEP)
        acc += tl.dot(
            tl.load(X + rows * K + ks[None, :], mask=rows < M, other=0.0), tl.load(W + cols * K + ks[:, None])
        )
    tl.store(Y + rows * N + cols, acc, mask=rows < M)


@triton.jit
def kernel(
    X, W, Y, M, N: tl.constexpr, K: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    m0 = tl.program_id(0) * BLOCK_M
    j = tl.program_id(1)
    if tl.program_id(0) % 2 == 1:
        j = N // BLOCK_N - 1 - j
    if M - m0 <= 16:
        tile(X, W, Y, m0, j * BLOCK_N, M, N, K, 16, BLOCK_N, BLOCK_K)
    else:
        tile(X, W, Y, m0, j * BLOCK_N, M, N, K, BLOCK_M, BLOCK_N, BLOCK_K)
