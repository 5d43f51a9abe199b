"""Counterexample scripts, run by Triton's interpreter in place of a GPU."""

import ast
import json
import os
import subprocess
import sys

import pytest
import torch

import tfe_trl as tfe
from tfe_trl.verifier.leads import Attempt
from tfe_trl.verifier.refute.script import counterexample_script
from tfe_trl.verifier.refute.search import refute

# A wrong kernel, and a right one on which the same script must show nothing.
PAIRS = {
    "qwen_norm/no_eps.py": "qwen_norm/single_tile.py",
    "smol_norm/output_saturates.py": "smol_norm/single_tile.py",
    "smol_norm/stride_block.py": "smol_norm/single_tile.py",
    "qwen_norm/store_one_past.py": "qwen_norm/single_tile.py",
    "act_mul/exp_over_exp.py": "act_mul/plain.py",
    "loss/ignored_unwritten.py": "loss/two_pass.py",
    "rope/also_in_place.py": "rope/halves.py",
}

# One process runs them all, because importing torch is slow.
RUNNER = """
import json, runpy, sys
sys.modules["tfe_trl"] = None
statuses = {}
for path in sys.argv[1:]:
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as exit:
        statuses[path] = exit.code
print(json.dumps(statuses))
"""


@pytest.fixture(scope="module")
def statuses(corpus, tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("scripts"), []
    for number, (wrong, right) in enumerate(PAIRS.items()):
        text, program, candidate = corpus(wrong)
        counterexample = refute(program, candidate, Attempt(unsupported="no proof was tried")).counterexample
        for side, source in (("wrong", text), ("right", corpus(right)[0]), ("broken", "import missing\n")):
            names.append(f"{side}{number}.py")
            (folder / names[-1]).write_text(counterexample_script(candidate.rewritten(source), counterexample))
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    command = [sys.executable, "-c", RUNNER, *names]
    done = subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True, text=True)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("number", range(len(PAIRS)), ids=list(PAIRS))
def test_a_script_shows_its_fault_on_the_wrong_kernel_only(statuses, number):
    assert [statuses[f"{side}{number}.py"] for side in ("wrong", "right", "broken")] == [1, 0, 2]


def test_an_endless_loop_is_never_launched_and_its_source_stays_text(corpus):
    _, program, candidate = corpus("smol_norm/stride_block.py")
    counterexample = refute(program, candidate, Attempt(unsupported="no proof was tried")).counterexample
    text = 'a = """\\\nimport os  # \\" \'\'\'"'
    tree = ast.parse(counterexample_script(candidate.rewritten(text), counterexample | {"fault": "endless"}))
    assert not any(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.walk(tree))
    assert tree.body[1].value.elts[0].value == text


TWO_STEPS = """import torch, triton, triton.language as tl
@triton.jit
def scaled(X, Y, n, BY: tl.constexpr):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(Y + i, tl.load(X + i, i < n) * BY, i < n)

def forward(x):
    t, y = x.t().contiguous().relu_(), torch.zeros(5, 4, device=x.device)
    scaled[(1,)](t, t, 15, 2.0)
    y[:, :3] = t
    scaled[(1,)](y, y, 20, 3.0)
    return y
"""


def test_a_script_replays_every_step_of_a_program(tmp_path, monkeypatch, command):
    monkeypatch.setenv("TFE_PROJECT", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    spec = tfe.spec.add(
        "m:t", lambda x: torch.nn.functional.pad(6 * x.t().relu(), (0, 1)), torch.ones(3, 5), library="relu"
    )
    assert tfe.verify(TWO_STEPS, spec).kind == "QUICK"
    (tmp_path / "p.py").write_text(TWO_STEPS.replace("2.0", "7.0"))
    assert command("verify", "p.py", "--key", "m:t", "--script", "wrong.py")[0] == 1
    (tmp_path / "right.py").write_text((tmp_path / "wrong.py").read_text().replace("7.0)", "2.0)"))
    run = [sys.executable, "-c", RUNNER, "wrong.py", "right.py"]
    done = subprocess.run(run, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True, capture_output=True, text=True)
    assert json.loads(done.stdout.splitlines()[-1]) == {"wrong.py": 1, "right.py": 0}, done.stderr
