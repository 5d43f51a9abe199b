import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    # Five axes, whose strides are in no order.
    token, tokens = tl.program_id(0), tl.num_programs(0)
    HALF: tl.constexpr = R // 2
    shape = [D // HALF, HEADS, 1, tokens, HALF]
    xs = tl.make_tensor_descriptor(X, shape, [HALF, D, 8, HEADS * D, 1], [1, BLOCK_H, 1, 1, HALF])
    ys = tl.make_tensor_descriptor(Y, shape, [HALF, D, 8, HEADS * D, 1], xs.block_shape)
    at = token * R + tl.arange(0, R // 2)
    low, high = xs.load([0, 0, 0, token, 0]).to(tl.float32), xs.load([1, 0, 0, token, 0]).to(tl.float32)
    ys.store([0, 0, 0, token, 0], low * tl.load(COS + at) - high * tl.load(SIN + at))
    ys.store([1, 0, 0, token, 0], high * tl.load(COS + at + HALF) + low * tl.load(SIN + at + HALF))
    for part in tl.range(2, D // HALF, num_stages=3):
        ys.store([part, 0, 0, token, 0], xs.load([part, 0, 0, token, 0]))
