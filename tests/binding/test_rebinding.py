"""What a file does after a kernel's definition must not go unseen."""

import json

import pytest
from binding.kernels import NORM, NORM_ARGS, bound, norm
from runtime.samples import RIGHT

from tfe_trl.answer.binding.places import Mistake, Refusal

UNTILED = NORM_ARGS.rpartition(",")[0]
CONFIGS = "CONFIGS = [triton.Config({'TILE': 1024})]\n"
SHORT = "triton.Config({'TILE': 512})"
DOUBLE = "@triton.jit\ndef double(x):\n    return 2 * x\n"


def decorated(before, decorator):
    return before + "\n" + bound(f"@triton.{decorator}\n{NORM}", "smol_norm", args=UNTILED)


TUNED = decorated(CONFIGS, "autotune(CONFIGS, [])")
HEURISTIC = decorated("WIDTH = 1024", "heuristics({'TILE': lambda args: WIDTH})")
LISTED = "WIDTH = 512\ndef configs():\n    return [triton.Config({'TILE': WIDTH})]"

HIDING = "@triton.heuristics({'TILE': lambda args: ('''\ndef other(): pass\n''', 1024)[1]})\n"
TWO_DOUBLES = DOUBLE + "old = double\n" + DOUBLE.replace("2 * x", "x")

UNSEEN = {
    "a def in a decorator": (bound(HIDING + NORM, "smol_norm", args=UNTILED), "Triton would cut other code"),
    "helpers of one name": (TWO_DOUBLES + norm("* gains", "* double(old(gains))"), "Triton may take `double`"),
    "wrapped": (norm() + "rms = triton.heuristics({'TILE': lambda args: 512})(rms)", "`rms` is bound again"),
    "redefined": (norm() + NORM.replace("* gains", ""), "`rms` is bound again"),
    "maybe replaced": (norm() + "if fast():\n    from other import rms", "`rms` is bound again"),
    "replaced by a function": (norm() + "def swap():\n    global rms", "`rms` is changed"),
    "a lambda's global": (HEURISTIC + "WIDTH = 512", "`WIDTH` is changed"),
    "a function's global": (decorated(LISTED, "autotune(configs(), [])") + "WIDTH = 1024", "`WIDTH` is changed"),
    "a list extended": (TUNED + f"CONFIGS += [{SHORT}]", "`CONFIGS` is changed"),
    "a config altered": (TUNED + "CONFIGS[0].kwargs['TILE'] = 512", "`CONFIGS` is changed"),
    "a config updated": (TUNED + "CONFIGS[0].kwargs.update(TILE=512)", "`CONFIGS` is changed"),
    "the kernel's configs": (TUNED + f"rms.configs.append({SHORT})", "`rms.configs` is changed"),
    "a constant's value": (norm("* gains", "* gains * K") + "K = tl.constexpr(1)\nK.value = 2", "`K` is changed"),
    "an input zeroed": (decorated(CONFIGS, "autotune(CONFIGS, [], reset_to_zero=['x'])"), "hook"),
    "a namesake": ("from other import reimplements\n" + norm("@triton.jit", "@reimplements\n@triton.jit"), "decorator"),
    "NumPy's type": ("import numpy as np\n" + norm("x_stride,", "x_stride: np.int8,"), "type of `x_stride`"),
}


@pytest.mark.parametrize(("source", "said"), UNSEEN.values(), ids=UNSEEN)
def test_a_change_that_only_running_would_show_is_refused(planned, source, said):
    (part,) = planned(source).parts
    assert isinstance(part.job, Refusal) and part.job.kind == "UNSUPPORTED"
    assert said in str(part.job)


@pytest.mark.parametrize(
    "source",
    [
        "rms = None\n" + norm(),
        HEURISTIC + "import triton\nargs = 1\nargs = 2\ndef host():\n    WIDTH = 512",
        decorated("CONFIGS = []\n" + CONFIGS.replace("=", "+=", 1), "autotune(CONFIGS, [])"),
        decorated("", "heuristics({'TILE': lambda args: triton.next_power_of_2(576)})") + "import triton",
        "import torch\n" + norm("gain,", "gain: torch.Tensor,") + "rms[(1,)](None)",
    ],
)
def test_ordinary_files_are_still_read(planned, source):
    (part,) = planned(source).parts
    assert not isinstance(part.job, Refusal) and "TILE=1024" in part.launch


def test_configs_that_tritons_cache_would_take_for_one_are_refused(planned):
    configs = "[triton.Config({'TILE': 1024, 'C': c}) for c in (2, 2.0)]"
    first, second = planned(decorated("", f"autotune({configs}, [])").replace("):\n", ", C: tl.constexpr):\n", 1)).parts
    assert not isinstance(first.job, Refusal) and "cache may not tell apart" in str(second.job)


def test_an_argument_that_may_be_none_is_not_taken_for_its_other_value(planned):
    source = norm("(H)", "(H), AFTER=CHOICE").replace("):\n", ", AFTER: tl.constexpr):\n", 1)
    dtypes = planned(source + "if wide():\n    CHOICE = tl.float32\nelse:\n    CHOICE = None")
    assert {part.launch.partition("AFTER=")[2].partition(",")[0] for part in dtypes.parts} == {"tl.float32", "None"}
    with pytest.raises(Mistake, match="may be None"):
        planned(source + DOUBLE + "if wide():\n    CHOICE = double\nelse:\n    CHOICE = None")


SCALED = "K = tl.constexpr(1)\n" + RIGHT.replace("tl.program_id(0)", "(tl.program_id(0) * K)")
PLAIN = {
    "a def in a decorator": RIGHT.replace("@triton.jit", "@triton.jit(do_not_specialize=['''\ndef f(): pass'''])"),
    "a constant": SCALED + "if fast():\n    K = tl.constexpr(2)",
    "in a try": SCALED + "try:\n    K = tl.constexpr(2)\nfinally:\n    pass",
    "by a function": SCALED + "def swap():\n    global K",
    "the library": RIGHT + "tl.sum = tl.max",
    "the kernel": RIGHT + "if fast():\n    from other import kernel",
    "a parameter's type": RIGHT.replace("eps,", "eps: tl.float16,", 1),
}


@pytest.mark.parametrize("source", PLAIN.values(), ids=PLAIN)
def test_a_plain_kernel_does_not_pass_if_its_file_means_another(verify, source):
    code, out, _ = verify(source, "--json", "--key", "m:smol_norm")
    raw = json.loads(out)
    assert (code, raw["kind"], raw["reward"]) == (3, "UNSUPPORTED", 0), raw["message"]


def test_a_plain_kernel_passes_beside_code_that_leaves_it_alone(verify):
    imports = "try:\n    import triton.language as tl\nexcept ImportError:\n    tl = None\nfrom torch import *\n"
    demo = "if __name__ == '__main__':\n    for H in 1, 2:\n        X = make(H)\n"
    assert verify(imports + SCALED + demo, "--key", "m:smol_norm")[0] == 0
