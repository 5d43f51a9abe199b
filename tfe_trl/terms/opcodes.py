"""The one table of the operations of a `Program`, from which the names that a kernel may call follow too.

Operands of a lanewise operation all have the result's shape. Integers are signless, as in TTIR, and a bool is one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import StrEnum

# Groups. A row adds itself to those that it names.
VIEWS: set[Opcode] = set()  # the lanes of one tile, in another shape
LAYOUT: set[Opcode] = set()  # the views, and what else moves lanes without looking at them
INTEGER: set[Opcode] = set()  # lanewise, from integers to an integer
BITWISE: set[Opcode] = set()
SHIFTS: set[Opcode] = set()
DIVISIONS: set[Opcode] = set()  # of integers, with the remainders
EXACT: set[Opcode] = set()  # lanewise, from floats to a float that needs no rounding
ROUNDED: set[Opcode] = set()  # lanewise, from floats to a rounded float
EXTREMA: set[Opcode] = set()
COMPARISONS: set[Opcode] = set()
CASTS: set[Opcode] = set()  # the same number in another dtype, as far as that can hold it
CONTROL: set[Opcode] = set()  # its regions run as the program's own steps
# Effects, for which an operation matters even if nothing uses its results.
ACCESSES: set[Opcode] = set()  # reads or writes memory
WRITES: set[Opcode] = set()  # the accesses that change it
BARRIERS: set[Opcode] = set()  # orders accesses
CLAIMS: set[Opcode] = set()  # must be true
PARTIAL: set[Opcode] = set()  # lanewise, and not defined for some operands
LOOPS: set[Opcode] = set()  # may not end


class Opcode(StrEnum):
    """A row is: name, signature, groups and effects, names in TTIR, and functions of libdevice with their symbols.

    In a signature, `?` marks what may be left out and `*` any number. A row's comment gives the `Op.attrs`.
    A call of libdevice also has the attr `libdevice`, since Triton links that library with subnormals flushed to zero.
    """

    operands: tuple[str, ...]  # their sorts: int, bool, float, pointer or any
    results: tuple[str, ...]
    ttir: tuple[str, ...]
    libdevice: Mapping[str, str]

    def __new__(
        cls,
        name: str,
        signature: str = "",
        groups: Iterable[set[Opcode]] = (),
        ttir: str = "",
        libdevice: Mapping[str, str] = {},
    ) -> Opcode:
        row = str.__new__(cls, name)
        row._value_, row.ttir, row.libdevice = name, tuple(ttir.split()), libdevice
        row.operands, row.results = (tuple(side.split()) for side in signature.split("->"))
        for group in groups:
            group.add(row)
        return row

    CONSTANT = "constant", "-> any", (), "arith.constant"  # value: signed, 0 or 1 for a bool, or the exact float
    POISON = "poison", "-> any", (), "ub.poison"  # an undefined value
    PROGRAM_ID = "program_id", "-> int", (), "tt.get_program_id"  # axis
    NUM_PROGRAMS = "num_programs", "-> int", (), "tt.get_num_programs"  # axis
    ARANGE = "arange", "-> int", (), "tt.make_range"  # start

    SPLAT = "splat", "any -> any", [LAYOUT, VIEWS], "tt.splat"
    BROADCAST = "broadcast", "any -> any", [LAYOUT, VIEWS], "tt.broadcast"
    RESHAPE = "reshape", "any -> any", [LAYOUT, VIEWS], "tt.reshape tt.unsplat"  # in row-major order
    EXPAND_DIMS = "expand_dims", "any -> any", [LAYOUT, VIEWS], "tt.expand_dims"  # axis
    TRANS = "trans", "any -> any", [LAYOUT, VIEWS], "tt.trans"  # order: axis i is the operand's axis order[i]
    JOIN = "join", "any any -> any", [LAYOUT], "tt.join"  # along a new last axis
    SPLIT = "split", "any -> any any", [LAYOUT], "tt.split"
    GATHER = "gather", "any int -> any", (), "tt.gather"  # axis; shaped as the indices, which must be in range
    SELECT = "select", "bool any any -> any", (), "arith.select"  # the condition may be a scalar

    ADDI = "addi", "int int -> int", [INTEGER], "arith.addi"
    SUBI = "subi", "int int -> int", [INTEGER], "arith.subi"
    MULI = "muli", "int int -> int", [INTEGER], "arith.muli"
    ABSI = "absi", "int -> int", [INTEGER], "math.absi", {"abs": "abs llabs"}
    DIVSI = "divsi", "int int -> int", [INTEGER, DIVISIONS, PARTIAL], "arith.divsi"
    DIVUI = "divui", "int int -> int", [INTEGER, DIVISIONS, PARTIAL], "arith.divui"
    REMSI = "remsi", "int int -> int", [INTEGER, DIVISIONS, PARTIAL], "arith.remsi"
    REMUI = "remui", "int int -> int", [INTEGER, DIVISIONS, PARTIAL], "arith.remui"
    ANDI = "andi", "int int -> int", [INTEGER, BITWISE], "arith.andi"
    ORI = "ori", "int int -> int", [INTEGER, BITWISE], "arith.ori"
    XORI = "xori", "int int -> int", [INTEGER, BITWISE], "arith.xori"
    SHLI = "shli", "int int -> int", [INTEGER, SHIFTS, PARTIAL], "arith.shli"
    SHRSI = "shrsi", "int int -> int", [INTEGER, SHIFTS, PARTIAL], "arith.shrsi"
    SHRUI = "shrui", "int int -> int", [INTEGER, SHIFTS, PARTIAL], "arith.shrui"
    MINSI = "minsi", "int int -> int", [INTEGER, EXTREMA], "arith.minsi"
    MAXSI = "maxsi", "int int -> int", [INTEGER, EXTREMA], "arith.maxsi"
    MINUI = "minui", "int int -> int", [INTEGER, EXTREMA], "arith.minui"
    MAXUI = "maxui", "int int -> int", [INTEGER, EXTREMA], "arith.maxui"
    CMPI = "cmpi", "int int -> bool", [INTEGER, COMPARISONS], "arith.cmpi"  # predicate: eq, ne, or such as slt and uge

    NEGF = "negf", "float -> float", [EXACT], "arith.negf"
    ABSF = "absf", "float -> float", [EXACT], "math.absf", {"abs": "fabsf fabs"}
    FLOOR = "floor", "float -> float", [EXACT], "math.floor", {"floor": "floorf floor"}
    CEIL = "ceil", "float -> float", [EXACT], "math.ceil", {"ceil": "ceilf ceil"}
    MAXNUMF = "maxnumf", "float float -> float", [EXACT, EXTREMA], "arith.maxnumf"  # drops a NaN, as does the next
    MINNUMF = "minnumf", "float float -> float", [EXACT, EXTREMA], "arith.minnumf"
    MAXIMUMF = "maximumf", "float float -> float", [EXACT, EXTREMA], "arith.maximumf"
    MINIMUMF = "minimumf", "float float -> float", [EXACT, EXTREMA], "arith.minimumf"
    ADDF = "addf", "float float -> float", [ROUNDED], "arith.addf", {"add_rn": "fadd_rn dadd_rn"}
    SUBF = "subf", "float float -> float", [ROUNDED], "arith.subf", {"sub_rn": "fsub_rn dsub_rn"}
    MULF = "mulf", "float float -> float", [ROUNDED], "arith.mulf", {"mul_rn": "fmul_rn dmul_rn"}
    DIVF = (
        "divf", "float float -> float", [ROUNDED], "arith.divf tt.precise_divf",
        {"div_rn": "fdiv_rn ddiv_rn", "rcp_rn": "frcp_rn drcp_rn"},
    )  # fmt: skip
    # For 2^126 < |b| < 2^128 it gives 0, or NaN if a is infinite.
    FAST_DIVF = "fast_divf", "float float -> float", [ROUNDED], "tt.approx_divf", {"fast_dividef": "fast_fdividef"}
    REMF = "remf", "float float -> float", [ROUNDED], "arith.remf", {"fmod": "fmodf fmod"}
    POWF = "powf", "float float -> float", [ROUNDED], "", {"pow": "powf pow powif powi", "fast_powf": "fast_powf"}
    FMA = "fma", "float float float -> float", [ROUNDED], "math.fma", {"fma": "fmaf fma", "fma_rn": "fmaf_rn fma_rn"}
    # `tl.exp` compiles to `fast_expf`. Fast powers and tens are translated as the GPU runs them, by EXP2 and LOG2.
    EXP = "exp", "float -> float", [ROUNDED], "math.exp", {"exp": "expf exp", "fast_expf": "fast_expf"}
    EXP2 = "exp2", "float -> float", [ROUNDED], "math.exp2", {"exp2": "exp2f exp2", "fast_exp10f": "fast_exp10f"}
    EXPM1 = "expm1", "float -> float", [ROUNDED], "", {"expm1": "expm1f expm1"}
    LOG = "log", "float -> float", [ROUNDED], "math.log", {"log": "logf log", "fast_logf": "fast_logf"}
    LOG2 = (
        "log2", "float -> float", [ROUNDED], "math.log2",
        {"log2": "log2f log2", "fast_log2f": "fast_log2f", "fast_log10f": "fast_log10f"},
    )  # fmt: skip
    LOG1P = "log1p", "float -> float", [ROUNDED], "", {"log1p": "log1pf log1p"}
    SQRT = (
        "sqrt", "float -> float", [ROUNDED], "math.sqrt tt.precise_sqrt",
        {"sqrt": "sqrtf sqrt", "sqrt_rn": "fsqrt_rn dsqrt_rn"},
    )  # fmt: skip
    RSQRT = "rsqrt", "float -> float", [ROUNDED], "math.rsqrt", {"rsqrt": "rsqrtf rsqrt", "rsqrt_rn": "frsqrt_rn"}
    TANH = "tanh", "float -> float", [ROUNDED], "", {"tanh": "tanhf tanh"}
    ERF = "erf", "float -> float", [ROUNDED], "math.erf", {"erf": "erff erf"}
    SIN = "sin", "float -> float", [ROUNDED], "math.sin", {"sin": "sinf sin"}
    COS = "cos", "float -> float", [ROUNDED], "math.cos", {"cos": "cosf cos"}
    # predicate: ord, uno, or such as oeq and ult
    CMPF = "cmpf", "float float -> bool", [COMPARISONS], "arith.cmpf", {"isnan": "isnanf isnand"}

    EXTSI = "extsi", "int -> int", [INTEGER, CASTS], "arith.extsi"
    EXTUI = "extui", "int -> int", [INTEGER, CASTS], "arith.extui"
    TRUNCI = "trunci", "int -> int", [INTEGER, CASTS], "arith.trunci"
    SITOFP = "sitofp", "int -> float", [CASTS], "arith.sitofp"
    UITOFP = "uitofp", "int -> float", [CASTS], "arith.uitofp"
    FPTOSI = "fptosi", "float -> int", [CASTS, PARTIAL], "arith.fptosi"
    FPTOUI = "fptoui", "float -> int", [CASTS, PARTIAL], "arith.fptoui"
    CONVERTF = "convertf", "float -> float", [CASTS], "arith.extf arith.truncf tt.fp_to_fp"  # rounding: rtne or rtz
    BITCAST = "bitcast", "any -> any", (), "arith.bitcast tt.bitcast"  # between numbers of one width, or pointers

    ADDPTR = "addptr", "pointer int -> pointer", (), "tt.addptr"  # the offset is signed, and counts elements
    # A descriptor's access has the attrs offsets and extents, which are values.
    LOAD = "load", "pointer bool? any? -> any", [ACCESSES], "tt.load"  # with a mask, and what masked lanes get
    STORE = "store", "pointer any bool? ->", [ACCESSES, WRITES], "tt.store"
    # combines: fadd, max or min, of floats; no result. Optimised code may have max, min, umax or umin of their bits.
    ATOMIC = "atomic", "pointer any bool? ->", [ACCESSES, WRITES], "tt.atomic_rmw"
    BARRIER = "barrier", "->", [BARRIERS], "gpu.barrier ttg.barrier"
    ASSUME = "assume", "bool ->", [CLAIMS], "llvm.intr.assume"  # rule, if it is the hardware's: in words
    HINT = "hint", "any ->", [CLAIMS]  # claim: divisibility, contiguity or constancy; values: one for each axis

    DOT = "dot", "any any any -> any", (), "tt.dot"  # a·b + c, 2-D or batched; precision: ieee, tf32 or tf32x3
    REDUCE = "reduce", "any* -> any*", (), "tt.reduce"  # axis; a region from scalars (left..., right...) to scalars
    SCAN = "scan", "any* -> any*", (), "tt.scan"  # axis, reverse; a region as for `reduce`
    IF = "if", "bool -> any*", [CONTROL], "scf.if"  # two regions without arguments; returns, if each ends a function
    # From (lower, upper, step, initial...), with a region from (counter, carried...) to carried.
    # Maybe unroll, stages, flatten and warp_specialize.
    FOR = "for", "int int int any* -> any*", [CONTROL, LOOPS], "scf.for"
    # Regions from carried to (condition, passed...), and from passed to carried. The results are those passed.
    WHILE = "while", "any* -> any*", [CONTROL, LOOPS], "scf.while"


EFFECTS = ACCESSES | BARRIERS | CLAIMS | PARTIAL | LOOPS
