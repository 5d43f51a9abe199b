"""Host code that works out one value in many ways, and passes it to a kernel."""

from program.samples import NEW, PARAMETERS, program

_PROBE = "@triton.jit\ndef probe(Y, value, TILE: tl.constexpr = 8):\n    pass\n"
_TOP = """SIZES = [2**k for k in range(4, 9)]

def tile(n, least=16, *more, cap=None, **rest):
    for size in SIZES:
        if size < least:
            continue
        if size >= n:
            break
    return size if cap is None else min(size, cap)

class Inner(nn.Module):
    FACTOR = 3

    def __init__(self, step):
        super(Inner, self).__init__()
        self.step = step

    @staticmethod
    def twice(n):
        return 2 * n

    def forward(self, n):
        return self.twice(n) + self.step * Inner.FACTOR
"""
_LAYERS = """self.inner = Inner(5)
self.conv = nn.Conv2d(4, 6, (3, 5), padding=1, groups=2)
self.up = nn.ConvTranspose1d(4, 6, 3, 2, 1, 1)
self.norm = nn.GroupNorm(2, 6, eps=1e-3)
self.sizes = (self.conv.weight.shape, self.up.weight.shape, self.norm.weight.size(0))"""

VIEWS = """x
x.t()
x.T.unsqueeze(1)
x.view(-1)
x.view(rows, 2, 3, 4).permute(2, 0, 3, 1)
x.view(rows, 4, 6).movedim(1, -1)
x.view(rows, 4, 6).transpose(0, 1).reshape(4, rows, 2, 3)
x.view(rows, 4, 6)[:, 1::2, -4:]
x.view(rows, 4, 6)[..., 2].unsqueeze(-1)
x.view(rows, 4, 6)[-1, None]
x.view(rows, 1, 24).squeeze()
x.view(rows, 4, 6).flatten(0, 1)
x.view(rows, 4, 6).narrow(2, 1, 3).select(1, -1)
x[:3]
x[:, None].expand(-1, 5, 24)
x.chunk(2, dim=1)[1]
x[:, 4:].contiguous()
x.t().contiguous()
x[:, ::2].clone()
x.t().reshape(-1)
x.to(torch.float16).float()
torch.empty_like(x[:, :8])
torch.empty_like(x.t())
x.view(rows, 2, 3, 4).permute(2, 0, 3, 1).clone()
x.view(rows, 1, 4, 6).transpose(1, 3).half()
torch.zeros_like(x.view(rows, 2, 3, 4).contiguous(memory_format=torch.channels_last))
x.view(rows, 1, 4, 6).contiguous(memory_format=torch.channels_last)
x.view(rows, 2, 2, 3, 2).contiguous(memory_format=torch.channels_last_3d).contiguous()
x.new_zeros((rows, 3))""".splitlines()
_NUMBERS = """n = (-rows // 7, rows % 5, triton.cdiv(rows, 48), math.ceil(rows / 48), int(rows / 3), -7 // 2, 2 ** -1)
n = (1.0 / rows, rows / 24, float(rows), 1 / math.sqrt(width), min(rows, 9), max([rows, 3, 4]), abs(-width))
n = (triton.next_power_of_2(rows), 1 < rows <= 37, not rows - 1, rows > 2 and 5 or 0.5, rows in (1, 2))
n = (tile(rows), tile(rows, 64, cap=128), tile(least=32, n=width), self.inner(rows))
n = (self.sizes, self.conv.padding, self.conv.stride, self.up.output_padding, self.norm.eps, self.conv.groups)
n = (x.dim(), len(x), x.numel(), x.element_size(), x.dtype == torch.float32, x.is_contiguous(), x.t().is_contiguous())
n = (sum(a * b for a, b in zip(x.shape, x.stride())), math.prod(x.shape[1:]), tuple(reversed(x.shape)))
n = (1 << (rows - 1).bit_length(), (-5).bit_length(), divmod(rows, 7), divmod(-7, 2), rows in {1, 37}, x.dtype not in {torch.half})
n = tuple([(i.min, i.max, i.eps, i.tiny, i.bits) for i in [torch.finfo(d) for d in (x.dtype, torch.half, torch.bfloat16, torch.double, torch.float8_e4m3fn, torch.float8_e5m2)]])
n = (torch.iinfo(torch.int32).min, torch.iinfo(torch.int64).max, torch.iinfo(torch.int8).bits)
n = (rows * rows * 3 // rows, triton.cdiv(rows * rows, rows))
first, *rest = (*x.shape, 7); n = (first, tuple(rest), isinstance(rest, list), rest == (24, 7), [1] * 2 == [1, 1])
s = list(x.shape); s[0], s[-1] = s[-1], s[0]; s.insert(1, 5); s += [6, 7]; del s[2]; s.pop(); s.append(9); n = tuple(s)
d = {"a": 1}; d["b"] = rows; d.update(dict(a=4)); n = (d["a"], d["b"], "c" in d, tile(**{"n": d["a"]}))
f = lambda a, b=rows: a + b + width; rows += 1; width = 2; n = f(rows)
n = tuple([i * j for i, j in enumerate(range(9, 0, -2)) if j != 5])""".splitlines()
_LOOPS = ["n = 1\nwhile n < rows and n < 100:\n    n *= 3", "with torch.no_grad():\n    n = 4 if rows == 37 else None"]


def _probing(code):
    launch = 'probe[lambda meta: (triton.cdiv(rows, meta["TILE"]), 2)](y, n, num_warps=2)'
    lines = ("rows, width = x.shape", NEW, code, launch, "return y")
    return program(*lines, init=f"{PARAMETERS}\n{_LAYERS}", top=_TOP, kernel=_PROBE)


_CODES = [*(f"v = {view}; n = (x, v, tuple(v.shape), v.stride())" for view in VIEWS), *_NUMBERS, *_LOOPS]
PROGRAMS = {code: _probing(code) for code in _CODES}
