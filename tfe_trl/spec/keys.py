"""Spec keys: `MODEL@VERSION:node`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from tfe_trl.errors import TfeError
from tfe_trl.terms.json_form import brief

# A key is written into prompts, Python strings and commands, so it holds no quote, space or backslash.
MODEL = r"[A-Za-z0-9_][A-Za-z0-9_.+/-]{0,199}"
VERSION = r"[0-9]{1,6}\.[0-9]{1,6}"
NODE = r"[A-Za-z0-9_][A-Za-z0-9_.*\[\]-]{0,199}"

_KEY = re.compile(rf"({MODEL})(?:@({VERSION}))?:({NODE})")
_LAYER = re.compile(r"\[([0-9]+)\]|\.([0-9]+)(?=\.)")


@dataclass(frozen=True)
class Key:
    model: str
    version: str | None
    node: str

    @classmethod
    def parse(cls, text: str) -> Key:
        match = _KEY.fullmatch(text.strip()) if isinstance(text, str) else None
        if match is None:
            raise TfeError(
                f"{brief(text)} is not a spec key: write MODEL@VERSION:node, "
                "as in openai-community/gpt2@1.0:layers[*].input_norm."
            )
        return cls(*match.groups())

    def __str__(self) -> str:
        return f"{self.model}@{self.version}:{self.node}" if self.version else f"{self.model}:{self.node}"


def is_model(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(MODEL, name) is not None


def split_layer(node: str) -> tuple[str, int | None]:
    """`layers[3].x` and `layers.3.x` as (`layers[*].x`, 3)."""
    match = _LAYER.search(node)
    if match is None:
        return node, None
    return f"{node[: match.start()]}[*]{node[match.end() :]}", int(match[1] or match[2])


def did_you_mean(wanted: str, known: Iterable[str], otherwise: str = ".", meanings: Mapping[str, str] = {}) -> str:
    """The end of a sentence about a mistyped name. `meanings` has what to suggest in place of some known names."""
    by_lower_case = {name.lower(): meanings.get(name, name) for name in known}
    close = [by_lower_case[name] for name in get_close_matches(wanted.lower(), by_lower_case, n=3, cutoff=0.6)]
    return f"; did you mean {' or '.join(dict.fromkeys(close))}?" if close else otherwise


def choose(wanted: str, known: Iterable[str], what: str) -> str:
    """The one of a few names that is `wanted`, in any case."""
    by_lower_case = {name.lower(): name for name in known}
    text = str(wanted).strip().lower()
    if text not in by_lower_case:
        advice = did_you_mean(text, by_lower_case.values(), f"; choose from {', '.join(by_lower_case.values())}.")
        raise TfeError(f"There is no {what} {brief(wanted)}{advice}")
    return by_lower_case[text]
