import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    source, target = W + tl.load(IDS + token) * H, Y + token * H
    for start in range(0, H, 2048):
        piece = tl.make_tensor_descriptor(source + start, [H - start], [1], [2048]).load([0])
        tl.make_tensor_descriptor(target + start, [H - start], [1], [2048]).store([0], piece)
