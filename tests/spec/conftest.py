import pytest


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty folder, which is the working directory."""
    monkeypatch.delenv("TFE_PROJECT", raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path
