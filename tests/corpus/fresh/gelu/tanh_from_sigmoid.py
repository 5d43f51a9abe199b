import triton
import triton.language as tl


@triton.jit
def tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    offsets = tl.program_id(axis=0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < N
    x = tl.load(X + offsets, mask=mask).to(tl.float32)
    tl.store(Y + offsets, 0.5 * x * (1 + tanh(0.79788456 * x * (1 + 0.044715 * x * x))), mask=mask)
