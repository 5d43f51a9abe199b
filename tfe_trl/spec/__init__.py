"""Specs: what each task asks for, as locked by `tfe-trl pull` or `add`."""

from importlib import import_module
from typing import Any

from tfe_trl.spec.encoding import loads
from tfe_trl.spec.lookup import get
from tfe_trl.spec.problem import Problem

__all__ = ["Problem", "add", "get", "resolve"]


def resolve(task: str | Problem) -> Problem:
    """A task however it is given: a key of the project's lock, a dataset's spec string, or a spec."""
    if isinstance(task, Problem):
        return task
    return loads(task) if isinstance(task, str) and "{" in task else get(task)


def __getattr__(name: str) -> Any:
    if name == "add":  # which belongs to the builder, and needs torch
        return import_module("tfe_trl.datasets_builder.added.adding").add
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
