import triton
import triton.language as tl


@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    label = tl.load(T + row).to(tl.int32)
    result = 0.0
    if label >= 0:
        ptrs = X + row * V + tl.arange(0, 512)
        tops = tl.load(ptrs).to(tl.float32)
        sums = tl.full((512,), 1.0, tl.float32)
        for _ in range(1, V // 512):
            ptrs += 512
            x = tl.load(ptrs).to(tl.float32)
            grown = tl.maximum(tops, x)
            sums = sums * tl.exp(tops - grown) + tl.exp(x - grown)
            tops = grown
        top = tl.max(tops)
        result = top - tl.load(X + row * V + label).to(tl.float32) + tl.log(tl.sum(sums * tl.exp(tops - top)))
    tl.store(Y + row, result)
