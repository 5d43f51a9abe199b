import triton
import triton.language as tl


@triton.jit
def norm(
    X,
    Y,
    W,
    B,
    RES,
    RES_OUT,
    eps,
    N: tl.constexpr,
    BLOCK_N: tl.constexpr,
    IS_RMS: tl.constexpr,
    ZERO_CENTRED: tl.constexpr,
):
    cols = tl.arange(0, BLOCK_N)
    x = tl.load(X + cols, mask=cols < N, other=0.0).to(tl.float32)
    if RES is not None:
        x += tl.load(RES + cols, mask=cols < N, other=0.0).to(tl.float32)
        tl.store(RES_OUT + cols, x, mask=cols < N)
    if not IS_RMS:
        x -= tl.sum(x, axis=0) / N
    xbar = tl.where(cols < N, x, 0.0)
    rstd = 1 / tl.sqrt(tl.sum(xbar * xbar, axis=0) / N + eps)
    w = tl.load(W + cols, mask=cols < N).to(tl.float32)
    if ZERO_CENTRED:
        w += 1.0
    y = x * rstd * w
    if B is not None:
        y += tl.load(B + cols, mask=cols < N)
    tl.store(Y + cols, y, mask=cols < N)


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * H
    norm(X + at, Y + at, W, None, R + at, S + at, eps, H, BLOCK, True, True)
