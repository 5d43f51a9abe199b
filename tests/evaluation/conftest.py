import json
import sys
from unittest.mock import Mock

import pytest
from runtime.conftest import project  # noqa: F401

from tfe_trl.cli import main
from tfe_trl.reward import timing
from tfe_trl.reward.gate import Gate


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def evaluate(project, shared_cache, monkeypatch, capsys):  # noqa: F811
    """Runs `tfe-trl eval` on rows or bytes, and gives its status, its output (parsed, with --json) and its errors."""
    (project / ".tfe").symlink_to(shared_cache)

    def run(rows, *options):
        content = rows if isinstance(rows, bytes) else "".join(f"{json.dumps(row)}\n" for row in rows).encode()
        (project / "in.jsonl").write_bytes(content)
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["tfe-trl", "eval", "in.jsonl", *options])
        with pytest.raises(SystemExit) as ending:
            main()
        out, errors = capsys.readouterr()
        return ending.value.code, json.loads(out) if out and "--json" in options else out, errors

    return run


@pytest.fixture
def gated(monkeypatch):
    """The sources that have gone through the gate."""
    sources, score = [], Gate.score

    def watched(gate, rollouts):
        sources.extend(rollout.source for rollout in rollouts)
        return score(gate, rollouts)

    monkeypatch.setattr(Gate, "score", watched)
    return sources


@pytest.fixture
def gpu(monkeypatch, request):
    """Stands in for `GpuTimer`. A kernel gets the outcome of a piece of its text in `outcomes`, or else 10 µs."""
    timer = Mock(outcomes={}, card=request.node.name)  # or the shared cache would know its latencies

    def time(candidate, *_):
        outcome = next((value for piece, value in timer.outcomes.items() if piece in candidate.solution.source), 10.0)
        if isinstance(outcome, Exception):
            raise outcome
        return timing.Timing(outcome, "scripted", timer.card)

    timer.time = time
    monkeypatch.setattr(timing, "GpuTimer", lambda *named: timer)
    return timer
