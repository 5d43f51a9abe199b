import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from contracts import CORPUS, SPECS

from tfe_trl.errors import TfeError
from tfe_trl.kernel.frontend import translate
from tfe_trl.kernel.launch import NotTheVerifiedKernel, compile_verified
from tfe_trl.kernel.source import read_kernel
from tfe_trl.reward.timing import GpuTimer, SoundnessAlarm, TimingFailed, timer

HAS_GPU = torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs an sm_90 GPU")
GELU = (CORPUS / "gelu/plain.py").read_text()
UNWRITTEN = "@triton.jit\ndef kernel(X, Y, N, BLOCK: tl.constexpr):\n    pass"


def job(source, spec=SPECS["gelu"]):
    kernel = read_kernel(source, spec)
    return kernel.text, spec, translate(kernel, spec).digest


def pretend_gpus(monkeypatch, count, capability=(9, 0)):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: count - 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Some Card")


def has_ended(pid):
    for _ in range(300):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except OSError:
            return True
        time.sleep(0.1)
    return False


@pytest.mark.parametrize(("count", "capability", "said"), [(0, None, "no GPU"), (1, (8, 0), "Some Card")])
def test_without_an_sm_90_card_it_raises_at_once(monkeypatch, count, capability, said):
    pretend_gpus(monkeypatch, count, capability)
    with pytest.raises(TfeError, match=f"{said}.*perf=None"):
        GpuTimer()


@pytest.mark.parametrize(("count", "rank", "device"), [(8, "3", 3), (1, "3", 0), (4, "-1", 3)])
def test_it_takes_the_ranks_own_gpu_and_pickles(monkeypatch, count, rank, device):
    pretend_gpus(monkeypatch, count)
    monkeypatch.setenv("LOCAL_RANK", rank)
    assert pickle.loads(pickle.dumps(GpuTimer())).device == device


def test_a_failure_in_the_process_comes_back_as_timing_failed(monkeypatch):
    pretend_gpus(monkeypatch, 100)
    with pytest.raises(TimingFailed, match="Error"):
        GpuTimer(99).time(*job(GELU))


def test_a_slow_process_is_killed_and_has_no_secrets(monkeypatch):
    pretend_gpus(monkeypatch, 1)
    monkeypatch.setenv("HF_TOKEN", "not for kernels")
    monkeypatch.setattr(timer, "TIMEOUT_S", 0.01)
    monkeypatch.setattr(timer, "START_S", 0)
    started, popen = [], subprocess.Popen

    def recording(*arguments, **options):
        started.append((popen(*arguments, **options), options["env"]))
        return started[-1][0]

    gpu, gelu = GpuTimer(0), job(GELU)
    monkeypatch.setattr(subprocess, "Popen", recording)
    for _ in range(2):
        with pytest.raises(TimingFailed, match="longer than"):
            gpu.time(*gelu)
    assert len(started) == 2
    for process, environment in started:
        assert process.returncode is not None
        assert "HF_TOKEN" not in environment
        assert not Path(environment["TRITON_CACHE_DIR"]).exists()


def test_the_process_ends_with_a_parent_that_does_not_clean_up():
    script = (
        "import os; from tfe_trl.reward.timing.timer import _TimingProcess;"
        "child = _TimingProcess(); print(child.process.pid, flush=True); os._exit(0)"
    )
    assert has_ended(int(subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout))


def test_only_the_verified_ttir_is_compiled_with_only_true_alignment(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    source = "@triton.jit\ndef kernel(X, Y, N, BLOCK: tl.constexpr):\n    tl.store(Y, N * 1.0)"
    text, spec, digest = job(source, SPECS["softmax"])
    for width, aligned in [(1, 2), (4096, 3)]:
        compiled = compile_verified(text, spec, digest, {"M": 1, "N": width}).asm["ttir"]
        assert compiled.count("tt.divisibility") == aligned
        assert "sitofp" in compiled  # N is still a run-time value
    with pytest.raises(NotTheVerifiedKernel):
        compile_verified(text.replace("1.0", "2.0"), spec, digest, spec.timing_shape)


@needs_gpu
def test_right_kernels_are_timed_and_a_killed_process_is_replaced():
    gpu = GpuTimer()
    first = gpu.time(*job(GELU))
    assert 0 < first.latency_us < float("inf")
    assert first.card == torch.cuda.get_device_name()
    process = gpu._process.process
    assert pickle.loads(pickle.dumps(gpu)).device == gpu.device
    os.kill(process.pid, 9)
    process.wait()
    assert gpu.time(*job(GELU)).timer == first.timer
    gpu.close()


@needs_gpu
@pytest.mark.parametrize("source", [UNWRITTEN, (CORPUS / "gelu/square_for_cube.py").read_text()], ids=["nan", "wrong"])
def test_a_wrong_kernel_raises_the_alarm(source):
    with pytest.raises(SoundnessAlarm, match="elements disagree"):
        GpuTimer().time(*job(source))
