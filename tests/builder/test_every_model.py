import json
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "every_model.py"


def rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_a_slice_of_the_benchmark(tmp_path):
    done = subprocess.run([sys.executable, BENCHMARK, tmp_path, "mamba", "resnet"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    types = {row["type"]: row for row in rows(tmp_path / "types.jsonl")}
    assert types["mamba"]["tasks"] >= 15 and "only causal language models" in types["resnet"]["error"]
    baselines = rows(tmp_path / "baselines.jsonl")
    assert {row["kind"] for row in baselines} == {"QUICK"}
    assert {"conv", "norm", "matmul", "activation", "softmax"} <= {row["family"] for row in baselines}
