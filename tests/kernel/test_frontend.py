import math
import re
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
import triton
from contracts import SPECS, corpus_cases

from tfe_trl.answer.kernel.refusals import InvalidKernel, UnsupportedKernel
from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.spec import limits
from tfe_trl.spec.solution import Candidate
from tfe_trl.triton_ir.frontend import lower, translate

TRITON = tuple(map(int, triton.__version__.split(".")[:2]))
SORTS = {"int": "[ib]", "bool": "b", "float": "f", "pointer": "p", "any": "."}


def ops(translation, name):
    return [op for op in translation.program.walk() if op.name == name]


def definer(translation, value):
    return next(op for op in translation.program.walk() if value in op.results)


def fit(values, sorts):
    letters = ("p" if x.pointer else "f" if x.is_float else "ib"[x.element == "i1"] for x in (v.type for v in values))
    return re.fullmatch("".join(re.sub(r"\w+", lambda word: SORTS[word[0]], sort) for sort in sorts), "".join(letters))


def assert_well_formed(program):
    def check(block, defined):
        defined = defined | set(block.arguments)
        for op in block.ops:
            assert op.line and set(op.operands) <= defined
            assert fit(op.operands, op.name.operands) and fit(op.results, op.name.results)
            for region in op.regions:
                check(region, defined)
            defined |= set(op.results)
        assert set(block.yields) <= defined

    check(program.body, set())
    assert [op.position for op in program.walk()] == list(range(len(list(program.walk()))))


def test_the_corpus_translates_but_for_its_introspection():
    refused = []
    for case in corpus_cases():
        try:
            kernel = read_kernel(Candidate.plain(case["spec"], case["source"]))
        except InvalidKernel:
            refused.append(case["label"])
            continue
        assert read_kernel(Candidate.plain(case["spec"], kernel.text)).text == kernel.text
        assert_well_formed(translate(kernel).program)
    assert set(refused) == {"trap"}


@pytest.mark.parametrize(
    "body",
    [
        "x = x.to(Y.dtype.element_ty).to(X.type.element_ty).to(x.dtype).cast(tl.float16, fp_downcast_rounding='rtz')",
        "x = x.sum(0) + x.abs().max() + tl.min(x[None, :]) + tl.argmax(x, 0) + x.shape[0] + x.numel",
        "x *= math.sqrt(2 / math.pi) * BLOCK**-0.5 * float('inf') * (1.0 / float(BLOCK))",
        "W: tl.constexpr = triton.next_power_of_2(BLOCK - 1) // 2\ny = tl.zeros([W, 2], dtype=x.dtype).T",
        "n = min(N, 4) + max(BLOCK, 3) + triton.cdiv(BLOCK, 3)\nsum = n if N > 2 and not N > 9 else -n\nmax_ = sum",
        "tl.static_assert(BLOCK % 2 == 0, 'even')\nassert N > 0\nif X is not None and x.dtype is tl.float32: x += 1",
        "a, b = [x * k for k in (1, 2)]\nshape: tl.constexpr = (2, BLOCK // 2)\ny = tl.reshape(a, shape)",
        "x = tl.softmax(x) + tl.cumsum(x, 0) + tl.math.exp2(x) + tl.fdiv(x, x) + tl.sqrt_rn(x) + x % 2.0",
        "x = libdevice.pow(x, 3) + libdevice.pow(x, 2.0) + libdevice.rcp_rn(x) + libdevice.isnan(x)",
        "x = tl.maximum(x, 0, propagate_nan=tl.PropagateNan.ALL) + tl.full([1], 1, tl.float32).item()",
        "for _ in tl.range(0, N, 2, num_stages=2, loop_unroll_factor=2, disable_licm=True):\n    x += 1",
        "tl.store(Y + i, tl.load(X + i, cache_modifier='.cg'), cache_modifier='.cs', eviction_policy='evict_first')",
        "if N > 1:\n    pass\nwhile N > 0:\n    pass\nfor j in range(N):\n    pass",
        "données = x.to(tl.int32, bitcast=True) >> 1\nn = X.to(tl.pointer_type(tl.int8))\ntl.full([2], 1, tl.int1)",
    ],
)
def test_ordinary_triton_is_modelled(translated, body):
    assert_well_formed(translated(body).program)


@pytest.mark.parametrize(
    "body",
    [
        "tl.atomic_add(Y + i, x.to(tl.bfloat16))",
        "tl.rand(1, i)",
        "tl.histogram(i, 32)",
        "tl.load(X + i, volatile=True)",
        "tl.store(Y + i, tl.reshape(x[None, :], [BLOCK], can_reorder=True))",
        "tl.sum(tl.reshape(x, [2, BLOCK // 2], can_reorder=True), 0)",
        "libdevice.fast_sinf(x)",
        "libdevice.div_rz(x, x)",
        "X.to(tl.int64)",
        "m = tl.zeros([16, 16], tl.float32); tl.dot(m, m, input_precision='bf16x3')",
        "tl.make_tensor_descriptor(Y, [N], [1], [BLOCK]).atomic_add([0], x.to(tl.bfloat16))",
    ],
)
def test_valid_triton_that_is_not_modelled_is_unsupported(translated, body):
    with pytest.raises(UnsupportedKernel) as refusal:
        translated(body)
    assert refusal.value.line == 5


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("x * 10**10**10", "bits"),
        ("x * (BLOCK.value << 10**12)", "bits"),
        ("(((BLOCK**9) ** 9) ** 9) ** 9", "bits"),
        ("[0] * 10**9", "items"),
        (f"t: tl.constexpr = [{'a' * 200!r}] * 200", "items"),
        ("'%0999999999d' % 1", "strings"),
        ("t = (x, x)\nfor _ in tl.static_range(99): t = (t, t)", "items"),
        ("for _ in tl.static_range(10**9): pass", "Unrolled"),
        ("for _ in tl.range(N, loop_unroll_factor=10**6): x += 1", "Unrolled"),
        ("tl.zeros([1024, 1024], tl.float32)", "elements"),
        ("x" + " + x" * 100, "nested"),
        ("".join(f"{' ' * depth}while N > 0:\n" for depth in range(9)) + " " * 9 + "pass", "Loops are nested"),
        ("if N > 1:\n    if N > 2:\n        return\n" * 30, "operations"),
        ("".join(f"v{n} = x\n" for n in range(999)) + "for j in tl.static_range(500):\n if N > j: pass", "Unrolled"),
        ("launch: tl.constexpr = tl.zeros[(1,)]", "indexed"),
    ],
    ids=lambda text: text[:30],
)
def test_past_a_limit_is_invalid(translated, body, said):
    with pytest.raises(InvalidKernel, match=said):
        translated(body)


def test_code_that_would_take_minutes_to_compile_is_invalid(translated):
    body = "y = tl.load(X + tl.arange(0, 65536))\nfor _ in tl.static_range(200):\n    y *= y\ntl.store(Y, tl.sum(y))"
    with pytest.raises(InvalidKernel, match="more warps"):
        lower(translated(body))


def test_the_docs_state_every_limit():
    pages = [(Path(__file__).parents[2] / "docs" / name).read_text() for name in ("kernels.md", "programs.md")]
    sections = " ".join(page[page.index("## Limits") :].split("\n## ")[0] for page in pages)
    stated = set(re.findall(r"\d[\d,]*\d|\d", sections))
    assert {f"{value:,}" for name, value in vars(limits).items() if name.startswith("MAX_")} <= stated


@pytest.mark.parametrize(
    ("status", "log", "raised"),
    [
        (255, "ptxas fatal   : (C7602) Insufficient registers (64) to compile instruction", InvalidKernel),
        (255, "ptxas fatal   : Memory allocation failure", OSError),
        (255, "ptxas fatal   : Output file 'k.o' could not be opened", OSError),
        (255, "", OSError),
        (-9, "", OSError),
    ],
)
def test_an_assembler_that_the_machine_let_down_gives_no_verdict(
    translated, monkeypatch, tmp_path, status, log, raised
):
    def assemble(command, stderr, **_):
        Path(stderr.name).write_text(log)
        raise subprocess.CalledProcessError(status, command)

    translation = translated("tl.store(Y + i, x)")
    lower(translation)  # Triton asks for the assembler's version once
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", assemble)
    with pytest.raises(raised):
        lower(translation)


def test_code_that_is_skipped_again_and_again_is_invalid(translated):
    helper = "@triton.jit\ndef skips(j: tl.constexpr):\n    if j < 0:\n" + f"        {'a' * 200} = j\n" * 200
    with pytest.raises(InvalidKernel, match="characters"):
        translated("for j in tl.static_range(99): skips(j)", helper)


def test_a_helpers_parameters_may_have_defaults(translated):
    helper = "@triton.jit\ndef scaled(x, by=3.0, TWICE: tl.constexpr = False):\n    return x * by * by if TWICE else x"
    assert len(ops(translated("scaled(x); scaled(x, TWICE=True)", helper), "mulf")) == 2


def test_endless_recursion_is_invalid(translated):
    with pytest.raises(InvalidKernel, match="Calls are nested"):
        translated("deeper(0)", "@triton.jit\ndef deeper(n: tl.constexpr):\n    deeper(n + 1)")


def test_a_compile_error_has_the_reason_and_the_users_line(translated):
    with pytest.raises(InvalidKernel, match="power of 2") as refusal:
        translated("helper()", "# a comment\n\n@triton.jit\ndef helper():\n\n    return tl.zeros([3], tl.float32)")
    assert refusal.value.line == 6
    assert "/" not in str(refusal.value)


def test_an_error_that_only_mlir_finds_is_explained_and_not_printed(translated, capfd):
    with pytest.raises(InvalidKernel, match="must be 1-bit") as refusal:
        translated("\ntl.load(X + i, mask=i)")
    assert refusal.value.line == 6
    assert capfd.readouterr() == ("", "")


def test_operations_have_the_line_of_the_source(translated):
    translation = translated(
        "\n# why\ny = helper(x)\ntl.store(Y, tl.sum(y))", "@triton.jit\ndef helper(x):\n  return x.exp()"
    )
    assert [ops(translation, name)[0].line for name in ("exp", "load", "reduce", "addf", "store")] == [3, 7, 11, 11, 11]


def test_the_digest_ignores_names_and_comments_and_nothing_else(translated):
    def digest(name, note, factor):
        top = f"@triton.jit\ndef {name}(v{name}, s: tl.constexpr):  # {name}\n    return v{name} * {factor}"
        translation = translated(f"tl.store(Y + i, {name}(x, {note!r}))", top)
        assert len(ops(translation, "mulf")) == len(ops(translation, "store")) == 1
        return translation.digest

    assert digest("f", "", 2.0) == digest("loc", '"(%0) {\n tt.return\n } @f0 \\', 2.0) != digest("f", "", 2.000001)


def test_constants_are_exact_in_their_type(translated):
    body = "x * 0.1; x.to(tl.bfloat16) * 0.044715; x + float('-inf'); x * 1e-40\n"
    body += "x.to(tl.float64) * 0.1; i.to(tl.uint8) + 255"
    constants = {(op.results[0].type.element, op.attrs["value"]) for op in ops(translated(body), "constant")}
    single = [struct.unpack("f", struct.pack("f", value))[0] for value in (0.1, 1e-40, -math.inf)]
    assert constants >= {*(("f32", value) for value in single), ("bf16", 183 / 4096), ("f64", 0.1), ("i8", -1)}


def test_an_operation_says_whether_it_comes_from_libdevice(translated):
    translation = translated("x / x; libdevice.div_rn(x, x); libdevice.rcp_rn(x); tl.div_rn(x, x)")
    assert [op.attrs.get("libdevice", False) for op in ops(translation, "divf")] == [False, True, True, False]


def test_an_early_return_nests_what_follows(translated):
    top = "@triton.jit\ndef pick(x, n):\n    if n > 1:\n        return x\n    return x * x"
    translation = translated("if N == 0:\n    return\ntl.store(Y + i, pick(x, N))", top)
    assert_well_formed(translation.program)
    outer, inner = ops(translation, "if")
    assert outer.regions[0].ops == () and outer.regions[1].ops[-1].name == "store"
    assert [definer(translation, arm.yields[0]).name for arm in inner.regions] == ["convertf", "mulf"]


def test_a_hint_stands_where_its_value_is_defined(translated):
    translation = translated("if N < 0:\n    tl.max_contiguous(i, 4)\nm = tl.multiple_of(i[:, None], [8, 1])")
    first, second = ops(translation, "hint")
    assert translation.program.body.ops[1] is first and first.operands == ops(translation, "arange")[0].results
    assert first.attrs == {"claim": "contiguity", "values": (4,)}
    assert second.attrs == {"claim": "divisibility", "values": (8, 1)}


def test_hints_on_a_loops_counter_and_carried_value_are_kept(translated):
    body = "n = 0\nfor j in range(0, N, 4):\n    tl.multiple_of(j, 4)\n    n = tl.multiple_of(n, 2) + 2"
    (loop,) = ops(translation := translated(body), "for")
    counter, carried = loop.regions[0].arguments
    hints = {op.operands[0]: op.attrs["values"] for op in ops(translation, "hint")}
    assert (hints[counter], hints[carried]) == ((4,), (2,))
    backwards = translated("for j in range(N, 0, -4):\n    tl.store(Y + tl.multiple_of(j, 4), 0.0)")
    assert ops(backwards, "hint")[0].operands[0] is ops(backwards, "addptr")[-1].operands[1]


@pytest.mark.parametrize(
    ("arguments", "undefined_if"),
    [("0.0, 6.0", []), ("-6.0, 6.0", ["uno"]), ("6.0, 0.0", ["ugt"]), ("-x, x", ["ugt", "uno"])],
)
def test_a_clamp_is_undefined_where_its_lowerings_differ(translated, arguments, undefined_if):
    translation = translated(f"tl.clamp(x, {arguments})")
    assert [op.attrs["predicate"] for op in ops(translation, "cmpf")] == undefined_if
    assert ops(translation, "minnumf")[0].operands[0] is ops(translation, "maxnumf")[0].results[0]


def test_block_pointers_are_pointers_and_masks_where_triton_has_them(translated):
    body = (
        "p = tl.make_block_ptr(X, (N,), (1,), (0,), (BLOCK,), (0,))\nfor _ in range(2):\n"
        "    x += tl.load(p, boundary_check=(0,), padding_option='zero')\n    p = tl.advance(p, (BLOCK,))"
    )
    if TRITON >= (3, 9):
        with pytest.raises(InvalidKernel, match="removed"):
            translated(body)
    else:
        translation = translated(body)
        assert_well_formed(translation.program)
        assert len(ops(translation, "load")[-1].operands) == 3
        assert lower(translation)["binary_bytes"] > 0


def test_lowering_gives_facts_again_and_again_and_leaves_no_file(translated, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    translation = translated("tl.store(Y, tl.sum(x))")
    facts = lower(translation)
    assert facts["shared_bytes"] > 0 and facts["binary_bytes"] > 0
    assert lower(translation) == facts
    assert not list(tmp_path.iterdir())


SQUARE = "k = tl.arange(0, 32)\na = tl.load(X + k[:, None] * 32 + k).to(tl.float32)\nat = Y + k[:, None] * 32 + k\n"
PRODUCTS = "tl.sum(a[:, :, None] * a[None, :, :], 1)"


@pytest.mark.parametrize("value", [PRODUCTS, f"tl.dot(a, a) * {PRODUCTS}"])
def test_a_dot_that_the_compiler_makes_up_is_unsupported(translated, value):
    with pytest.raises(UnsupportedKernel, match="tf32"):
        lower(translated(f"{SQUARE}tl.store(at, {value})"))


def test_a_dot_that_is_unrolled_is_not_made_up(translated):
    loop = "for _ in tl.range(N, loop_unroll_factor=2):\n    a = tl.dot(a, a)\n"
    assert lower(translated(f"{SQUARE}{loop}tl.store(at, a + tl.sum(a, 0))"))["shared_bytes"] > 0


def test_too_much_shared_memory_is_invalid():
    source = """@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    r, k = tl.arange(0, 64), tl.arange(0, 256)
    total = tl.zeros([64, 64], tl.float32)
    for j in tl.range(N, num_stages=5):
        a = tl.load(X + j * 256 + r[:, None] * 256 + k)
        total = tl.dot(a, tl.load(X + j * 64 + k[:, None] * 64 + r), total)
    tl.store(Y + r[:, None] * 64 + r, total)"""
    with pytest.raises(InvalidKernel, match="shared memory"):
        lower(translate(read_kernel(Candidate.plain(SPECS["gelu"], source))))
