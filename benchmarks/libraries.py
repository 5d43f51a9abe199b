"""Verify the launchers of public libraries, unedited and with no binding.

    pip install --no-deps --target LIBS liger-kernel==0.8.7 fla-core==0.6.2 flag_gems==5.0.2 unsloth==2026.10.9
    python benchmarks/libraries.py LIBS [WORD ...] [--read]

None of their code is run. A library that LIBS lacks is skipped, and words choose the cases whose line has them.
Exits with 1 if a case gets no verdict.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F

import tfe_trl as tfe
from tfe_trl.answer.binding.modules import Module, read_source
from tfe_trl.answer.binding.places import Refusal
from tfe_trl.answer.launcher.calling import Launcher, plan_launcher
from tfe_trl.datasets_builder.huggingface.pull import pull_all

QWEN_CONFIG = Path(__file__).resolve().parent.parent / "tests/models/Qwen3.8-27B/config.json"
RMS, LAYER, SOFTMAX = "llama:layers[*].input_norm", "gpt2:layers[*].input_norm", "llama:layers[*].attn.softmax"
SWIGLU, GEGLU = "llama:layers[*].mlp.act_mul", "gemma:layers[*].mlp.act_mul"
ROWS, BATCH = "G.view(M, -1), U.view(M, -1)", "G.view(1, M, -1), U.view(1, M, -1)"
MATRIX, VECTOR, IMAGES = (512, 768), (768,), (4, 32, 16, 16)
ADDED = {  # in fp32, with the shapes of the arguments
    "add_rms": (lambda x, residual, weight: F.rms_norm(x + residual, VECTOR, weight, 1e-5), MATRIX, MATRIX, VECTOR),
    "amax": (lambda x: x.amax(1), MATRIX),
    "argmax": (lambda x: x.argmax(1), MATRIX),
    "avg_pool": (lambda x: F.avg_pool2d(x, 2), IMAGES),
    "dot": (lambda x, y: (x * y).sum(), VECTOR, VECTOR),
    "dyt": (lambda x, alpha, gamma, beta: torch.tanh(alpha * x) * gamma + beta, MATRIX, (1,), VECTOR, VECTOR),
    "group_norm": (lambda x, weight, bias: F.group_norm(x, 8, weight, bias), IMAGES, (32,), (32,)),
    "l2norm": (lambda x: x * torch.rsqrt((x * x).sum(-1, keepdim=True) + 1e-6), MATRIX),
    "log_softmax": (lambda x: x.log_softmax(-1), MATRIX),
    "logsumexp": (lambda x: x.logsumexp(-1), MATRIX),
    "mean": (lambda x: x.mean(1), MATRIX),
    "mv": (lambda x, vec: x @ vec, MATRIX, VECTOR),
    "relu_squared": (lambda x: F.relu(x) ** 2, MATRIX),
    "sigmoid": (lambda x: x.sigmoid(), MATRIX),
    "softmax": (lambda x: x.softmax(-1), MATRIX),
    "sum": (lambda x: x.sum(), MATRIX),
    "triu": (lambda x: x.triu(), MATRIX),
}


class Case(NamedTuple):
    module: str
    launcher: str
    key: str
    args: str | None = None
    returns: str | None = None


CASES = [
    Case("liger_kernel.ops.rms_norm", "LigerRMSNormFunction", RMS),
    Case("liger_kernel.ops.rms_norm", "rms_norm_forward", "qwen:layers[*].input_norm", "X, W, eps, 1.0, 'gemma', None"),
    Case("liger_kernel.ops.layer_norm", "layer_norm_forward", LAYER),
    Case("liger_kernel.ops.swiglu", "LigerSiLUMulFunction", SWIGLU, ROWS),
    Case("liger_kernel.ops.geglu", "geglu_forward", GEGLU, ROWS),
    Case("liger_kernel.ops.softmax", "LigerSoftmaxFunction", SOFTMAX),
    Case("liger_kernel.ops.experimental.embedding", "LigerEmbeddingFunction", "llama:embed", "W, IDS"),
    Case("liger_kernel.ops.experimental.embedding", "LigerEmbeddingFunction", "qwen-1M:embed", "W, IDS"),
    Case("liger_kernel.ops.fused_add_rms_norm", "LigerFusedAddRMSNormFunction", "added:add_rms", "eps=1e-5", "Y"),
    Case("liger_kernel.ops.dyt", "LigerDyTFunction", "added:dyt"),
    Case("liger_kernel.ops.group_norm", "LigerGroupNormFunction", "added:group_norm", "X, WEIGHT, BIAS, 32, 8, 1e-5"),
    Case("liger_kernel.ops.relu_squared", "relu_squared_forward", "added:relu_squared"),
    Case("fla.modules.norm.layernorm", "rms_norm", RMS, "bias=None"),
    Case("fla.modules.norm.layernorm", "layer_norm", LAYER),
    Case("fla.modules.norm.layernorm_gated", "rmsnorm_fn", RMS, "bias=None"),
    Case("fla.modules.norm.l2norm", "l2norm", "added:l2norm"),
    Case("fla.modules.activations.ops", "swiglu_fwd", SWIGLU, ROWS),
    Case("fla.modules.activations.ops", "SigmoidFunction", "added:sigmoid"),
    Case("fla.ops.utils.softmax", "softmax_fwd", "added:softmax"),
    Case("fla.ops.utils.logsumexp", "logsumexp_fwd", "added:logsumexp"),
    Case("flag_gems.ops.rms_norm", "rms_norm", RMS, "normalized_shape=[H]"),
    Case("flag_gems.ops.layernorm", "layer_norm", LAYER, "normalized_shape=[H]"),
    Case("flag_gems.ops.softmax", "softmax", SOFTMAX, "X, -1"),
    Case("flag_gems.ops.embedding", "embedding", "llama:embed"),
    Case("flag_gems.ops.log_softmax", "log_softmax", "added:log_softmax", "X, -1"),
    Case("flag_gems.ops.groupnorm", "group_norm", "added:group_norm", "X, WEIGHT, BIAS, 4, 32, 256, 8"),
    Case("flag_gems.ops.sum", "sum", "added:sum"),
    Case("flag_gems.ops.mean", "mean_dim", "added:mean", "X, [1]"),
    Case("flag_gems.ops.amax", "amax", "added:amax", "X, [1]"),
    Case("flag_gems.ops.argmax", "argmax", "added:argmax", "X, 1"),
    Case("flag_gems.ops.mv", "mv", "added:mv"),
    Case("flag_gems.ops.dot", "dot", "added:dot"),
    Case("flag_gems.ops.triu", "triu", "added:triu"),
    Case("flag_gems.ops.avg_pool2d", "avg_pool2d", "added:avg_pool", "X, 2"),
    Case("flag_gems.fused.silu_and_mul", "silu_and_mul", SWIGLU, "G, U"),
    Case("unsloth.kernels.rms_layernorm", "Fast_RMS_Layernorm", RMS),
    Case("unsloth.kernels.layernorm", "Fast_Layernorm", LAYER),
    Case("unsloth.kernels.swiglu", "swiglu_fg_kernel", SWIGLU, BATCH),
    Case("unsloth.kernels.geglu", "geglu_approx_forward_kernel", GEGLU, BATCH),
]


def lock_tasks(keys: set[str], project: Path) -> None:
    """But for Qwen3.8-27B, each model is the default configuration of its type."""
    for name in {key.partition(":")[0] for key in keys} - {"added"}:
        config = project / f"{name}.json"
        config.write_text(QWEN_CONFIG.read_text() if "qwen" in name else json.dumps({"model_type": name}))
        pull_all([(name, config)], ["bf16"], ["M=1..1048576"] if name == "qwen-1M" else [])
    for name, (function, *shapes) in ADDED.items():
        if f"added:{name}" in keys:
            tfe.spec.add(f"added:{name}", function, tuple(torch.empty(shape, device="meta") for shape in shapes))


def outcome(case: Case, file: Path, only_read: bool) -> tuple[str, str]:
    if not only_read:
        result = tfe.verify(file, case.key, launcher=case.launcher, args=case.args, returns=case.returns)
        where = f"\nFails when {result.holds_when}." * bool(result.holds_when)
        return f"{result.verdict} {result.kind}", "" if result.verdict == "PASS" else result.message + where
    launcher = Launcher(Module(file, read_source(file)), case.launcher, case.args, case.returns)
    refusals = [x for x in plan_launcher(launcher, tfe.spec.get(case.key)).readings if isinstance(x, Refusal)]
    return ("NOT READ", f"{refusals[0]}\n{refusals[0].place}") if refusals else ("READ", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="LIBS")
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--read", action="store_true", help="only read each launcher, and prove nothing")
    options = parser.parse_args()
    files = {case: options.folder.resolve() / f"{case.module.replace('.', '/')}.py" for case in CASES}
    chosen = [case for case in CASES if files[case].is_file() and any(x in str(case) for x in options.words or [""])]
    if not chosen:
        parser.error(f"{options.folder} holds none of these launchers")

    counts = Counter[str]()
    with tempfile.TemporaryDirectory() as project:
        os.environ |= {"TFE_PROJECT": project, "TFE_BACKGROUND_LEAN": "0"}
        lock_tasks({case.key for case in chosen}, Path(project))
        for case in chosen:
            start = time.perf_counter()
            try:
                verdict, message = outcome(case, files[case], options.read)
            except tfe.TfeError as error:
                verdict, message = "MISTAKE", str(error)
            counts[verdict] += 1
            name = f"{case.module.partition('.')[0]} {case.launcher}"
            print(f"{name:44}{case.key:30}{verdict:21}{time.perf_counter() - start:6.1f} s", flush=True)
            print("".join(f"    {line}\n" for line in message.splitlines()), end="")
    print(f"{len(chosen)} launchers: {', '.join(f'{count} {verdict}' for verdict, count in counts.most_common())}")
    return int("MISTAKE" in counts)


if __name__ == "__main__":
    sys.exit(main())
