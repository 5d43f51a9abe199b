import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    # The least that may be loaded, in pipelined loops, and stored through a new descriptor on each trip.
    row = tl.program_id(0) * H
    xs, ws = tl.make_tensor_descriptor(X + row, [H], [1], [64]), tl.make_tensor_descriptor(W, [H], [1], [64])
    squares = tl.zeros([64], tl.float32)
    for start in tl.range(0, H, 64, num_stages=4):
        x = xs.load([start]).to(tl.float32)
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares) / H + eps)
    for start in tl.range(0, H, 64, num_stages=3):
        x, w = xs.load([start]).to(tl.float32), ws.load([start])
        tl.make_tensor_descriptor(Y + row + start, [H - start], [1], [64]).store([0], x * scale * w)
