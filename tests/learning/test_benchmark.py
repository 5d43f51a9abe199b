"""The parts of benchmarks/learning that need no GPU."""

import pytest


def test_every_kernel_of_the_warm_start_may_be_launched():
    from benchmarks.learning.allclose import launchable
    from benchmarks.learning.kernels import KERNELS

    assert all(launchable(task, source) for task, sources in KERNELS.items() for source in sources)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("for start in range(0, N, 1024):", "while total >= 0:"),
        ("range(0, N, 1024)", "range(0, N * N, 1)"),
        (
            "    for start in range(0, N, 1024):",
            "    for start in range(0, N, 1024):\n      for start in range(0, N, 128):",
        ),
        ("total = 0.0", "N = N * N"),
        ("old = top", "old = top; cols += cols"),
        ("tl.program_id(0) * N", "tl.program_id(0) * N * N"),
        ("tl.store(Y", "tl.store(X"),
        ("X + row + cols", "X + row + row"),
    ],
)
def test_a_kernel_that_loops_or_addresses_in_a_new_way_is_never_launched(old, new):
    from benchmarks.learning.allclose import launchable
    from benchmarks.learning.kernels import BASELINES
    from benchmarks.learning.retime import cleaned

    source = BASELINES["softmax"].replace(old, new, 1)
    assert cleaned("softmax", source) != cleaned("softmax", BASELINES["softmax"])  # and the reader accepts it
    assert launchable("softmax", source) is None


def test_the_allclose_reward_measures_only_cleaned_text_and_each_kernel_once():
    from benchmarks.learning.allclose import AllcloseReward
    from benchmarks.learning.kernels import BASELINES

    baseline, measured = BASELINES["softmax"], []

    def measure(kernels):
        measured.extend(text for _, text in kernels)
        return [None if "* total" in text else 10.0 if "4096" in text else 20.0 for _, text in kernels]

    faster, far = baseline.replace("1024", "4096"), baseline.replace("/ total", "* total")
    completions = [faster, f"{faster}\nprint('host code')", far, "No idea.", baseline]
    reward = AllcloseReward(measure)
    for _ in range(2):
        assert reward(completions, ["softmax"] * 5, [baseline] * 5) == [2.0, 2.0, 0.0, 0.0, 1.0]
    assert len(measured) == 3
    assert not any("print" in text for text in measured)


def test_the_curves_count_what_was_verified_and_what_was_wrongly_paid(tmp_path):
    from benchmarks.learning import curves, records
    from benchmarks.learning.kernels import BASELINES

    right, wrong = BASELINES["qwen_norm"], BASELINES["qwen_norm"].replace(" + eps", "")
    recorder = records.Recorder(tmp_path, "allclose", 0)
    recorder.add_step(["qwen_norm"] * 4, [right, wrong, wrong, "No idea."], [1.0, 1.1, 1.1, 0.0])
    recorder.add_step(["qwen_norm"] * 2, [wrong, right], [1.1, 1.0])
    records.add_verdicts(tmp_path)
    with pytest.raises(SystemExit, match="no latencies"):
        curves.rollout_table(tmp_path)
    ((path, run),) = records.load(tmp_path).items()
    run["kernels"][0]["latency_us"] = 20.0
    records.save(path, run | {"baselines_us": {"qwen_norm": 30.0}})

    steps = curves.curves(curves.rollout_table(tmp_path))
    assert list(steps.verified_rate) == [0.25, 0.5]
    assert list(steps.speedup) == pytest.approx([1.5, 1.5])
    assert list(steps.wrong_paid_so_far) == [2, 3]
