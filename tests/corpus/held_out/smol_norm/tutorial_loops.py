import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    X += tl.program_id(0) * H
    Y += tl.program_id(0) * H
    acc = tl.zeros([BLOCK], tl.float32)
    for k in range(0, H, BLOCK):
        c = k + tl.arange(0, BLOCK)
        x = tl.load(X + c, mask=c < H, other=0.0).to(tl.float32)
        acc += x * x
    rms = tl.sqrt(tl.sum(acc, 0) / H + eps)
    for k in range(0, H, BLOCK):
        c = k + tl.arange(0, BLOCK)
        x = tl.load(X + c, mask=c < H, other=0.0).to(tl.float32)
        w = tl.load(W + c, mask=c < H).to(tl.float32)
        tl.store(Y + c, x / rms * w, mask=c < H)
