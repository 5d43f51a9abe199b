"""`tfe-trl add` and `tfe.spec.add`, and their tasks in locks, listings and datasets."""

import sys
from textwrap import dedent

import pyarrow.parquet
import pytest
import torch

import tfe_trl as tfe
from tfe_trl.cli import main
from tfe_trl.spec import encoding
from tfe_trl.spec.problem import TensorRef
from tfe_trl.spec.prompt import prompt

FILE = """
    import torch
    from torch import nn

    print("Loading")
    torch.set_default_device("cuda")

    class Model(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.fc = nn.Linear(width, 70000).cuda()
            nn.init.trunc_normal_(self.fc.weight, std=5, a=-9, b=9)

        def forward(self, x, ids):
            return {result}

    def get_init_inputs():
        return [2**16]

    def get_inputs():
        return [torch.rand(2**17, 2**16, device="cuda") * 300, torch.randint(3, 50, (2**17,))]
"""
X = torch.ones(8, 16)


def write(path, result="self.fc(x).relu() + ids[:, None]", more=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text(dedent(FILE).format(result=result) + more)


def rows(folder):
    return pyarrow.parquet.read_table(next(folder.glob("tfe-plain-*"))).to_pylist()


def test_keys_go_to_stdout_and_a_bad_file_stops_no_other(project, monkeypatch, capsys):
    write(project / "level" / "1_good.py")
    write(project / "level" / "2 sorts.py", "x.sort().values")
    write(project / "level" / "3_exits.py", more="raise SystemExit(3)")
    (project / "level" / "setup.py").write_text("raise AssertionError('no problem file, so never run')")
    (project / "broken.py").write_text("def (")
    arguments = ["add", "level", "broken.py", "absent.py", "--library", "aten.mm,conv2d", "--tf32"]
    monkeypatch.setattr(sys, "argv", ["tfe-trl", *arguments])
    with pytest.raises(SystemExit, match="1"):
        main()
    out, err = capsys.readouterr()
    assert out == "local@1.0:1_good\n"
    assert "it uses sort, which specs cannot express yet (line 15 of 2 sorts.py)" in err
    assert all(part in err for part in ("SystemExit", "SyntaxError", "absent.py: there is no such file"))
    assert "setup.py" not in err

    spec = tfe.spec.get("local:1_good")
    ranges = {name: (x.lo, x.hi) for name, x in spec.inputs.items()}
    assert ranges == {"X": (-300, 300), "IDS": (3, 49), "FC_WEIGHT": (-9, 9), "FC_BIAS": (-4, 4)}
    module = spec.module
    assert (module.constructor, module.library, module.tf32) == ((2**16,), ("conv2d", "mm"), True)
    assert module.parameters == {"fc.weight": TensorRef("FC_WEIGHT"), "fc.bias": TensorRef("FC_BIAS")}
    assert encoding.loads(encoding.dumps(spec)) == spec


def test_a_file_s_shapes_and_ranges_are_shown(project, command):
    more = """
def get_dynamic_shapes():
    rows = torch.export.Dim("M", max=2**20)
    return {"x": {0: rows}, "ids": {0: rows}}

def get_ranges():
    return {"fc.weight": (-0.5, 0.5)}
"""
    write(project / "task.py", more=more)
    assert command("add", "task.py", "--name", "mine")[0] == 0
    shown = command("show", "mine:task")[1]
    assert all(part in shown for part in ("M in 1..1048576 (timed at 131072 and 81921)", "-0.5..0.5", "range(65536)"))
    assert "mine@1.0:task  matmul  hard\n  added; tasks: 1" in command("tasks")[1]


def test_a_changed_task_gets_a_new_version_and_nothing_is_lost(project):
    first = tfe.spec.add("mine:a", torch.relu, X)
    assert "Y[i0, i1] = max(X0[i0, i1], 0)" in prompt(first)
    assert tfe.spec.add("mine:b", torch.tanh, X).key == "mine@1.0:b"
    before = (project / "tfe.lock").read_bytes()
    assert tfe.spec.add("mine:a", torch.relu, X) == first and (project / "tfe.lock").read_bytes() == before
    assert tfe.spec.add("mine:a", torch.relu, X, tf32=True).key == "mine@1.1:a"
    assert tfe.spec.get("mine@1.0:a") == first and tfe.spec.get("mine:b").key == "mine@1.1:b"


def test_a_task_that_no_answer_can_pass_is_added_with_a_warning(project, caplog):
    tfe.spec.add("mine:positive", lambda x: x / x.norm(), X)
    assert not caplog.records
    tfe.spec.add("mine:any", lambda x: x / x.norm(), X, ranges={"x": (-1, 1)})
    assert "No answer to mine@1.0:any can be proved right" in caplog.text


@pytest.mark.parametrize(
    ("key", "code", "options", "message"),
    [
        ("mine@1.0:a", torch.relu, {}, "write mine:a"),
        ("a", torch.relu, {}, "not a spec key"),
        ("mine:a", torch.nn.ReLU, {}, "an instance of a module"),
        ("mine:a", torch.relu, {"library": "convolutoin"}, "did you mean convolution"),
        ("mine:a", torch.sin, {}, "mine:a cannot be a task: it uses sin"),
        ("mine:a", lambda x, y: x, {}, "cannot be called with 1 input"),
    ],
)
def test_a_mistake_locks_nothing(project, key, code, options, message):
    with pytest.raises(tfe.TfeError, match=message):
        tfe.spec.add(key, code, (X,), **options)
    assert not (project / "tfe.lock").exists()


def test_a_dataset_of_added_and_pulled_tasks(project, three_models, command):
    (project / "tfe.lock").write_bytes((three_models / "tfe.lock").read_bytes())
    with pytest.raises(tfe.TfeError, match="is a pulled model"):
        tfe.spec.add("openai-community/gpt2:mine", torch.relu, X)
    added, pulled = tfe.spec.add("mine:relu", torch.relu, X), "openai-community/gpt2:mlp.act"

    tfe.build_dataset("mixed", [added.key, pulled])
    assert [(row["form"], bool(row["baseline"])) for row in rows(project / "mixed")] == [
        ("program", False),
        ("kernel", True),
    ]
    assert tfe.spec.resolve(rows(project / "mixed")[0]["spec"]) == added

    assert command("dataset", "programs", "--key", pulled, "--form", "program")[0] == 0
    (row,) = rows(project / "programs")
    assert row["form"] == "program" and "def forward(" in row["prompt"]
    assert "offers no launch" in command("dataset", "no", "--key", added.key, "--form", "kernel")[1]
    assert "warm start" in command("dataset", "no", "--key", added.key, "--warm-start")[1]
    assert not (project / "no").exists()
