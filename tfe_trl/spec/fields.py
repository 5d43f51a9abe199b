"""Checks of untrusted JSON data. Each gives its data back, or raises ValueError."""

from __future__ import annotations

from typing import Any

from tfe_trl.terms.json_form import MAX_INTEGER, brief, is_name


def record(data: Any, what: str, fields: str) -> dict[str, Any]:
    """An object with just these fields."""
    if not isinstance(data, dict):
        raise ValueError(f"{what} must be an object")
    for name in sorted(data.keys() ^ set(fields.split())):
        raise ValueError(f"{what} has {'an unknown' if name in data else 'no'} field {brief(name)}")
    return data


def sequence(data: Any, what: str, least: int, most: int) -> list[Any]:
    if not isinstance(data, list) or not least <= len(data) <= most:
        raise ValueError(f"{what} must be a list of {least} to {most} items")
    return data


def whole_number(data: Any, what: str, lo: int = -MAX_INTEGER, hi: int = MAX_INTEGER) -> int:
    if type(data) is not int or not lo <= data <= hi:
        limits = f" in {lo}..{hi}" if hi < MAX_INTEGER else f" of at least {lo}" * (lo > -MAX_INTEGER)
        raise ValueError(f"{what} must be an integer{limits}, not {brief(data)}")
    return data


def real_number(data: Any, what: str, lo: float = -MAX_INTEGER) -> float:
    if type(data) not in (int, float) or not lo <= data <= MAX_INTEGER:
        raise ValueError(f"{what} must be a number in {lo}..{MAX_INTEGER}, not {brief(data)}")
    return data  # type: ignore[no-any-return]


def plain_name(data: Any) -> str:
    if not is_name(data):
        raise ValueError(f"{brief(data)} is not a plain name")
    return str(data)
