"""Finding the kernel in a completion. This runs in the trainer, so it parses no Python and takes linear time."""

from __future__ import annotations

import keyword
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

_KEYWORD = rf"(?:{'|'.join([*keyword.kwlist, *keyword.softkwlist])})\b"
_PROSE = rf"""
      \*\*\w | (?:[-*]|\d+\.)[ ][*`A-Z]                             # a heading in bold, or a bullet
    | (?!{_KEYWORD})[^\W\d]\w*(?:['’]\w+)?[ ](?!{_KEYWORD})[\w`]  # two words that Python never puts side by side
    | [^\x00-\x7f][^=\n]*$                                        # a script that has no spaces
"""
# Comments and docstrings are matched only to be stepped over: a marker inside one is part of the code.
_INERT = r"\#[^\n]* | \"{3}.*?\"{3} | '{3}.*?'{3}"
_FLAGS = re.VERBOSE | re.DOTALL | re.MULTILINE
_MARKERS = re.compile(
    rf"{_INERT} | (?P<found> (?:```+ | ^[ \t]*~~~+)[\w+-]* | </?(?:triton|code|answer)> | ^(?={_PROSE}))", _FLAGS
)
_STATEMENTS = re.compile(rf"{_INERT} | (?P<found> ^(?!(?:else|elif|except|finally)\b)[\w@])", _FLAGS)
_DEFINITION = re.compile(r"^[ \t]*def[ \t]+kernel[ \t]*\(", re.MULTILINE)
_FUNCTION = re.compile(r"^def[ \t]+(\w+)", re.MULTILINE)
_CUT_WORD = re.compile(r"(?<=\n)\w+\Z")
_CONSTANT = re.compile(r"\w+(?:: [\w.]+)? *=[^\n]*[\w)\]]\n\s*")
_THINKING = re.compile(r"^[ \t]*<think>", re.MULTILINE)


def kernel_source(completion: Any) -> str:
    """The code that a completion gives as its answer, or its last stretch of text if it gives none.

    A completion is a string or a list of chat messages. Thinking holds drafts, which are never the answer.
    """
    blocks = [block for text in _texts(completion) for block in _blocks(_without_thinking(text))]
    defining = [block for block in blocks if _DEFINITION.search(block)]
    # A closing remark may quote the signature alone.
    complete = [block for block in defining if "store" in block]
    misnamed = [block for block in blocks if "def " in block]
    answer = (complete or defining or misnamed or blocks or [""])[-1]
    return _with_helpers(answer, [block for block in blocks if "triton.jit" in block and not _DEFINITION.search(block)])


def _with_helpers(answer: str, others: list[str]) -> str:
    """The answer, after each other block that defines a function which it calls and lacks."""
    lacking = set(re.findall(r"\b(\w+)\(", answer)) - set(_FUNCTION.findall(answer))
    needed = [answer]
    for block in reversed(others):
        if defined := lacking.intersection(_FUNCTION.findall(block)):
            lacking -= defined
            needed.append(block)
    return "\n".join(reversed(needed))


def _texts(content: Any) -> Iterator[str]:
    if isinstance(content, str):
        yield content
    elif isinstance(content, list | tuple | Mapping):
        for message in [content] if isinstance(content, Mapping) else content:
            if isinstance(message, Mapping) and message.get("role", "assistant") == "assistant":
                yield _text_of(message.get("content"))


def _text_of(content: Any) -> str:
    if isinstance(content, list | tuple):
        parts = [part.get("text") for part in content if isinstance(part, Mapping) and part.get("type") == "text"]
        return "".join(part for part in parts if isinstance(part, str))
    return content if isinstance(content, str) else ""


def _without_thinking(text: str) -> str:
    # A chat template may open the thinking in the prompt, and a token limit may cut it off.
    answer = text.rpartition("</think>")[2].replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff")
    return _THINKING.split(answer.replace("\N{NO-BREAK SPACE}", " "), maxsplit=1)[0]


def _blocks(text: str) -> Iterator[str]:
    """The stretches between fences, tags and prose. Inside and outside count alike, since a fence may be missing."""
    markers = [match for match in _MARKERS.finditer(text) if match["found"] is not None]
    ends = [*(marker.start() for marker in markers), len(text)]
    yield textwrap.dedent(text[: ends[0]])
    for marker, end in zip(markers, ends[1:], strict=True):
        block = _after_marker(text[marker.end() : end])
        yield _without_cut_off_end(block) if end == len(text) else block


def _after_marker(stretch: str) -> str:
    # The rest of a marker's line is code only if it starts like code; otherwise it is the fence's label.
    first, _, rest = stretch.partition("\n")
    return stretch.lstrip() if first.lstrip().startswith(("import ", "from ", "@", "def ")) else textwrap.dedent(rest)


def _without_cut_off_end(block: str) -> str:
    """A token limit may end an unclosed block in the middle of the host code that follows the kernel."""
    whole = _CUT_WORD.sub("", block)
    starts = [0, *(match.start() for match in _STATEMENTS.finditer(whole) if match["found"])]
    while len(starts) > 1 and block.startswith("@", starts[-2]):
        starts.pop()
    rest, last = whole[: starts[-1]], whole[starts[-1] :]
    is_constant = _CONSTANT.fullmatch(last) and last.count("(") == last.count(")")
    is_needed = is_constant or (last.startswith("@") and "jit" in last) or _DEFINITION.search(last)
    return rest if _DEFINITION.search(rest) and not is_needed else whole
