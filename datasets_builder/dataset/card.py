"""A dataset's card. Its header tells `datasets` where the rows are, and the rest tells a reader what they hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tfe_trl.datasets_builder.dataset.folder import FORMAT
from tfe_trl.datasets_builder.dataset.selection import TaskRow
from tfe_trl.datasets_builder.dataset.verified_kernels import Failure
from tfe_trl.datasets_builder.formula_traits import DIFFICULTIES

_CONFIGURATIONS = {
    "default": "A task a row, for GRPOTrainer; `prompt` is a chat of one message",
    "plain": "The same, but `prompt` is a string",
    "index": "The same tasks in the same order, with `difficulty`, `dtype`, `graph` and the merged `keys`",
    "warm_start": "A verified kernel a row, as the chats `prompt` and `completion`, for SFTTrainer",
    "warm_start_plain": "The same, as strings",
}
_CARD = """\
---
tfe_trl_format: {format}
task_categories:
- text-generation
tags:
- code
- triton
- trl
configs:
{header}
---
# Kernel tasks

Each task asks for Triton code that computes one node of a language model, or some PyTorch code that was added, for
every shape and input in a domain.
`tfe_trl.KernelReward` pays a kernel only if it is proved equal to the task's spec. `tfe-trl dataset` wrote this folder
from the models' configurations, and rewrites this card too. It holds no weights, and every kernel in it is generated.
An added task's source is in its prompt and its spec, as text that is never run.

```python
tasks = datasets.load_dataset("PATH/TO/THIS/FOLDER", split="train")
GRPOTrainer(model, reward_funcs=tfe_trl.KernelReward(), train_dataset=tasks).train()
```

## Splits

{splits}

Distinct tasks differ in more than their keys. Tasks with one graph have one formula, up to sizes, constants and dtype.
{how_split}

## Configurations

{configurations}

| column of `default` and `plain` | holds |
| - | - |
| `prompt` | The rules, then the task |
| `key` | `MODEL@VERSION:node` |
| `spec` | The locked spec as versioned JSON, which `tfe_trl.KernelReward` verifies against |
| `family` | The kind of task, such as `norm` |
| `baseline` | A kernel that passed the verifier; empty for an added task |
| `form` | `kernel` or `program`; the column is there only if some task asks for a program |

## Families

{families}

{difficulties}

## Models

{models}
{left_out}
## Limits

The tasks are forward only, for sm_90a. A kernel that passes is proved right over the reals and free of memory faults
and races; its rounding is analysed and tested, not proved. The kernels here were verified on a CPU, and not timed.
"""


def card(
    files: Mapping[str, Mapping[str, str]],
    splits: Mapping[str, Sequence[TaskRow]],
    test_fraction: float,
    kernels: Mapping[str, list[str]],
    failures: Mapping[str, Failure],
) -> str:
    """`files` has the name of each configuration's file for each split."""
    tasks = [task for part in splits.values() for task in part]
    sizes = [(f"`{name}`", *_sizes(part, kernels)) for name, part in splits.items()]
    by_graph = f"A hash of the graph sends about {test_fraction:.0%} of them to `test`, so no graph is in both splits."
    left_out = _table(["task", "its baseline"], ((f"`{key}`", failure.kind) for key, failure in failures.items()))
    return _CARD.format(
        format=FORMAT,
        header="\n".join(_header(files)),
        splits=_table(["split", "tasks", "distinct tasks", "graphs", "verified kernels"], sizes),
        how_split=by_graph if test_fraction else "`--test-fraction` holds some graphs out for testing.",
        configurations=_table(["name", "holds"], ((f"`{name}`", _CONFIGURATIONS[name]) for name in files)),
        families=_table(["family", *DIFFICULTIES], _families(tasks)),
        difficulties=_table(["difficulty", "the formula has"], DIFFICULTIES.items()),
        models=_table(["model", "settings", "rows", "merged into another row"], _models(tasks)),
        left_out=f"\n## Left out\n\nThese tasks have no verified kernel.\n\n{left_out}\n" if failures else "",
    )


def _header(files: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    for config, names in files.items():
        yield f"- config_name: {config}\n  data_files:"
        yield from (f"  - split: {split}\n    path: {name}" for split, name in names.items())


def _sizes(tasks: Sequence[TaskRow], kernels: Mapping[str, list[str]]) -> tuple[int, ...]:
    distinct, graphs = {task.identity for task in tasks}, {task.graph for task in tasks}
    return len(tasks), len(distinct), len(graphs), sum(len(kernels[task.spec.key]) for task in tasks)


def _families(tasks: Sequence[TaskRow]) -> Iterator[tuple[object, ...]]:
    counts = Counter((task.spec.family, task.difficulty) for task in tasks)
    for family in sorted({family for family, _ in counts}):
        yield family, *(counts[family, level] for level in DIFFICULTIES)


def _models(tasks: Sequence[TaskRow]) -> Iterator[tuple[object, ...]]:
    settings = {_model(key): "added" if t.spec.module else found for t in tasks for key, found in t.sources.items()}
    own = Counter(_model(task.spec.key) for task in tasks)
    every = Counter(_model(key) for task in tasks for key in task.sources)
    for model in sorted(every):
        yield f"`{model}`", settings[model], own[model], every[model] - own[model]


def _model(key: str) -> str:
    return key.partition(":")[0]


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (heads, "-" * len(heads), *rows))
