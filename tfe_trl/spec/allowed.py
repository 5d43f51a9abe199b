"""Every name that a kernel may use. A path is spelled as in the cleaned text: `tl.load`, `libdevice.tanh`."""

from tfe_trl.terms import dtypes
from tfe_trl.terms.opcodes import Opcode


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _under(prefix: str, names: frozenset[str]) -> frozenset[str]:
    return frozenset(f"{prefix}.{name}" for name in names)


IMPORTS = {
    "math": "import math",
    "triton": "import triton",
    "tl": "import triton.language as tl",
    "libdevice": "from triton.language.extra import libdevice",
}

# The modules that may be named, and the name each has in the cleaned text.
MODULES = {
    "math": "math",
    "triton": "triton",
    "triton.language": "tl",
    "triton.language.extra.libdevice": "libdevice",
    "triton.language.extra.cuda.libdevice": "libdevice",
    "triton.language.extra.cuda.gdc": "tl.extra.cuda",
}

# What a name means when the source does not bind it.
IMPLICIT_IMPORTS = {
    "math": "math",
    "triton": "triton",
    "tl": "triton.language",
    "libdevice": "triton.language.extra.libdevice",
}

DTYPES = frozenset(f"tl.{row.triton}" for row in dtypes.DTYPES.values()) | _under(
    "tl", _words("uint8 uint16 uint32 uint64 float8e4b8 float8e4b15 float8e5b16")
)

# What Triton has, but is never paid. The prompt names all of it.
FORBIDDEN = """tl.inline_asm_elementwise tl.map_elementwise tl.device_print tl.static_print triton.constexpr_function
    triton.heuristics isinstance hasattr getattr""".split()
UNMODELLED_OPTIONS = ("volatile",)
UNMODELLED = {  # by their name in the prompt; allowed, since a constant condition may leave them out
    "atomic_*": _words("atomic_add atomic_and atomic_cas atomic_max atomic_min atomic_or atomic_xchg atomic_xor"),
    "rand*": _words("rand rand4x randint randint4x randn randn4x"),
    **{name: _words(name) for name in ("histogram", "dot_scaled", "umulhi")},
}
REMOVED_IN = {"tl.make_block_ptr": (3, 9)}

# Usable as `tl.sum(x)` and, where Triton has it, as `x.sum()`.
_OPERATIONS = _words("""
    abs add advance arange argmax argmin associative_scan assume bitonic_merge broadcast broadcast_to cast cat cdiv ceil
    clamp cos cumprod cumsum debug_barrier device_assert div_rn dot erf exp exp2 expand_dims fdiv flip floor fma full
    gather interleave join load load_tensor_descriptor log log2 make_block_ptr make_tensor_descriptor max
    max_constancy max_contiguous maximum min minimum mul multiple_of num_programs permute program_id ravel reduce
    reduce_or reshape rsqrt sigmoid sin softmax sort split sqrt sqrt_rn squeeze static_assert store
    store_tensor_descriptor sub sum swizzle2d topk trans unsqueeze view where xor_sum zeros
    zeros_like""").union(*UNMODELLED.values())

MODELLED_LIBDEVICE = sorted({name for opcode in Opcode for name in opcode.libdevice})
_LIBDEVICE = _words("""
    acos acosh asin asinh atan atan2 atanh brev cbrt clz copysign cosh cospi erfc erfcinv erfcx erfinv exp10 fast_cosf
    fast_sinf fast_tanf fast_tanhf fdim ffs finitef float2int_rn float_as_int float_as_uint hypot ilogb int2float_rn
    int_as_float isfinited isinf ldexp lgamma llrint llround log10 logb mul24 mulhi nearbyint nextafter normcdf
    normcdfinv popc rcbrt remainder rhypot rint round saturatef scalbn signbit sinh sinpi tan tgamma trunc
    uint_as_float""").union(
    MODELLED_LIBDEVICE,
    (
        f"{name}_{rounding}"
        for name in _words("add sub mul div rcp sqrt fma float2int int2float")
        for rounding in _words("rz rd ru")
    ),
)

MATH_CONSTANTS = _under("math", _words("pi e tau inf nan"))
MATH_FUNCTIONS = _under(
    "math", _words("sqrt exp exp2 expm1 log log2 log10 log1p pow sin cos tan tanh atan erf floor ceil fabs gcd")
)

LOOP_RANGES = _words("range tl.range tl.static_range")  # only as what a `for` runs over
BUILTINS = _words("float int len min max")
PATHS = (
    DTYPES
    | MATH_CONSTANTS
    | MATH_FUNCTIONS
    | _under("tl", _OPERATIONS | _words("constexpr pointer_type PropagateNan.ALL PropagateNan.NONE"))
    | _under(
        "tl.math", _words("abs ceil cos div_rn erf exp exp2 fdiv floor fma log log2 rsqrt sin sqrt sqrt_rn umulhi")
    )
    | _under("tl.extra.cuda", _words("gdc_wait gdc_launch_dependents"))
    | _under("libdevice", _LIBDEVICE)
    | _words("triton.cdiv triton.next_power_of_2")
)

# Attributes of tiles, types and constants. None of them leads to a module or to the compiler's own objects.
MEMBERS = _OPERATIONS | _words("""
    T to item logical_and logical_or dtype type shape numel value element_ty scalar primitive_bitwidth int_bitwidth
    itemsize fp_mantissa_width is_floating is_int is_int_signed is_int_unsigned is_bool is_ptr is_block is_fp8 is_fp16
    is_bf16 is_fp32 is_fp64 is_int8 is_int16 is_int32 is_int64 get_int_max_value get_int_min_value
    block_shape strides scatter""")

# Until a variable is assigned, Triton looks its name up among the module's names and then its own built-ins. So a
# variable with one of these names would be a way to reach what the name usually means. The cleaned text itself
# calls `float` to spell infinity.
RESERVED = frozenset(IMPORTS) | _words("float getattr hasattr isinstance list print range")

# The options of `triton.autotune` and `triton.Config` that may only have their usual value.
FIXED_OPTIONS = {"pre_hook": None, "post_hook": None, "maxnreg": None, "ir_override": None, "num_ctas": 1}
