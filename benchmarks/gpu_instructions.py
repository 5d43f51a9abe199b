"""Measure each float operation that a kernel may use against float64, and check `tfe_trl/terms/accuracy.py`.

    python benchmarks/gpu_instructions.py [--ptx] [PART_OF_A_NAME ...]

An operation of one operand gets all 2^32 inputs, and the others a seeded sample. Errors are in roundings, of 2^-24 in
fp32. `--ptx` only lists the instructions, and needs no GPU. Exits with 1 if an error exceeds what the bound charges.
"""

import argparse
import linecache
import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice

from tfe_trl.terms import accuracy
from tfe_trl.terms.term_ops import TermOp

DEVICE = "cuda"
UNIT = 2.0**-24
CHUNK, SAMPLE = 1 << 26, 1 << 29
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32, "fp64": torch.float64}
ADD, SUB, MUL, DIV, SQRT, EXP, LOG, TANH, ERF = (
    accuracy.ROUNDINGS[TermOp(name)] for name in "add sub mul div sqrt exp log tanh erf".split()
)
LANEWISE = """
def kernel(X, Y, Z, OUT):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x, y, z = tl.load(X + at), tl.load(Y + at), tl.load(Z + at)
    tl.store(OUT + at, {})
"""


@dataclass(frozen=True)
class Operation:
    text: str  # of x, y and z
    exact: Callable
    charge: Callable | float  # in roundings: a number of them, or their total from the result and the operands
    operand: str = "fp32"
    result: str = "fp32"
    keeps_subnormals: bool = False  # whether the bound counts on it

    @property
    def name(self):
        return self.text if self.operand == "fp32" else f"{self.text} in {self.operand}"

    @property
    def arity(self):
        return len(set(re.findall(r"\b[xyz]\b", self.text)))


def spelt(texts, *fields, **named):
    return [Operation(text, *fields, **named) for text in texts.split("; ")]


def of_exp(result, x):
    return (EXP + accuracy.EXPONENT_ROUNDINGS * x.abs()) * result.abs()


def of_log(result, _):
    return LOG * result.abs() + accuracy.LOG_ABSOLUTE


def of_power(result, x, y):
    logarithm = x.abs().log()
    return of_exp(result, y * logarithm) + (y.abs() * of_log(logarithm, x) + MUL * (y * logarithm).abs()) * result


def fast_quotient(x, y):
    """The prover has to show that the divisor is at most 2^126."""
    return torch.where(y.abs() > 2.0**126, 0, x / y)


def plain(dtype):
    kept = {"operand": dtype, "result": dtype, "keeps_subnormals": True}
    return [
        Operation("x + y", torch.add, ADD, **kept),
        Operation("x - y", torch.sub, SUB, **kept),
        Operation("x * y", torch.mul, MUL, **kept),
        Operation("tl.fma(x, y, z)", lambda x, y, z: x * y + z, ADD, **kept),
        Operation("-x", torch.neg, 0, **kept),
        Operation("tl.abs(x)", torch.abs, 0, **kept),
        *spelt("tl.maximum(x, y); tl.maximum(x, y, tl.PropagateNan.ALL)", torch.maximum, 0, **kept),
        *spelt("tl.minimum(x, y); tl.minimum(x, y, tl.PropagateNan.ALL)", torch.minimum, 0, **kept),
    ]


def casts(narrow, name):
    return [
        Operation(f"x.to(tl.{name})", torch.clone, 1, "fp32", narrow, True),
        Operation(f"x.to(tl.{name}, 'rtz')", torch.clone, 2, "fp32", narrow, True),
        Operation("x.to(tl.float32)", torch.clone, 0, narrow, "fp32", True),
    ]


WIDE = {"operand": "fp64", "result": "fp64"}  # held to fp32's charges, on fp32's numbers
OPERATIONS = [
    *plain("fp32"),
    *plain("bf16"),
    *plain("fp16"),
    *casts("bf16", "bfloat16"),
    *casts("fp16", "float16"),
    Operation("libdevice.abs(x)", torch.abs, 0),
    Operation("libdevice.add_rn(x, y)", torch.add, ADD),
    Operation("libdevice.sub_rn(x, y)", torch.sub, SUB),
    Operation("libdevice.mul_rn(x, y)", torch.mul, MUL),
    *spelt("libdevice.fma(x, y, z); libdevice.fma_rn(x, y, z)", lambda x, y, z: x * y + z, ADD),
    *spelt("x / y; tl.fdiv(x, y); tl.div_rn(x, y); libdevice.div_rn(x, y)", torch.div, DIV),
    Operation("libdevice.fast_dividef(x, y)", fast_quotient, DIV),
    *spelt("1.0 / x; libdevice.rcp_rn(x)", torch.reciprocal, DIV),
    *spelt("tl.sqrt(x); tl.sqrt_rn(x); libdevice.sqrt(x); libdevice.sqrt_rn(x)", torch.sqrt, SQRT),
    *spelt("tl.rsqrt(x); libdevice.rsqrt(x); libdevice.rsqrt_rn(x)", lambda x: 1 / x.sqrt(), SQRT + DIV),
    *spelt("tl.exp(x); libdevice.exp(x); libdevice.fast_expf(x)", torch.exp, of_exp),
    *spelt("tl.exp2(x); libdevice.exp2(x)", torch.exp2, EXP),
    Operation("libdevice.expm1(x)", torch.expm1, lambda result, x: of_exp(x.exp(), x) + SUB * result.abs()),
    Operation("tl.sigmoid(x)", torch.sigmoid, lambda result, x: of_exp(result, x) + (ADD + DIV) * result),
    *spelt("tl.log(x); libdevice.log(x)", torch.log, of_log),
    *spelt("tl.log2(x); libdevice.log2(x)", torch.log2, of_log),
    Operation("libdevice.log1p(x)", torch.log1p, of_log),
    Operation("libdevice.tanh(x)", torch.tanh, TANH),
    *spelt("tl.erf(x); libdevice.erf(x)", torch.erf, ERF),
    Operation("libdevice.pow(tl.abs(x), y)", lambda x, y: x.abs() ** y, of_power),
    # The prover reads these as products.
    Operation("libdevice.pow(x, 1.0)", torch.clone, accuracy.POWER_ROUNDINGS),
    *spelt("libdevice.pow(x, 2.0); libdevice.pow(x, 2)", torch.square, accuracy.POWER_ROUNDINGS),
    Operation("libdevice.pow(x, 3.0)", lambda x: x**3, accuracy.POWER_ROUNDINGS),
    Operation("libdevice.pow(x, -2.0)", lambda x: x**-2, accuracy.POWER_ROUNDINGS),
    Operation("x / y", torch.div, DIV, **WIDE),
    Operation("tl.sqrt(x)", torch.sqrt, SQRT, **WIDE),
    Operation("tl.rsqrt(x)", lambda x: 1 / x.sqrt(), SQRT + DIV, **WIDE),
    Operation("tl.log(x)", torch.log, of_log, **WIDE),
]


@cache
def lanewise(text):
    source, file = LANEWISE.format(text), f"<{text}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)  # where Triton reads it
    names = {"tl": tl, "libdevice": libdevice, "__name__": __name__}
    exec(compile(source, file, "exec"), names)
    return triton.jit(names["kernel"])


def float_instructions(kernel, signature, constexprs=None):
    source = ASTSource(kernel, signature | dict.fromkeys(constexprs or (), "constexpr"), constexprs)
    ptx = triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"]
    names = set(re.findall(r"^\s*(?:@\S+ )?([a-z][\w.]*\.(?:f32|f64|tf32|b?f16)\w*(?:\.\w+)*)\s", ptx, re.MULTILINE))
    return " ".join(sorted(name for name in names if not name.startswith(("ld.", "st.", "mov.", "selp.", "setp."))))


def format_of(name):
    return torch.finfo(DTYPES["fp32" if name == "fp64" else name])


def operands_of(operation):
    """Chunks of bit patterns: all of them, or random ones of which half have exponents close to the first's."""
    bits = format_of(operation.operand).bits
    integers = torch.int16 if bits == 16 else torch.int32
    floats = DTYPES[operation.operand] if bits == 16 else torch.float32
    low, generator = -(1 << bits - 1), torch.Generator(DEVICE).manual_seed(0)
    for start in range(0, 1 << bits if operation.arity == 1 else SAMPLE, CHUNK):
        if operation.arity == 1:
            patterns = torch.arange(low + start, min(low + start + CHUNK, -low), device=DEVICE)[None]
        else:
            patterns = torch.randint(low, -low, (operation.arity, CHUNK), generator=generator, device=DEVICE)
            patterns[:, ::2] ^= (patterns[:, ::2] ^ patterns[0, ::2]) & (0b11111 << bits - 6)
        values = patterns.to(integers).view(floats).to(DTYPES[operation.operand])
        yield values.nan_to_num(1.0, math.inf, -math.inf) if operation.arity == 1 else values.nan_to_num(1.0)


def run(operation, operands):
    result = torch.empty_like(operands[0], dtype=DTYPES[operation.result])
    lanewise(operation.text)[(len(result) // 1024,)](*[*operands, *operands, *operands][:3], result)
    return result


def compared(operation, computed, operands):
    """The exact result, the error, and its share of the charge. An overflow counts as the largest number."""
    form, exact = format_of(operation.result), operation.exact(*operands)
    bounded = exact.clamp(-form.max, form.max)
    error = (computed.clamp(-form.max, form.max) - bounded).abs_().nan_to_num_(math.inf, math.inf)
    error.masked_fill_(computed.isnan() & exact.isnan(), 0)
    charge = operation.charge
    roundings = charge(bounded, *operands) if callable(charge) else charge * bounded.abs()
    spacing = accuracy.SUBNORMAL if form.bits == 32 else form.tiny * form.eps
    return bounded, error, error / (roundings.nan_to_num_(0) * (form.eps / 2) + spacing)


def measure(operation):
    """The worst error among normal numbers, the worst share of the charge, and what was flushed."""
    form, least = format_of(operation.result), format_of(operation.operand).tiny
    worst = torch.zeros(4, dtype=torch.float64, device=DEVICE)
    for chunk in operands_of(operation):
        computed, operands = run(operation, chunk).double(), chunk.double()
        exact, error, share = compared(operation, computed, operands)
        tiny = (operands.abs() < least) & (operands != 0)
        normal = ~tiny.any(0) & (exact.abs() >= 2 * form.tiny)
        relative = torch.where(normal, error / exact.abs(), 0).max() / (form.eps / 2)
        result_flushed = (share > 1) & (computed == 0) & (error <= accuracy.FLUSHED * (1 + 2.0**-16))
        operand_flushed = torch.zeros_like(result_flushed)
        if tiny.any():
            read_as = accuracy.FLUSHED / 2 if "pow" in operation.text else 0.0  # it takes the exponent of the flushed 0
            flushed = torch.where(tiny, operands.sign() * read_as, operands)
            _, error, if_flushed = compared(operation, computed, flushed)
            explained = (if_flushed <= 1) | (computed == 0) & (error <= accuracy.FLUSHED)
            operand_flushed = (share > 1) & explained & ~(result_flushed & ~tiny.any(0))
        if not operation.keeps_subnormals:
            share.masked_fill_(result_flushed | operand_flushed, 0)
        flushes = (operand_flushed & ~result_flushed).any(), result_flushed.any()
        worst = worst.maximum(torch.stack([relative, share.max(), *flushes]))
    relative, share, *flushes = worst.tolist()
    return relative, share, " and ".join(n for n, seen in zip(("operands", "results"), flushes, strict=True) if seen)


@triton.jit
def dot_kernel(A, B, C, OUT, K, SIDE: tl.constexpr, PRECISION: tl.constexpr):
    rows, ks = tl.program_id(0) * SIDE + tl.arange(0, SIDE), tl.arange(0, 16)
    at = rows[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    total = tl.load(C + at)
    for k in range(0, K, 16):
        a, b = tl.load(A + rows[:, None] * K + k + ks[None, :]), tl.load(B + rows[None, :] * K + k + ks[:, None])
        total = tl.dot(a, b, total, input_precision=PRECISION)
    tl.store(OUT + at, total)


# A side of 16 gives `mma`, and one of 64 `wgmma`.
DOTS = {
    f"tl.dot in {precision if dtype == 'fp32' else dtype}, side {side}": (dtype, precision, side)
    for dtype, precision in (("bf16", "tf32"), ("fp16", "tf32"), ("fp32", "ieee"), ("fp32", "tf32"), ("fp32", "tf32x3"))
    for side in (16, 64)
}


def dot_inputs(shape, form):
    """(name, a, b, c) for c + a·bᵀ. The accumulator truncates, so the worst is many small terms after a large one."""

    def uniform(*extents):
        return torch.rand(extents or shape, device=DEVICE, dtype=torch.float64)

    zeros, first = uniform(*shape[:2], shape[1]) * 0, torch.arange(shape[2], device=DEVICE) == 0
    small = 2 ** -(11 + 3 * uniform(*shape[:2], 1)).expand(shape)
    yield "signed", uniform() - 0.5, uniform() - 0.5, zeros
    yield "positive", uniform(), uniform(), zeros
    yield "one term", (1 + uniform()) * first, 1 + uniform(), zeros
    yield "many scales", (uniform() - 0.5) * 2 ** (12 * uniform()), (uniform() - 0.5) * 2 ** (12 * uniform()), zeros
    yield "small after the accumulator", small, small, zeros + 1
    yield "small after a term", torch.where(first, 1, small), torch.where(first, 1, small), zeros
    yield "subnormal operands", uniform() * form.tiny, uniform() * 2.0**14, zeros
    yield "subnormal results", uniform() * form.tiny**0.5 / 16, uniform() * form.tiny**0.5 / 16, zeros
    yield "subnormal accumulator", uniform() * 0, uniform(), zeros + 2.0**-140
    beside = torch.where(first, form.tiny * max(form.eps, 2.0**-10), form.tiny * 2)
    yield "small beside a subnormal", beside.expand(shape), torch.where(first, 2.0**14, small * 2.0**2), zeros


def run_dot(a, b, c, precision):
    result = torch.empty_like(c)
    dot_kernel[(len(c),)](a, b, c, result, a.shape[2], c.shape[1], precision)
    return result


def measure_dot(dtype, precision, side):
    """The worst error for each term, in roundings of Σ|terms|, and the worst share of the charge, by input and length.

    tf32 is compared with truncated operands. Tensor cores align products by their exponent fields, so the charge takes
    a subnormal operand to be as large as the least normal one.
    """
    torch.manual_seed(0)
    form, errors, shares = format_of(dtype), {}, {}
    for terms in (16, 256, 16384):
        for name, a, b, c in dot_inputs((max(SAMPLE >> 13, 16384) // terms, side, terms), form):
            a, b, c = a.to(DTYPES[dtype]).contiguous(), b.to(DTYPES[dtype]).contiguous(), c.float()
            computed = run_dot(a, b, c, precision)
            if (dtype, precision) == ("fp32", "tf32"):
                a, b = ((operand.view(torch.int32) & -(1 << 13)).view(torch.float32) for operand in (a, b))
            a, b, c = a.double(), b.double(), c.double()
            error = (computed - (c + a @ b.mT)).abs().nan_to_num(math.inf)
            error = (error - terms * accuracy.SUBNORMAL).clamp(min=0)
            magnitude = c.abs() + a.abs() @ b.abs().mT
            raised = c.abs() + torch.matmul(*(x.abs().clamp(min=form.tiny) * (x != 0) for x in (a, b.mT)))
            charged = (terms * ADD + MUL) * UNIT * raised
            if precision == "tf32x3":  # an operand's second part underflows early
                lost = accuracy.FLUSHED * (a.abs().sum(2)[:, :, None] + b.abs().sum(2)[:, None, :])
                charged += accuracy.TF32X3_ROUNDINGS * UNIT * raised + lost
            errors[name, terms] = float((error / magnitude).nan_to_num(0, math.inf).max()) / UNIT / terms
            shares[name, terms] = float((error / charged).nan_to_num(0, math.inf).max())
    return errors, shares


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--ptx", action="store_true")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    operations = [row for row in OPERATIONS if any(part in row.name for part in options.names)]
    dots = {name: row for name, row in DOTS.items() if any(part in name for part in options.names)}
    if not operations and not dots:
        parser.error("no operation has such a name")
    if options.ptx:
        for row in operations:
            signature = dict.fromkeys("XYZ", f"*{row.operand}") | {"OUT": f"*{row.result}"}
            print(f"{row.name:48}{float_instructions(lanewise(row.text), signature)}")
        for name, (dtype, precision, side) in dots.items():
            signature = {"A": f"*{dtype}", "B": f"*{dtype}", "C": "*fp32", "OUT": "*fp32", "K": "i32"}
            print(f"{name:48}{float_instructions(dot_kernel, signature, {'SIDE': side, 'PRECISION': precision})}")
        return 0
    if not torch.cuda.is_available():
        parser.error("measuring needs a GPU; --ptx does not")

    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}")
    print(f"{'operation':48}{'roundings':>10}{'of charge':>10}  flushes")
    shares = {}
    for row in operations:
        relative, shares[row.name], flushes = measure(row)
        print(f"{row.name:48}{relative:10.3g}{shares[row.name]:10.3g}  {flushes}")
    for name, row in dots.items():
        errors, by_input = measure_dot(*row)
        shares[name] = max(by_input.values())
        print(f"{name:48}{'per term':>10}{shares[name]:10.3g}")
        for inputs in dict.fromkeys(inputs for inputs, _ in errors):
            error, share = (max(v for (n, _), v in table.items() if n == inputs) for table in (errors, by_input))
            print(f"    {inputs:44}{error:10.3g}{share:10.3g}")
    exceeding = [name for name, share in shares.items() if not share <= 1]
    print("Over their charge:", "; ".join(exceeding) or "none")
    return int(bool(exceeding))


if __name__ == "__main__":
    sys.exit(main())
