import triton
import triton.language as tl


@triton.jit
def one_head(tensor, head, M, HEADS: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr):
    return tl.make_tensor_descriptor(tensor + head * D, [M, D], [HEADS * D, 1], [ROWS, D])


@triton.jit
def kernel(
    Q,
    K,
    V,
    O,
    M,
    scale,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    first, head = tl.program_id(0) * BLOCK_M, tl.program_id(1)
    keys = one_head(K, head // (HEADS // KV_HEADS), M, KV_HEADS, D, BLOCK_N)
    values = one_head(V, head // (HEADS // KV_HEADS), M, KV_HEADS, D, BLOCK_N)
    q = one_head(Q, head, M, HEADS, D, BLOCK_M).load([first, 0])
    rows = first + tl.arange(0, BLOCK_M)
    peak = tl.full([BLOCK_M], float("-inf"), tl.float32)
    mass = tl.zeros([BLOCK_M], tl.float32)
    total = tl.zeros([BLOCK_M, D], tl.float32)
    for start in range(0, tl.minimum(first + BLOCK_M, M), BLOCK_N):
        scores = tl.dot(q, keys.load([start, 0]).T) * scale
        scores = tl.where((start + tl.arange(0, BLOCK_N))[None, :] <= rows[:, None], scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        mass = mass * shrink + tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.bfloat16), values.load([start, 0]), total * shrink[:, None])
        peak = higher
    one_head(O, head, M, HEADS, D, BLOCK_M).store([first, 0], total / mass[:, None])
