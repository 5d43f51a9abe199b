"""Finding the answer in a completion. This runs in the trainer, so it parses no Python and takes linear time."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfe_trl.answer.completion.markdown import Block, code_blocks
from tfe_trl.answer.completion.statements import Statement, unfolded
from tfe_trl.answer.completion.thinking import said
from tfe_trl.answer.kernel.host import LAUNCHED_ELSEWHERE
from tfe_trl.answer.python_text import with_plain_newlines
from tfe_trl.spec.calls import CLASS_NAME, FUNCTION_NAME
from tfe_trl.spec.problem import KERNEL_NAME
from tfe_trl.verdicts import Kind

MAX_CHARACTERS, MAX_LINES = 262_144, 10_000  # of what a completion says; its thinking has no limit

_TOO_LONG = f"The answer is longer than {MAX_CHARACTERS:,} characters or {MAX_LINES:,} lines, not counting thinking."
_CUT_THINKING = "The completion was cut off while thinking, and a draft is no answer."
_CUT_ANSWER = "The completion was cut off before the end of a kernel."
_STORE = re.compile(r"\b(?:store|atomic_\w+) *\(")
_KERNEL = re.compile(rf"\b{KERNEL_NAME}\b")
_RETURN = re.compile(r"\breturn\b")
_ENTRY = re.compile(rf"(?:def[ \t]+{FUNCTION_NAME}|class[ \t]+{CLASS_NAME})\b")
_DOTS = re.compile(r"\.\.\.$")
_ELISION = re.compile(r"^\s*+#\s*+(?:\.\.\.|…)")


@dataclass(frozen=True)
class Completion:
    """A string or a list of chat messages, with what is known of how it was generated."""

    content: Any
    starts_thinking: bool = False  # its last message does, since the prompt opened the thinking
    is_cut: bool | None = None  # None if only the text can tell


@dataclass(frozen=True)
class Answer:
    source: str
    excuse: tuple[Kind, str] | None = None  # the real reason, if the source turns out to be no whole kernel


def read_answer(completion: Completion, is_program: bool = False) -> Answer:
    texts, ends_thinking = _said(completion)
    if sum(map(len, texts)) > MAX_CHARACTERS or sum(1 + text.count("\n") for text in texts) > MAX_LINES:
        return Answer("", (Kind.TRUNCATED if completion.is_cut else Kind.INVALID, _TOO_LONG))
    by_text = list(map(code_blocks, texts))
    blocks = [block for found in by_text for block in found]
    ending = next((block for block in by_text[-1] if block.ends_text), None)
    in_fence = ending is not None and ending.fence == "open"

    last = ending.statements[-1] if ending and ending.fence != "closed" else None
    may_be_cut = in_fence if completion.is_cut is None else completion.is_cut
    if is_program:
        block, kernel = _entry(blocks, last if may_be_cut else None)
        source, is_written = _whole(blocks, block, kernel), _is_entry(kernel) and _holds(_RETURN, kernel)
    else:
        block, kernel = _chosen(blocks, last if may_be_cut else None)
        source = _assembled(blocks, block, kernel)
        is_written = bool(kernel.function) and not kernel.is_outline and _holds(_STORE, *block.statements)
    is_cut = completion.is_cut
    if is_cut is None:
        is_cut = ends_thinking or (in_fence and (kernel.is_continued or not is_written))
    if not is_cut or (is_written and kernel is not last):
        return Answer(source)
    return Answer(source, (Kind.TRUNCATED, _CUT_THINKING if ends_thinking else _CUT_ANSWER))


def assistant_texts(content: Any) -> list[str]:
    return [_text_of(message.get("content")) for message in _assistant_messages(content)]


def _assistant_messages(content: Any) -> list[Mapping[str, Any]]:
    if isinstance(content, str):
        return [{"content": content}]
    messages = content if isinstance(content, list | tuple) else [content]
    return [each for each in messages if isinstance(each, Mapping) and each.get("role", "assistant") == "assistant"]


def _text_of(content: Any) -> str:
    if isinstance(content, list | tuple):
        parts = [part.get("text") for part in content if isinstance(part, Mapping) and part.get("type") == "text"]
        return "".join(part for part in parts if isinstance(part, str))
    return content if isinstance(content, str) else ""


def _said(completion: Completion) -> tuple[list[str], bool]:
    """The stretches of the assistant's messages that are not thinking, and whether the last message ends in it."""
    if not (messages := _assistant_messages(completion.content)):
        return [""], False
    *earlier, last = map(with_plain_newlines, assistant_texts(messages))
    is_latest = not isinstance(completion.content, list) or completion.content[-1] is messages[-1]
    answer, ends_thinking = said(last, completion.starts_thinking and is_latest)
    has_thought = any(messages[-1].get(field) for field in ("reasoning_content", "reasoning", "thinking"))
    ends_thinking |= has_thought and not last.strip() and not messages[-1].get("tool_calls")
    return [*(each for text in earlier for each in said(text, False)[0]), *answer], ends_thinking


def _holds(pattern: re.Pattern[str], *statements: Statement) -> bool:
    return any(pattern.search(code) for statement in statements for code in statement.code)


def _chosen(blocks: list[Block], cut: Statement | None) -> tuple[Block, Statement]:
    """The last definition of the kernel that has a real body, or that was cut off. Failing that, what comes nearest."""
    best, chosen = (False, False, False), (Block([], "none"), Statement())
    lines: set[str] = set()  # of the chosen one, if it stores
    for block, each in [(owner, each) for owner in blocks for each in owner.statements if each.code]:
        stores, is_unfinished = _holds(_STORE, each), each is cut and not _holds(_DOTS, each)
        # A closing remark may quote part of the kernel, or wrap it in a plain function of the same name.
        is_excerpt = lines > set(each.code) and (not stores or any(map(_ELISION.match, each.lines)))
        has_body = bool(each.function) and (is_unfinished or not (each.is_outline or is_excerpt))
        rank = (each.function == KERNEL_NAME, has_body, stores or each.code[0].startswith("@"))
        if rank >= best:
            best, chosen, lines = rank, (block, each), set(each.code if stores else ())
    return chosen


def _assembled(blocks: list[Block], own: Block, kernel: Statement) -> str:
    """The kernel's block, host code and all, amid what the kernel needs from other blocks."""
    here = blocks.index(own) if own in blocks else 0
    needed, texts = _needed(blocks, here, kernel), []
    for block in blocks:
        for statement in block.statements:
            text = unfolded("".join(statement.lines))
            if statement in needed or (block is own and (block.fence == "closed" or _is_harmless(statement))):
                texts.append(text)
            elif block is own and statement is not own.statements[-1]:
                texts.append("\n" * text.count("\n"))
    launch = re.compile(rf"\b{kernel.function}\[")
    if any(_holds(launch, *block.statements) for block in blocks[here + 1 :]):
        texts.append(LAUNCHED_ELSEWHERE)
    return _joined(texts)


def _is_entry(statement: Statement) -> bool:
    return bool(_ENTRY.match(statement.head))


def _entry(blocks: list[Block], cut: Statement | None) -> tuple[Block, Statement]:
    """The last `forward` or `ModelNew` that has a real body, or that was cut off. Failing that, what comes nearest."""

    def rank(pair: tuple[Block, Statement]) -> tuple[bool, ...]:
        each = pair[1]
        has_body = each is cut or (_holds(_RETURN, each) and not each.has_dots)
        return _is_entry(each), has_body, pair[0].fence != "none"

    pairs = [(block, each) for block in blocks for each in block.statements if each.code]
    return max(reversed(pairs), key=rank, default=(Block([], "none"), Statement()))


def _whole(blocks: list[Block], own: Block, entry: Statement) -> str:
    """All of the entry's block, amid what that needs from other blocks."""
    needed = _needed(blocks, blocks.index(own) if own in blocks else 0, entry, with_host_code=True)
    kept = (each for block in blocks for each in block.statements if block is own or each in needed)
    return _joined([unfolded("".join(statement.lines)) for statement in kept])


def _joined(texts: list[str]) -> str:
    texts = list(filter(None, texts))
    return "".join([*(text if text.endswith("\n") else f"{text}\n" for text in texts[:-1]), *texts[-1:]])


def _is_harmless(statement: Statement) -> bool:
    """Outside a closed fence, host code may have been cut, a formula may pass for code, and an outline may follow."""
    may_be_formula = statement.is_assignment and not _holds(_KERNEL, statement)
    return statement.is_whole and not may_be_formula and statement.function != KERNEL_NAME


def _needed(blocks: list[Block], here: int, kernel: Statement, with_host_code: bool = False) -> set[Statement]:
    """The kernel, and the helpers, constants and imports that it reaches."""
    binders: dict[str, dict[int, list[Statement]]] = defaultdict(lambda: defaultdict(list))
    entries = {FUNCTION_NAME, CLASS_NAME} if with_host_code else {KERNEL_NAME}
    for number, block in enumerate(blocks):
        for statement in block.statements:
            is_host_function = not with_host_code and statement.function and not statement.code[0].startswith("@")
            if number == here or not (is_host_function or statement.is_outline or statement.is_continued):
                names = statement.binds() | statement.classes if with_host_code else statement.binds()
                for name in names - entries - {"range"}:
                    binders[name][number].append(statement)
    names_kernel = [_holds(_KERNEL, *block.statements) for block in blocks]

    def source_of(places: Mapping[int, list[Statement]], start: int) -> int:
        """The last block, as in one file. But prose, an import, another try and an example correct nothing."""

        def weight(number: int) -> tuple[bool, bool, int]:
            corrects = not names_kernel[number] and not places[number][-1].code[0].startswith(("import ", "from "))
            return number <= start or corrects, number == start or blocks[number].fence != "none", number

        return max(places, key=weight)

    needed, pending = {kernel}, [(here, kernel)]
    while pending:
        reader, statement = pending.pop()
        for name in sorted(statement.reads()):
            if places := binders.pop(name, None):
                number = source_of(places, reader if reader in places else here)
                found = [(each, binder) for each in {number, here} for binder in places.get(each, ())]
                pending += [(each, binder) for each, binder in found if binder not in needed]
                needed.update(binder for _, binder in found)
    return needed
