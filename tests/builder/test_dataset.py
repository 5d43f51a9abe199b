from dataclasses import replace

import datasets
import pytest
from contracts import GPT2, QWEN, SMOL, SPECS

from tfe_trl.datasets_builder import dataset
from tfe_trl.datasets_builder.baseline import baseline
from tfe_trl.datasets_builder.dataset import build_dataset
from tfe_trl.datasets_builder.errors import NoBaseline
from tfe_trl.errors import TfeError
from tfe_trl.spec import encoding, get
from tfe_trl.spec.prompt import prompt
from tfe_trl.terms import build as t

NORM, ACT = SPECS["smol_norm"].key, SPECS["gelu"].key

pytestmark = pytest.mark.usefixtures("pulled")


def load(folder, *config):
    return datasets.load_dataset(str(folder), *config, split="train", cache_dir=str(folder.parent / "cache"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_every_task_of_the_three_models_has_a_verified_baseline(tmp_path):
    keys = build_dataset(tmp_path / "tasks")
    assert {spec.key for spec in SPECS.values()} <= set(keys)
    assert {key.partition("@")[0] for key in keys} == {QWEN, GPT2, SMOL}
    assert load(tmp_path / "tasks")["key"] == keys


def test_a_row_holds_its_task(tmp_path):
    build_dataset(tmp_path / "tasks", [NORM])
    (chat,), (plain,) = load(tmp_path / "tasks"), load(tmp_path / "tasks", "plain")
    spec = get(NORM)
    assert list(chat) == ["prompt", "key", "spec", "family", "baseline"]
    assert chat["prompt"] == [{"role": "user", "content": prompt(spec)}]
    assert (chat["key"], chat["family"], chat["baseline"]) == (NORM, "norm", baseline(spec))
    assert encoding.loads(chat["spec"]) == spec
    assert plain == chat | {"prompt": prompt(spec)}


def test_a_rebuild_serves_the_new_rows_and_keeps_other_files(tmp_path):
    folder = tmp_path / "tasks"
    folder.mkdir()
    mine = {"notes.txt": b"mine", "train.parquet": b"mine", "tfe-plain-0123456789abcdef.parquet": b"mine"}
    for name, content in mine.items():
        (folder / name).write_bytes(content)
    build_dataset(folder, [NORM])
    first = contents(folder)
    assert load(folder)["key"] == [NORM]
    build_dataset(folder, [ACT])
    assert load(folder)["key"] == [ACT]
    build_dataset(folder, [NORM])
    assert contents(folder) == first
    assert mine.items() <= first.items()


@pytest.mark.parametrize(
    ("card", "complaint"),
    [("# My project\n", "would be overwritten"), ("---\ntfe_trl_format: 2\n---\n", "upgrade tfe-trl")],
)
def test_another_readme_is_left_alone(tmp_path, card, complaint):
    (tmp_path / "README.md").write_text(card)
    with pytest.raises(TfeError, match=complaint):
        build_dataset(tmp_path, [NORM])
    assert contents(tmp_path) == {"README.md": card.encode()}


def test_a_wrong_baseline_stops_the_build(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "baseline", lambda spec: baseline(spec).replace("/ H", "/ BLOCK"))
    with pytest.raises(TfeError, match=r"input_norm \(MISMATCH"):
        build_dataset(tmp_path / "tasks", [NORM])
    assert not (tmp_path / "tasks").exists()


def test_offsets_are_wide_only_where_they_must_be():
    assert [name for name, spec in SPECS.items() if "tl.int64" in baseline(spec)] == ["loss"]


def test_a_structure_with_no_generator_is_refused():
    spec = SPECS["qwen_norm"]
    down_the_column = t.binder("sum", t.var("k"), t.var("M"), t.read("X", [t.var("k"), t.var("h")]))
    with pytest.raises(NoBaseline, match="along the row"):
        baseline(replace(spec, outputs={"Y": replace(spec.outputs["Y"], value=down_the_column)}))
