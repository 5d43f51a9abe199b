"""A launcher is read as Python would run it, or not at all. Each case shows in the tile of its launch."""
# ruff: noqa: E501 (a case is one line)

import re
from pathlib import Path

import pytest
from binding.kernels import NORM
from binding.library import HEAD, LAUNCH, UTILS, norms, write

from tfe_trl.answer.binding.modules import Module
from tfe_trl.answer.binding.places import Refusal
from tfe_trl.answer.launcher.calling import Launcher, plan_launcher
from tfe_trl.spec import get

UNTILED = LAUNCH.replace(", TILE=tile_for(width)", "")
UNJITTED = NORM.replace("@triton.jit\n", "")
TUNED = {
    "launch": UNTILED,
    "top": "CONFIGS = [triton.Config({'TILE': 1024})]",
    "decorators": "@triton.autotune(CONFIGS, [])",
}


def tiles(source, launcher="rms_norm", **others):
    """In every reading, or else why there are none."""
    file = write(source, **others)
    readings = plan_launcher(Launcher(Module(file, source), launcher), get("m:smol_norm")).readings
    for refusal in (reading for reading in readings if isinstance(reading, Refusal)):
        return str(refusal)
    return {int(re.search(r"TILE=(\d+)", planned.call)[1]) for reading in readings for planned in reading}


def tiled(expression, top="", before="", **parts):
    return norms(before + LAUNCH.replace("tile_for(width)", expression), top, **parts)


def as_python_runs(top, expression):
    names = {}
    exec(f"{HEAD}{top}\nresult = {expression}", names)
    return names["result"]


MANAGER = "import contextlib\n@contextlib.contextmanager\ndef scope():\n"
PYTHON = [
    ("A = 1\ndef f():\n    x = A\n    return x\nB = f()\nA = 2", "B * 10 + f()"),
    ("def twice(f):\n    return lambda x: f(f(x))\n@twice\n@twice\ndef g(x):\n    return x + 1", "g(0)"),
    (
        "def plus(n):\n    def on(f):\n        return lambda: f() * 10 + n\n    return on\n@plus(1)\n@plus(2)\ndef g():\n    return 3",
        "g()",
    ),
    (
        "def f():\n    try:\n        return 1\n    except Exception:\n        return 2\n    else:\n        return 3",
        "f()",
    ),
    (
        "def f():\n    try:\n        x = 1\n    except Exception:\n        x = 2\n    else:\n        x += 4\n    finally:\n        x *= 3\n    return x",
        "f()",
    ),
    ("def f():\n    try:\n        return 1\n    finally:\n        return 2", "f()"),
    (
        MANAGER
        + "    yield\n    return 5\ndef f():\n    for i in range(9):\n        with scope(), scope():\n            if i == 3:\n                return i\n    return 7",
        "f()",
    ),
    (
        "T = {torch.half: 2, (9, 0): 3, None: 4}",
        "T[torch.float16] * 100 + T.get((9, 0)) * 10 + T.get(1, 5) + (None in T)",
    ),
    ("T = {k: v * 2 for k, v in {'a': 1, 'b': 2}.items()}", "sum(T.values()) + len([k for k in T])"),
    ("import operator", "functools.reduce(operator.mul, [2, 3], 4) + functools.partial(max, 5)(2) + operator.ge(1, 2)"),
    ("", "sorted([(1, 5), (2, 6), (1, 7)], key=lambda x: x[0], reverse=True)[1][1]"),
    (
        "from packaging.version import parse",
        "sum([parse('3.10') > parse('3.9.1'), 2 * (parse('3.0') == parse('3')), 4 * (parse('2+cpu') > parse('2'))])",
    ),
    ("", "int(triton.__version__.split('.')[1]) + hasattr(tl, 'dot') + 2 * hasattr(tl, 'no_such')"),
    (
        "@functools.lru_cache(maxsize=None)\ndef f(n):\n    assert (x < 0 for x in [n])\n    return n + 1",
        "f(1) + (type(f(2)) is int) + (type(True) is int)",
    ),
    ("", "int(os.environ.get('NOT_SET_ANYWHERE', '8')) + (os.getenv('NOT_SET_ANYWHERE') is None)"),
    ("@torch.no_grad\ndef f():\n    from math import prod\n    return prod([2, 3]) + ((9, 0) >= (8, 9))", "f()"),
    ("def plus(ns):\n    def on(f):\n        n = ns[0]\n        return lambda: f() + n\n    return on\n@plus([4])\ndef g():\n    return 3", "g()"),
    ("if hasattr(tl, 'dot'):\n    N = 1\nelse:\n    N = tl.no_such", "N"),
]


@pytest.mark.parametrize(("top", "expression"), PYTHON)
def test_as_python_runs(top, expression):
    assert tiles(tiled(expression, top)) == {as_python_runs(top, expression)}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (tiled("8 if torch.version.hip else torch.cuda.get_device_capability()[0]"), {9}),
        (tiled("triton.runtime.driver.active.get_current_target().arch"), {90}),
        (tiled("N", "try:\n    import fast\n    N = 1\nexcept ImportError:\n    N = 2"), {1, 2}),
        (
            tiled(
                "1 if f is None else 2", "try:\n    from .utils import packed as f\nexcept ImportError:\n    f = None"
            ),
            {1, 2},
        ),
        (norms(kernel=UNJITTED, end="rms = triton.jit(rms, do_not_specialize=['width'])"), {1024}),
        (norms(UNTILED, end="rms = triton.heuristics({'TILE': lambda args: 2048})(rms)"), {2048}),
        (
            norms(
                UNTILED,
                "def tuned(*sizes):\n    return triton.autotune([triton.Config({'TILE': n}) for n in sizes], [])",
                "@tuned(1, 2)",
            ),
            {1, 2},
        ),
        (norms(**TUNED, end="def unused():\n    return len(CONFIGS)\nprint(einops.version)"), {1024}),
        (tiled("LEAST", before="from .utils import LEAST\n"), {64}),
        (tiled("1 + (x.device == GPU)", "GPU = triton.runtime.driver.active.get_active_torch_device()"), {2}),
        (tiled("4, maxnreg=64, enable_fp_fusion=False"), {4}),
    ],
)
def test_is_read(source, expected):
    assert tiles(source) == expected


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (norms(decorators="@einops.fast"), "`einops` is not modelled"),
        (norms(top="class Wrapped:\n    pass", decorators="@Wrapped"), "no plain `torch.autograd.Function`"),
        (
            norms(**TUNED | {"decorators": "@triton.autotune(CONFIGS, [], prune_configs_by={'top_k': 1})"}),
            "prune_configs_by",
        ),
        (norms(**TUNED | {"decorators": "@triton.autotune(CONFIGS, [], do_bench=tile_for)"}), "do_bench"),
        (tiled("get()", "def make():\n    n = [1]\n    return lambda: n[0], n\nget, held = make()\nheld[0] = 2"), "`n` may have changed"),
        (tiled("get()", "def make():\n    n = 1\n    def put():\n        nonlocal n\n        n = 2\n    return lambda: n, put\nget, put = make()\nput()"), "`nonlocal`"),
        (tiled("A[-1]", "A = B = [1]\nB.append(2)"), "may change `A`"),
        (tiled("f()", "def f():\n    try:\n        from .utils import LEAST\n    except ImportError:\n        return 1\n    return LEAST"), "not modelled"),
        (tiled("4, launch_pdl=True"), "at this value"),
        (tiled("torch.cuda.get_device_properties(0).multi_processor_count + 1"), "only numbers"),
        (
            tiled(
                "f()",
                "def f():\n    try:\n        return torch.no_such and 1\n    except AttributeError:\n        return 2",
            ),
            "not modelled",
        ),
        (tiled("f()", "def f():\n    return 1\n    yield"), "generator"),
        (tiled("4", MANAGER + "    return\n    yield", "with scope():\n    pass\n"), "does not yield"),
        (tiled("4", MANAGER + "    yield\n    yield", "with scope():\n    pass\n"), "yield"),
        (tiled("f()", "N = 1\ndef f():\n    return N\n    (N := 2)"), "`:=`"),
        (tiled("sum(ITEMS)", "ITEMS = reversed([1, 2])"), "unused iterator"),
        (tiled("len(KEPT)", "KEPT = torch.empty(4, device='cuda')"), "may make a tensor"),
        (tiled("len(f())", "@functools.cache\ndef f():\n    return torch.empty(4, device='cuda')"), "makes a tensor"),
        (
            tiled(
                "f()",
                "def make():\n    seen = []\n    def f():\n        seen.append(1)\n        return len(seen)\n    return f\nf = make()",
            ),
            "may be shared",
        ),
    ],
)
def test_is_not_read(source, reason):
    assert reason in tiles(source)


CHANGES = [
    "def later():\n    global rms",
    "globals()['rms'] = None",
    "import sys\nsetattr(sys.modules[__name__], 'rms', None)",
    "other = CONFIGS\nother.pop()",
    "einops.extend(CONFIGS)",
    "for config in CONFIGS:\n    config.kwargs['TILE'] = 2",
    "def setup():\n    found = CONFIGS\n    found.pop()\nsetup()",
    "einops.retune(rms)",
    "for kernel in (rms,):\n    kernel.configs = []",
    "alias = rms\nalias.configs = []",
    "torch.empty_like = torch.zeros_like",
]
CHANGES_ELSEWHERE = [
    "from lib import norms\nnorms.rms = None",
    "import lib.utils\ndef later():\n    lib.utils.on_device_of, x = None, 1",
    "from . import norms as n\nsetattr(n, 'rms', None)",
    "from .norms import CONFIGS as found\nfound.pop()",
    "from .norms import CONFIGS\nCONFIGS += [None]",
    "from .norms import *\nCONFIGS[0] = None",
    "from .norms import rms\nrms.configs.pop()",
    "from . import norms\nnorms.rms.configs = []",
]


@pytest.mark.parametrize(("here", "elsewhere"), [(x, "") for x in CHANGES] + [("", x) for x in CHANGES_ELSEWHERE])
def test_code_that_is_not_reached_may_not_change_what_is(here, elsewhere):
    assert re.search("may change|is changed", tiles(norms(**TUNED, end=here), patch=elsewhere))


def test_an_autograd_function_must_be_as_it_is_written():
    assert tiles(norms(), "Norm") == {1024}
    assert "is changed" in tiles(norms(end="Norm.forward = None"), "Norm")
    assert "changes how" in tiles(norms().replace("def backward", "def setup_context"), "Norm")


def test_a_variable_that_the_package_sets_is_not_taken_as_unset():
    source = tiled("int(os.getenv('LIB_TILE', '4'))")
    assert tiles(source, patch="import os\nos.environ['OTHER'] = os.environ['LIB_TILE']") == {4}
    assert "`LIB_TILE`" in tiles(source, patch="import os\nos.environ.setdefault('LIB_TILE', '8')")


def gems(launch=UNTILED, decorators="", kernel=NORM):
    """Only the import paths and the format of the configs are those of FlagGems."""
    top = "from flag_gems import runtime\nfrom flag_gems.utils.libentry import libentry, libtuner"
    heuristics = "def tile(args):\n    return 2 * args['width']\nHEURISTICS_CONFIGS = {'norm': {'TILE': tile}}"
    files = {
        "utils__libentry": "libentry = libtuner = load()",
        "runtime__backend___nvidia__heuristics_config_utils": heuristics,
    }
    write("", "flag_gems", **files)
    Path("flag_gems/utils/__init__.py").write_text(UTILS)
    Path("flag_gems/runtime/__init__.py").write_text("get_tuned_config = get_heuristic_config = load()")
    Path("flag_gems/runtime/backend/_nvidia/tune_configs.yaml").write_text(
        "norm:\n- {gen: true, param_map: {META: {TILE: sizes}, num_warps: [4, 8]}, sizes: [1, 2]}\n- {META: {TILE: 4}}"
    )
    return tiles(norms(launch, top, decorators, kernel), package="flag_gems")


def test_the_decorators_of_flag_gems():
    assert gems(decorators="@libentry()\n@libtuner(runtime.get_tuned_config('norm'), [], strategy='log')") == {1, 2, 4}
    assert gems(decorators="@libentry()\n@triton.heuristics(runtime.get_heuristic_config('norm'))") == {1152}
    assert "cannot be read" in gems(decorators="@libtuner(runtime.get_tuned_config('other'), [])")
    assert "not known with" in gems(decorators="@libtuner(runtime.get_tuned_config('norm'), [], policy='own')")
    assert "only running" in gems(decorators="@libtuner(runtime.get_tuned_config('norm'), [])\n@libentry()")


def test_a_replayed_launch_must_not_differ_from_the_first():
    by_shape = "@triton.heuristics({'TILE': lambda args: args['x'].shape[1]})"
    assert gems(decorators=by_shape) == {576}
    assert "has no known value" in gems(decorators=f"@libentry()\n{by_shape}")
    kernel, launch = NORM.replace("tl.constexpr", "tl.constexpr = 8"), LAUNCH.replace("(rows,)", "lambda meta: (rows,)")
    assert gems(LAUNCH, "@libentry()", kernel) == gems(launch, "", kernel) == {1024}
    assert "second call" in gems(launch, "@libentry()", kernel)


def test_the_decorators_of_fla():
    def fla(backend, decorators="@dispatch\n@input_guard", before=""):
        top = "from fla.backends import dispatch\nfrom fla.utils import autotune_cache_kwargs, input_guard"
        tuner = "@triton.autotune([triton.Config({'TILE': 2})], [], **autotune_cache_kwargs)"
        source = norms(UNTILED, top, tuner, end=before).replace("@packed", decorators)
        utils = f"{UTILS}\ninput_guard = autotune_cache_kwargs = load()"
        other = f"@register(rms_norm, backend={backend})\ndef faster(): pass"
        return tiles(
            source,
            "entry" if before else "rms_norm",
            package="fla",
            utils=utils,
            backends="dispatch = load()",
            other=other,
        )

    assert fla("TritonAscendBackend") == fla("GluonBackend", "@input_guard(no_guard_contiguous=True)") == {2}
    assert "may take the place" in fla("TileLangBackend")
    assert "may take the place" in fla("GluonBackend, default_enable=True")
    assert "contiguous" in fla("GluonBackend", before="def entry(x, weight):\n    return rms_norm(x.T, weight)")
