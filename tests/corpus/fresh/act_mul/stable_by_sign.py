import triton
import triton.language as tl


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < N
    gate = tl.load(G + offsets, mask=mask).to(tl.float32)
    up = tl.load(U + offsets, mask=mask).to(tl.float32)
    z = tl.exp(-tl.abs(gate))
    sig = tl.where(gate >= 0, 1.0 / (1.0 + z), z / (1.0 + z))
    tl.store(Y + offsets, gate * sig * up, mask=mask)
