import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    source = W + tl.load(IDS + token) * H
    target = tl.make_tensor_descriptor(Y + token * H, [H], [1], [8])
    for start in tl.range(0, H, 16, num_stages=3):
        target.store([start], tl.load(source + start + tl.arange(0, 8)))
        target.store([start + 8], tl.load(source + start + 8 + tl.arange(0, 8)))
