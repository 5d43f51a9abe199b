import triton
import triton.language as tl


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(0) * H
    acc = tl.zeros([512], tl.float32)
    for k in range(H // 512):
        o = base + k * 512 + tl.arange(0, 512)
        s = tl.load(X + o).to(tl.float32) + tl.load(R + o).to(tl.float32)
        acc += s * s
    r = 1.0 / tl.sqrt(tl.sum(acc) / H + eps)
    for k in range(H - 512, -1, -512):
        c = k + tl.arange(0, 512)
        s = tl.load(X + base + c).to(tl.float32) + tl.load(R + base + c).to(tl.float32)
        tl.store(S + base + c, s)
        tl.store(Y + base + c, s * r * (1.0 + tl.load(W + c).to(tl.float32)))
