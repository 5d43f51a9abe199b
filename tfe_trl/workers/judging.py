"""One job, as a worker's child runs it: read, translate, look up, judge, and point at the line."""

from __future__ import annotations

import gc
import json
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tfe_trl.answer.kernel.host import host_remark
from tfe_trl.answer.kernel.refusals import InvalidKernel, KernelError
from tfe_trl.answer.kernel.source import CleanKernel, read_kernel
from tfe_trl.certify.generate import NoProof, generate
from tfe_trl.certify.statement import statement
from tfe_trl.certify.theorem import Theorem
from tfe_trl.spec.encoding import identity_text
from tfe_trl.spec.problem import Config
from tfe_trl.spec.solution import Candidate, Solution, TorchStep
from tfe_trl.spec.step_encoding import step_data
from tfe_trl.store.claims import claimed
from tfe_trl.store.index_hub import IndexHub
from tfe_trl.store.results import ResultsCache
from tfe_trl.store.table import fingerprint
from tfe_trl.triton_ir import frontend
from tfe_trl.triton_ir.frontend import Translation
from tfe_trl.verdicts import Kind, Outcome
from tfe_trl.verifier.composition import judge_steps
from tfe_trl.verifier.engine import Begin, judge
from tfe_trl.verifier.prove.lemmas import Lemmas
from tfe_trl.workers import sample
from tfe_trl.workers.job import Answer, Caches, Job
from tfe_trl.workers.outline import outline
from tfe_trl.workers.programs import read_program
from tfe_trl.workers.report import Report, pointed
from tfe_trl.workers.spare_core import on_spare_core

PATIENCE_SECONDS = 30.0


def warm_up() -> None:
    """Pay for lazy imports and first calls once, in the worker, and not in each child. Raises if a verdict is off."""
    frontend.lower(frontend.translate(read_kernel(sample.KNOWN_RIGHT.rewritten(sample.VARIED))))
    with TemporaryDirectory() as folder:
        caches = Caches(Path(folder), results_key="unshared")
        for source in sample.KERNELS * 2:  # the second time from the cache
            report = handle(Job.of(sample.KNOWN_RIGHT.rewritten(source), caches)).report
            if report.kind != (Kind.QUICK if source == sample.RIGHT else Kind.MISMATCH):
                raise RuntimeError(f"a sample kernel is {report.kind}: {report.message}")


def handle(job: Job) -> Answer:
    if job.launch is None:
        return Answer(read_program(job))
    candidate, caches = job.candidate(), job.caches
    if candidate.solution.before or candidate.solution.after:
        return Answer(_verify_steps(candidate, job))
    if job.level == "proof":
        return _theorem(candidate)
    try:
        kernel = read_kernel(candidate)
    except KernelError as error:
        return Answer(_explained(_refusal(error), candidate))
    configs = [asdict(config) for config in kernel.configs]
    if configs and not any(_agrees(config.values, candidate) for config in kernel.configs):
        return Answer(Report(Kind.UNSUPPORTED, "This launch is none of its configs.", written_configs=configs))
    # The cache knows statements by their place in the cleaned text, which does not depend on comments or layout.
    placed = replace(kernel, lines={place: place for place in kernel.lines})
    cache = ResultsCache(caches.folder, caches.capacity, caches.results_key)
    hub = IndexHub(caches.folder, caches.index_key) if caches.index_key else None
    lemmas = Lemmas(hub.seconds if hub else None)
    report = _verify(placed, cache, lemmas, on_spare_core if job.is_alone else nullcontext)
    if hub:
        hub.count_hits(lemmas.used)
        report = replace(report, lemma_hits=len(lemmas.used), lemma_saved_s=sum(lemmas.used.values(), 0.0))
    report = replace(report, text=kernel.text, line=kernel.lines.get(report.line or 0), written_configs=configs)
    return Answer(_explained(report, candidate), lemmas.wanted)


def _explained(report: Report, candidate: Candidate) -> Report:
    """With what depends on the source as it was written, which the cache never sees."""
    remark = "" if report.verdict == "PASS" else host_remark(candidate)
    return pointed(replace(report, message=report.message + remark), candidate.solution.source)


def _agrees(config: Config, candidate: Candidate) -> bool:
    return config.items() <= {**candidate.constexprs, **candidate.launch.config}.items()


def _theorem(candidate: Candidate) -> Answer:
    """The second job of the proof level, for a kernel that has passed the first."""
    gc.disable()  # the child ends with this job, and the search leaves much garbage to look through
    program = frontend.translate(read_kernel(candidate)).program
    try:
        proof = generate(program, candidate)
        claim = statement(program, candidate, proof.readings, proof.exp_floor)
    except NoProof as reason:
        return Answer(Report(Kind.UNPROVED, f"No proof could be written: {reason}."))
    return Answer(Report(Kind.QUICK, "It has a theorem."), theorem=Theorem(claim, tuple(proof.lemmas), proof.body))


def _verify(kernel: CleanKernel, cache: ResultsCache, lemmas: Lemmas, begin: Begin) -> Report:
    spec_text = identity_text(kernel.candidate)
    likeness = fingerprint(spec_text, outline(kernel.text, kernel.candidate.launch))
    # Only a rejection may skip the compiler: a PASS is always tied to the TTIR of this very source.
    if rejection := cache.rejection(likeness):
        return _report(*rejection, cache_hit=True)
    try:
        translation = frontend.translate(kernel)
    except KernelError as error:
        return _refusal(error)

    identity = fingerprint(spec_text, translation.digest)  # whatever its names and comments
    with claimed(cache.folder, identity, PATIENCE_SECONDS):  # another rank may be at work on this very kernel
        cached = cache.outcome(identity, "quick")
        outcome = cached or judge(translation, lemmas, begin)
        if cached is None:
            cache.keep_outcome(identity, "quick", outcome)
    place = next((op.line for op in translation.program.walk() if op.position == outcome.position), None)
    cache.keep_rejection(likeness, outcome, place)
    return replace(_report(outcome, place, cache_hit=cached is not None), digest=translation.digest, identity=identity)


def _verify_steps(candidate: Candidate, job: Job) -> Report:
    """Its line is in the source of the step that its details name."""
    if job.level == "proof":
        return Report(
            Kind.UNSUPPORTED, "Only a program of one step, a single launch, has a theorem yet; use the quick level."
        )
    steps: list[Translation | TorchStep] = []
    for step in candidate.solution.steps:
        try:
            steps.append(
                frontend.translate(read_kernel(Candidate(candidate.problem, step)), is_a_step=True)
                if isinstance(step, Solution)
                else step
            )
        except KernelError as error:
            return replace(_refusal(error), details={"step": len(steps)})
    names = (_name_of(x) if isinstance(x, Translation) else json.dumps(step_data(x)) for x in steps)
    identity, cache = fingerprint(*names), ResultsCache(job.caches.folder, job.caches.capacity, job.caches.results_key)
    with claimed(cache.folder, identity, PATIENCE_SECONDS):
        cached = cache.outcome(identity, "quick")
        outcome = cached or judge_steps(steps)
        if cached is None:
            cache.keep_outcome(identity, "quick", outcome)
    at_fault = [x for at, x in enumerate(steps) if at == outcome.details.get("step") and isinstance(x, Translation)]
    line = next((op.line for x in at_fault for op in x.program.walk() if op.position == outcome.position), None)
    digest = " ".join(step.digest for step in steps if isinstance(step, Translation))
    return replace(_report(outcome, line, cache_hit=cached is not None), digest=digest, identity=identity)


def _name_of(launch: Translation) -> str:
    return fingerprint(
        identity_text(launch.kernel.candidate), launch.digest, *launch.kernel.candidate.solution.tried_on
    )


def _report(outcome: Outcome, line: int | None, cache_hit: bool) -> Report:
    findings = (outcome.counterexample, outcome.holds_when, outcome.details)
    return Report(outcome.kind, outcome.message, line, *findings, cache_hit=cache_hit)


def _refusal(error: KernelError) -> Report:
    return Report(Kind.INVALID if isinstance(error, InvalidKernel) else Kind.UNSUPPORTED, str(error), error.line)
