"""Finding the kernel in a completion. This runs in the trainer, so it parses no Python and takes linear time."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

# Comments and docstrings are matched only to be stepped over: a marker inside one is part of the code.
_MARKERS = re.compile(
    r"""
      \#[^\n]* | \"\"\".*?\"\"\"
    | (?P<marker> (?:`{3,} | ^[ \t]*~{3,})[\w+-]* | </?(?:triton|code|answer)> )
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_DEFINITION = re.compile(r"^[ \t]*def[ \t]+kernel[ \t]*\(", re.MULTILINE)
_THINKING = re.compile(r"^[ \t]*<think>", re.MULTILINE)


def kernel_source(completion: Any) -> str:
    """The code that a completion gives as its answer, or its last words if it gives none.

    A completion is a string or a list of chat messages. Thinking holds drafts, which are never the answer.
    """
    blocks = [block for text in _texts(completion) for block in _blocks(_without_thinking(text))]
    defining = [block for block in blocks if _DEFINITION.search(block)]
    # A closing remark may quote the signature alone.
    complete = [block for block in defining if "store" in block]
    misnamed = [block for block in blocks if "def " in block]
    return textwrap.dedent((complete or defining or misnamed or blocks or [""])[-1])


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
    return _THINKING.split(answer, maxsplit=1)[0]


def _blocks(text: str) -> Iterator[str]:
    """The stretches between fences and tags. Inside and outside count alike, since either fence may be missing."""
    start = 0
    for match in _MARKERS.finditer(text):
        if match["marker"]:
            yield _stretch(text, start, match.start())
            start = match.end()
    yield _stretch(text, start, len(text))


def _stretch(text: str, start: int, end: int) -> str:
    if start == 0:
        return text[:end]
    # The rest of a marker's line is code only if it starts like code; otherwise it is the fence's label.
    first, _, rest = text[start:end].partition("\n")
    return text[start:end].lstrip() if first.lstrip().startswith(("import ", "from ", "@", "def ")) else rest
