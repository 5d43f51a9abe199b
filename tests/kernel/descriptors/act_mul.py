import triton
import triton.language as tl


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    g = tl.make_tensor_descriptor(G, [N], [1], [BLOCK], padding_option="nan").load([start]).to(tl.float32)
    u = tl.make_tensor_descriptor(U, [N], [1], [BLOCK]).load([start])
    tl.make_tensor_descriptor(Y, [N], [1], [BLOCK]).store([start], g * tl.sigmoid(g) * u)
