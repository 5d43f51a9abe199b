import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    row, rows = tl.program_id(0), tl.num_programs(0)
    xs = tl.make_tensor_descriptor(X, [rows, H], [H, 1], [1, BLOCK])
    ys = tl.make_tensor_descriptor(Y, [rows, H], [H, 1], xs.block_shape)
    x = tl.load_tensor_descriptor(xs, [row, 0]).to(tl.float32)
    w = tl.make_tensor_descriptor(W, [H], [1], [BLOCK]).load([0]).to(tl.float32)
    y = x * tl.rsqrt(tl.sum(x * x, 1) / H + eps)[:, None] * w[None, :]
    tl.store_tensor_descriptor(ys, [row, 0], y.to(ys.dtype))
