import triton
import triton.language as tl


@triton.jit
def kernel(
    X, W, Y, M, N: tl.constexpr, K: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    GROUP_M: tl.constexpr = 8
    num_pid_m = tl.cdiv(M, BLOCK_M)
    num_pid_n = tl.cdiv(N, BLOCK_N)
    pid = tl.program_id(1) * num_pid_m + tl.program_id(0)
    in_group = GROUP_M * num_pid_n
    first_m = pid // in_group * GROUP_M
    height = min(num_pid_m - first_m, GROUP_M)
    pid_m = first_m + pid % in_group % height
    pid_n = pid % in_group // height
    tl.assume(pid_m >= 0)
    tl.assume(pid_n >= 0)
    offs_m = pid_m * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = pid_n * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_k = tl.arange(0, BLOCK_K)
    a_ptrs = X + ((offs_m % M)[:, None] * K + offs_k[None, :])
    b_ptrs = W + (offs_k[:, None] + (offs_n % N)[None, :] * K)
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for k in range(0, tl.cdiv(K, BLOCK_K)):
        a = tl.load(a_ptrs, mask=offs_k[None, :] < K - k * BLOCK_K, other=0.0)
        b = tl.load(b_ptrs, mask=offs_k[:, None] < K - k * BLOCK_K, other=0.0)
        acc = tl.dot(a, b, acc)
        a_ptrs += BLOCK_K
        b_ptrs += BLOCK_K
    tl.store(
        Y + N * offs_m[:, None] + offs_n[None, :],
        acc.to(tl.bfloat16),
        mask=(offs_m[:, None] < M) & (offs_n[None, :] < N),
    )
