import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    token, tokens = tl.program_id(0), tl.num_programs(0)
    xs = tl.make_tensor_descriptor(X, [tokens, HEADS, D], [HEADS * D, D, 1], [1, BLOCK_H, R // 2])
    ys = tl.make_tensor_descriptor(Y, [tokens, HEADS, D], [HEADS * D, D, 1], [1, BLOCK_H, R // 2])
    at = token * R + tl.arange(0, R // 2)[None, None, :]
    low, high = xs.load([token, 0, 0]).to(tl.float32), xs.load([token, 0, R // 2]).to(tl.float32)
    ys.store([token, 0, 0], low * tl.load(COS + at) - high * tl.load(SIN + at))
    ys.store([token, 0, R // 2], high * tl.load(COS + at + R // 2) + low * tl.load(SIN + at + R // 2))
    for d in range(R, D, R // 2):
        ys.store([token, 0, d], xs.load([token, 0, d]))
