import os
import subprocess
import sys
from contextlib import closing

import pytest
from processes import ended, eventually

from tfe_trl import TfeError
from tfe_trl.pool.client import Limits, Worker

HANDLER = "runtime.faulty_job"
NOTHING = {"do": "nothing"}


@pytest.fixture
def worker():
    worker = Worker(HANDLER, Limits(cpu_seconds=1))
    yield worker
    worker.close()


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("spin", "TIMEOUT", "processor time"),
        ("abort", "ERROR", "Aborted"),
        ("exit", "ERROR", "status 7"),
        ("raise", "ERROR", "ValueError: no good"),
        ("allocate", "ERROR", "out of memory"),
    ],
)
def test_a_fault_costs_one_job_and_not_the_worker(worker, fault, kind, words):
    before = worker.run(NOTHING)
    answer = worker.run({"do": fault})
    assert answer["kind"] == kind
    assert words in answer["message"]
    assert worker.run(NOTHING) == before
    assert worker.run({"aside": fault, "wanted": True}) == answer
    assert worker.run({"aside": fault, "wanted": False}) == {"kind": "UNPROVED"}


def test_work_set_aside_is_done_by_a_fork_of_the_job(worker):
    direct, forked = worker.run(NOTHING), worker.run({"aside": "nothing", "wanted": True})
    assert forked.pop("worker") != direct.pop("worker") and forked == direct


def test_a_hang_is_stopped_with_what_it_started(tmp_path):
    worker = Worker(HANDLER, Limits(wall_seconds=2))
    try:
        assert worker.run({"do": "hang", "pids": str(tmp_path / "pids")})["kind"] == "TIMEOUT"
        _, *pids = (tmp_path / "pids").read_text().split()
        eventually(lambda: all(map(ended, pids)))
        assert worker.run(NOTHING)["kind"] == "UNPROVED"
    finally:
        worker.close()


def test_jobs_start_warm_and_leave_nothing_to_each_other(worker):
    assert [worker.run(NOTHING)["state"] for _ in range(2)] == [["warm", "used"]] * 2


def test_what_a_job_prints_is_not_its_answer(worker):
    assert worker.run({"do": "print"})["kind"] == "UNPROVED"


def test_a_worker_gets_neither_secrets_nor_the_main_module(worker, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    answer = worker.run(NOTHING)
    assert "hunter2" not in str(answer)
    assert "TRITON_INTERPRET" not in answer["environment"]
    assert answer["environment"]["OPENBLAS_NUM_THREADS"] == "1"
    assert answer["main"] == "tfe_trl.pool.worker"


def test_a_killed_worker_is_replaced(worker):
    first = worker.run(NOTHING)
    worker.process.kill()
    second = worker.run(NOTHING)
    assert second["kind"] == "UNPROVED"
    assert second["worker"] != first["worker"]
    assert not os.path.exists(first["environment"]["TMPDIR"])


def test_a_worker_that_cannot_start_says_why():
    with pytest.raises(TfeError, match="No module named 'no_such_handler'"):
        Worker("no_such_handler").run(NOTHING)


def test_a_worker_that_cannot_start_again_costs_one_sample(tmp_path, monkeypatch):
    full = tmp_path / "full"
    handler = f"from {HANDLER} import *\nif Path({str(full)!r}).exists():\n    raise OSError('no space')\n"
    (tmp_path / "fragile_job.py").write_text(handler)
    monkeypatch.syspath_prepend(tmp_path)
    with closing(Worker("fragile_job")) as worker:
        assert worker.run(NOTHING)["kind"] == "UNPROVED"
        full.touch()
        worker.process.kill()
        lost = worker.run(NOTHING)
        assert lost["kind"] == "ERROR" and "no space" in lost["message"]
        full.unlink()
        assert worker.run(NOTHING)["kind"] == "UNPROVED"


def test_a_killed_trainer_leaves_no_process(tmp_path):
    pids = tmp_path / "pids"
    code = f"from tfe_trl.pool.client import Worker; Worker({HANDLER!r}).run(dict(do='hang', pids={str(pids)!r}))"
    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": ":".join(sys.path)}) as trainer:
        try:
            eventually(lambda: pids.exists() and pids.read_text())
        finally:
            trainer.kill()
    eventually(lambda: all(map(ended, pids.read_text().split())))
