import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    # A stride of zero, rows that overlap, a start before the tensor, and an end in the middle of 16 bytes.
    row, rows = tl.program_id(0), tl.num_programs(0)
    w = tl.make_tensor_descriptor(W, [rows, H], [0, 1], [1, BLOCK]).load([row, 0]).to(tl.float32)
    windows = tl.make_tensor_descriptor(X, [(rows - 1) * (H // 8) + 1, H], [8, 1], [1, BLOCK])
    x = windows.load([row * (H // 8), 0]).to(tl.float32)
    most = tl.make_tensor_descriptor(X + row * H, [H - 3], [1], [BLOCK]).load([-64]).to(tl.float32)
    last = tl.load(X + row * H + H - 3 + tl.arange(0, 4), tl.arange(0, 4) < 3, 0.0).to(tl.float32)
    y = x * tl.rsqrt((tl.sum(most * most) + tl.sum(last * last)) / H + eps) * w
    tl.make_tensor_descriptor(Y, [rows, H], [H, 1], [1, BLOCK]).store([row, 0], y)
