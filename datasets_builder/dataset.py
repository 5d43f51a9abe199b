"""The locked tasks as a folder that `datasets.load_dataset` reads."""

from __future__ import annotations

import hashlib
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfe_trl.datasets_builder.baseline import baseline
from tfe_trl.datasets_builder.errors import NoBaseline
from tfe_trl.errors import TfeError
from tfe_trl.pool import verify_all
from tfe_trl.spec import Spec, encoding, get
from tfe_trl.spec.files import exclusive, write_atomically
from tfe_trl.spec.lock import latest, read_lock
from tfe_trl.spec.project import lock_path
from tfe_trl.spec.prompt import prompt

FORMAT = 1
CARD_NAME = "README.md"

_OUR_FILE = re.compile(r"tfe-(?:default|plain)-([0-9a-f]{16})\.parquet")
_CARD = """\
---
tfe_trl_format: {format}
configs:
{configs}
---
# Kernel tasks

{count} Triton tasks, written by `tfe-trl dataset`, which also rewrites this card.

| column | holds |
| - | - |
| `prompt` | A chat of one message; in the configuration `plain`, a string |
| `key` | `MODEL@VERSION:node` |
| `spec` | The locked spec as versioned JSON, which `tfe_trl.KernelReward` verifies against |
| `family` | The kind of task, such as `norm` |
| `baseline` | A kernel that passed the verifier |
"""


def build_dataset(folder: str | Path, keys: Sequence[str] | None = None) -> list[str]:
    """Write the tasks of `keys`, or else all those of each locked model's latest version. Returns their keys.

    Example, after `tfe-trl pull openai-community/gpt2`:

        tfe.build_dataset("tasks")
        chat = datasets.load_dataset("tasks", split="train")
        plain = datasets.load_dataset("tasks", "plain", split="train")
    """
    folder = Path(folder).expanduser()
    specs = _chosen(keys)
    _check_card(folder)
    rows = [
        {"key": spec.key, "spec": encoding.dumps(spec), "family": spec.family, "baseline": source}
        for spec, source in zip(specs, _verified_baselines(specs), strict=True)
    ]
    plain = [prompt(spec) for spec in specs]
    chat = [[{"role": "user", "content": text}] for text in plain]
    configurations: dict[str, Sequence[object]] = {"default": chat, "plain": plain}
    files, configs = {}, []
    for config, prompts in configurations.items():
        content = _parquet([{"prompt": text, **row} for text, row in zip(prompts, rows, strict=True)])
        # datasets caches by file name, and would serve the old rows after a rebuild.
        name = f"tfe-{config}-{_digest(content)}.parquet"
        files[name] = content
        configs.append(f"- config_name: {config}\n  data_files:\n  - split: train\n    path: {name}")
    _publish(folder, files, _CARD.format(format=FORMAT, configs="\n".join(configs), count=len(rows)))
    return [spec.key for spec in specs]


def _chosen(keys: Sequence[str] | None) -> list[Spec]:
    if keys is None:
        lock = read_lock(lock_path())
        specs = [node.spec for versions in lock.values() for node in versions[latest(versions)].nodes.values()]
    else:
        specs = list({spec.key: spec for spec in map(get, [keys] if isinstance(keys, str) else keys)}.values())
    if not specs:
        raise TfeError("There is no task to write: run `tfe-trl pull MODEL`, or name at least one key.")
    return specs


def _verified_baselines(specs: list[Spec]) -> list[str]:
    way_out = "Nothing was written; name the other tasks with --key."
    sources = []
    for spec in specs:
        try:
            sources.append(baseline(spec))
        except NoBaseline as error:
            raise TfeError(f"{spec.key} has no baseline kernel: none can be generated for {error}. {way_out}") from None
    reports = verify_all(list(zip(sources, specs, strict=True)))
    failures = [(spec, report) for spec, report in zip(specs, reports, strict=True) if report.verdict != "PASS"]
    if failures:
        listed = "; ".join(f"{spec.key} ({report.kind}: {report.message.rstrip('.')})" for spec, report in failures)
        raise TfeError(f"The verifier does not pass the baseline kernel of {listed}. {way_out}")
    return sources


def _parquet(rows: list[dict[str, Any]]) -> bytes:
    import pyarrow
    import pyarrow.parquet

    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _check_card(folder: Path) -> None:
    """Refuse a folder whose README is someone else's, or a newer tfe-trl's."""
    card = folder / CARD_NAME
    if folder.exists() and not folder.is_dir():
        raise TfeError(f"{folder} is a file: choose a folder for the dataset.")
    if not card.exists():
        return
    text = card.read_text("utf-8-sig", errors="replace") if card.is_file() else ""
    found = re.search(r"^tfe_trl_format: ([0-9]{1,9})$", text.partition("\n---")[0], re.MULTILINE)
    if found is None or not text.startswith("---\n"):
        raise TfeError(f"{card} is not the card of a tfe-trl dataset and would be overwritten: choose another folder.")
    encoding.check_format({"format": max(1, int(found[1]))}, FORMAT, f"The dataset in {folder}")


def _publish(folder: Path, files: dict[str, bytes], card: str) -> None:
    """The card is switched last, so a reader finds the old dataset or the new one."""
    try:
        with exclusive(folder):
            _check_card(folder)
            for name, content in files.items():
                write_atomically(folder / name, content)
            write_atomically(folder / CARD_NAME, card.encode())
            for path in folder.iterdir():
                ours = _OUR_FILE.fullmatch(path.name)
                if ours and path.name not in files and path.is_file() and _digest(path.read_bytes()) == ours[1]:
                    path.unlink()
    except OSError as error:
        raise TfeError(f"Cannot write the dataset to {folder}: {error.strerror}.") from None
