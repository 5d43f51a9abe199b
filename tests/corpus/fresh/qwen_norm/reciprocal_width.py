import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)[None, :]
    x = tl.load(X + row * H + cols, cols < H, 0).to(tl.float32)
    w = tl.load(W + cols, cols < H, 0).to(tl.float32)
    n = x * tl.math.rsqrt((x * x).sum(axis=1, keep_dims=True) * (1.0 / H) + eps)
    tl.store(Y + row * H + cols, tl.fma(n, w, n).cast(tl.bfloat16), cols < H)
