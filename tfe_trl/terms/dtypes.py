"""The one table of dtypes. Everywhere else a dtype is its name here, which is also how a spec spells it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Dtype:
    name: str
    bits: int
    short: str  # for users, and in the signature of a Triton kernel
    triton: str  # after `tl.`
    torch: str  # after `torch.`; also NumPy's name, once ml_dtypes is imported
    significand_bits: int  # with the leading one; 0 for an integer
    largest: float
    least_normal: float = 0.0
    saturates: bool = False  # a cast to it gives the largest value in place of infinity
    ttir: str = ""  # where TTIR does not print `name`
    input: bool = False  # whether a task may read it
    output: bool = False  # whether a task may write it, as an output or as scratch

    @property
    def is_float(self) -> bool:
        return self.significand_bits > 0


_ROWS = (
    Dtype("bf16", 16, "bf16", "bfloat16", "bfloat16", 8, 2.0**128 - 2.0**120, 2.0**-126, input=True, output=True),
    Dtype("f16", 16, "fp16", "float16", "float16", 11, 65504.0, 2.0**-14, input=True, output=True),
    Dtype("f32", 32, "fp32", "float32", "float32", 24, 2.0**128 - 2.0**104, 2.0**-126, input=True, output=True),
    Dtype("f64", 64, "fp64", "float64", "float64", 53, 1.7976931348623157e308, 2.0**-1022),
    Dtype("f8e4m3", 8, "fp8e4nv", "float8e4nv", "float8_e4m3fn", 4, 448.0, 2.0**-6, saturates=True, ttir="f8E4M3FN"),
    Dtype("f8e5m2", 8, "fp8e5", "float8e5", "float8_e5m2", 3, 57344.0, 2.0**-14, saturates=True, ttir="f8E5M2"),
    Dtype("i1", 1, "i1", "int1", "bool", 0, 1),
    Dtype("i8", 8, "i8", "int8", "int8", 0, 2**7 - 1, input=True),
    Dtype("i16", 16, "i16", "int16", "int16", 0, 2**15 - 1),
    Dtype("i32", 32, "i32", "int32", "int32", 0, 2**31 - 1, input=True),
    Dtype("i64", 64, "i64", "int64", "int64", 0, 2**63 - 1, input=True),
)
DTYPES = {row.name: row for row in _ROWS}
TF32 = Dtype("tf32", 19, "tf32", "", "", 11, 2.0**128 - 2.0**117, 2.0**-126)  # of a dot's operands; no tensor has it

INPUT_DTYPES = tuple(row.name for row in _ROWS if row.input)
OUTPUT_DTYPES = tuple(row.name for row in _ROWS if row.output)
ADDED_DTYPES = (*INPUT_DTYPES, "i1")  # an added task may read or write any of these
FLOAT_BITS = {row.name: row.bits for row in _ROWS if row.is_float}
INTEGER_BITS = {row.name: row.bits for row in _ROWS if not row.is_float}


def byte_width(dtype: str) -> int:
    return max(1, DTYPES[dtype].bits // 8)
