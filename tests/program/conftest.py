import itertools

import pytest
from program.samples import AFFINE

from tfe_trl.spec.solution import WholeProgram
from tfe_trl.verifier import composition, engine
from tfe_trl.workers.job import Caches, Job
from tfe_trl.workers.judging import handle
from tfe_trl.workers.programs import verify_program
from tfe_trl.workers.report import summary


@pytest.fixture
def judged(tmp_path):
    """As a worker would, but in this process."""

    def run(source, task=AFFINE):
        job = Job.of(WholeProgram(task, source), Caches(tmp_path, results_key="of a test"))
        return summary(verify_program(job, lambda each: handle(each).report))

    return run


@pytest.fixture
def proved(judged, monkeypatch):
    """By the prover alone: no run looks for a fault, or catches a wrong proof."""
    for module, search in itertools.product((composition, engine), ("refute", "cross_check")):
        monkeypatch.setattr(module, search, lambda *given, **named: None)
    return judged
