"""Checking the kernels of a user's files against their tasks."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfe_trl.answer.binding.annotations import Binding, Options, bindings, has_annotations, strays
from tfe_trl.answer.binding.modules import Module, read_source
from tfe_trl.answer.binding.places import Mistake
from tfe_trl.answer.binding.plain import doubt
from tfe_trl.answer.binding.plan import Plan, plan
from tfe_trl.answer.launcher.calling import Launcher, LauncherPlan, plan_launcher
from tfe_trl.answer.program.recognising import annotated_key, is_program
from tfe_trl.checking.launch_verdicts import candidates, judge
from tfe_trl.checking.launchers import verify_launcher
from tfe_trl.errors import TfeError
from tfe_trl.gym import StepResult
from tfe_trl.reward.gate import Gate
from tfe_trl.runs.scores import Rollout, scored
from tfe_trl.spec import get, resolve
from tfe_trl.spec.calls import KERNEL, PROGRAM, check_form, form_of
from tfe_trl.spec.problem import KERNEL_NAME, Problem
from tfe_trl.spec.solution import Candidate, WholeProgram
from tfe_trl.verdicts import Kind
from tfe_trl.workers.batch import verify_configs
from tfe_trl.workers.report import Report, gravity, pointed, summary

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checked:
    name: str
    result: StepResult  # a bound kernel's `raw` also has `kernel` and `binding`
    candidate: Candidate


@dataclass(frozen=True)
class _Plain:
    """A kernel as a policy writes one. A file is all source, with no fences or thinking to look through."""

    spec: Problem
    source: str
    module: Module | None  # unless it is not Python


_Kernel = _Plain | Plan | WholeProgram | LauncherPlan


def verify(
    source: str | os.PathLike[str],
    key: str | Problem | None = None,
    level: str = "quick",
    *,
    kernel: str | None = None,
    grid: str | None = None,
    args: str | None = None,
    form: str | None = None,
    launcher: str | None = None,
    returns: str | None = None,
) -> StepResult:
    """What `tfe-trl verify` finds in a file or in source text, which is never run. No run is recorded.

    A string of one line is a path if it ends in `.py` or names a file, so give a policy's text to `gym` instead.
    `key` is a key, a spec string or a spec, and by default the annotation's. The rest are the command's options.

        tfe.verify("norm.py", "openai-community/gpt2:input_norm").verdict  # "PASS"
    """
    if not isinstance(source, str | os.PathLike):
        raise TfeError(f"tfe.verify takes source text or a path, not {type(source).__name__}.")
    is_text = isinstance(source, str) and ("\n" in source or not (source.endswith(".py") or os.path.isfile(source)))
    options = Options(None, kernel, grid, args, launcher, returns)
    (found,) = check_files([str(source) if is_text else Path(source)], key, options, level, logger.warning, form)
    if isinstance(found, TfeError):
        raise found
    return overall(found)


def check_files(
    files: Sequence[Path | str],
    key: str | Problem | None,
    options: Options,
    level: str,
    warn: Callable[[str], None],
    form: str | None = None,
) -> list[list[Checked] | TfeError]:
    """For each path or source text, its kernels in order, or the mistake in it. All are verified in one batch."""
    check_form(form)
    _check_options(options, key, form)
    folder, task = Gate(level, 0.0, None).folder, None if key is None else resolve(key)
    found: list[list[_Kernel] | TfeError] = []
    for file in files:
        try:
            found.append(_kernels(file, task, replace(options, key=task.key if task else None), warn, form))
        except TfeError as error:
            found.append(error)
    batch = [job for kernels in found if isinstance(kernels, list) for each in kernels for job in _jobs(each)]
    reports = iter(verify_configs(batch, level=level, folder=folder))
    return [[_checked(x, reports, level, folder) for x in file] if isinstance(file, list) else file for file in found]


def _check_options(options: Options, key: str | Problem | None, form: str | None) -> None:
    if options.launcher is None and options.returns is not None:
        raise TfeError("--returns names the results of a launcher, so it needs --launcher.")
    if options.launcher is not None and (options.kernel, options.grid, form) != (None, None, None):
        raise TfeError("A launcher makes its own launch, so it takes no --kernel, --grid or --form.")
    if options.launcher is not None and key is None:
        raise TfeError("A launcher names no task; give --key.")


def gravest(checked: Sequence[Checked]) -> Checked:
    return min(checked, key=lambda each: gravity(each.result.kind))


def overall(checked: Sequence[Checked]) -> StepResult:
    """A file's result: that of its gravest kernel, with `kernels` in `raw` if there are several."""
    result, kernels = gravest(checked).result, [each.result.raw | {"kernel": each.name} for each in checked]
    return result if len(checked) == 1 else replace(result, raw=result.raw | {"kernels": kernels})


def _kernels(
    file: Path | str, task: Problem | None, options: Options, warn: Callable[[str], None], form: str | None
) -> list[_Kernel]:
    path, source = (file, _read(file)) if isinstance(file, Path) else (Path("<source>"), file.removeprefix("\ufeff"))
    try:
        module = Module(path, source)
    except ValueError as error:
        if options.bind or options.launcher is not None or task is None:
            raise TfeError(f"{path} is not valid Python: {error}.") from None
        return [WholeProgram(task, source) if form_of(task, form) == PROGRAM else _Plain(task, source, None)]
    if options.launcher is not None and task:
        name = options.launcher.removesuffix(".apply").removesuffix(".forward")
        return [plan_launcher(Launcher(module, name, options.args, options.returns), task)]
    if program := _program(module, source, task, options, form):
        return [program]
    for stray in strays(module) if options == Options() else ():
        if not has_annotations(module):
            raise stray
        warn(str(stray))
    chosen = [(binding, task or _annotated_task(binding)) for binding in bindings(module, options)]
    return [_Plain(spec, source, module) if binding.is_plain else plan(binding, spec) for binding, spec in chosen]


def _program(
    module: Module, source: str, task: Problem | None, options: Options, form: str | None
) -> WholeProgram | None:
    if task is None and (key := annotated_key(module)):
        task = get(key)
    if task is None:
        if form == PROGRAM:
            raise TfeError(f'{module.path} names no task; give --key, or put @tfe.implements("KEY") above its entry.')
        return None
    if form_of(task, form) == KERNEL and (form or options.kernel or not is_program(module, task)):
        return None
    if options.bind:
        raise TfeError("A program makes its own launch, so it takes no --kernel, --grid or --args.")
    return WholeProgram(task, source)


def _read(file: Path) -> str:
    try:
        return read_source(file)
    except (OSError, ValueError) as error:
        raise TfeError(f"Cannot read {file}: {getattr(error, 'strerror', error)}.") from None


def _annotated_task(binding: Binding) -> Problem:
    try:
        form_of(task := get(binding.key), KERNEL)
        return task
    except TfeError as error:
        raise Mistake(binding.where, str(error)) from None


def _jobs(kernel: _Kernel) -> Sequence[Candidate | WholeProgram]:
    if isinstance(kernel, LauncherPlan):  # which launches are verified depends on how the first turn out
        return []
    if isinstance(kernel, WholeProgram):
        return [kernel]
    return candidates(kernel) if isinstance(kernel, Plan) else [Candidate.plain(kernel.spec, kernel.source)]


def _checked(kernel: _Kernel, reports: Iterator[list[Report]], level: str, folder: Path | None) -> Checked:
    """Takes the reports on the kernel's `_jobs`."""
    if isinstance(kernel, LauncherPlan):
        launches = verify_launcher(kernel, level, folder)
        score = scored(launches, Rollout("", kernel.task, is_program=True), float(summary(launches).verdict == "PASS"))
        result = StepResult.of(score, level)
        result.raw.update(call=kernel.call)
        return Checked(kernel.call.partition("(")[0], result, score.candidate)
    if isinstance(kernel, Plan):
        score, binding = judge(kernel, map(summary, reports))
        result, name = StepResult.of(score, level), kernel.binding.name
        # The text is right for one launch only, so it must not carry the task's annotation.
        result.raw.update(source=score.report.text, kernel=name, binding=binding)
        return Checked(name, result, score.candidate)
    configs = next(reports)
    if isinstance(kernel, WholeProgram):
        rollout = Rollout(kernel.source, kernel.problem, is_program=True)
        score = scored(configs, rollout, float(summary(configs).verdict == "PASS"))
        return Checked(PROGRAM, StepResult.of(score, level), score.candidate)
    if kernel.module and summary(configs).verdict == "PASS" and (found := doubt(kernel.module, kernel.spec)):
        configs = [pointed(Report(Kind.UNSUPPORTED, *found), kernel.source)]
    score = scored(configs, Rollout(kernel.source, kernel.spec), float(summary(configs).verdict == "PASS"))
    return Checked(KERNEL_NAME, StepResult.of(score, level), Candidate.plain(kernel.spec, kernel.source))
