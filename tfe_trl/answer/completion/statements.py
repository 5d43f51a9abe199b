"""Lines to top-level Python statements, told from prose by their looks, since the trainer must not parse them."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_FOLD = "\r"  # stands for a line break within a string, so that a docstring is one line
STRING = r"""[rRfFbBuU]{0,2} (?P<quotes>"{3}|'{3}|["']) (?:\\.|(?!(?P=quotes)).)*+ (?P<closed>(?P=quotes))?"""
_INERT = re.compile(rf"\#.* | {STRING}", re.VERBOSE)
_KEYWORD = rf"(?:{'|'.join([*keyword.kwlist, *keyword.softkwlist])})\b"
_COMPOUND = r"(?:if|elif|else|for|while|with|try|except|finally|class|def|async)\b"
_TARGETS = rf"(?!{_KEYWORD})([^\W\d][\w, ]*+)(?::[\w.\[\] ]++)?(?:[-+*/|&^%]++|<<|>>)?=(?!=)"
_ASSIGNED = re.compile(rf"(?:^|(?<=[;=:])) *+{_TARGETS}|\bfor ((?:(?! in )[\w, ]){{1,99}})")
_LIKE_PYTHON = re.compile(
    rf"(?:import|from|assert|del)[ ] | {_COMPOUND}.*[:(\[] | @ | \w*\(\)$ | [^\W\d][\w.]*+[(\[] | \(?{_TARGETS}"
    r"| [\w.]++[ ]= | \([\w, ]++\)[ ]=",
    re.VERBOSE,
)
_NEVER_PYTHON = rf"""
      (?:\b(?!{_KEYWORD})\w++[ ]++ | [)\]][ ]*+)(?!{_KEYWORD})\w  # words that Python never puts side by side
    | [`$?] | !(?!=)                                              # marks that it has no use for
    | ^(?:[%=<] | \*\* | [-*]++$ | [^\w\x00-\x7f] | (?!{_KEYWORD})\w+:$)  # a notebook's magic, a rule or a label
"""
_NOT_PYTHON = re.compile(_NEVER_PYTHON, re.VERBOSE)
_LIKE_PROSE = re.compile(rf"{_NEVER_PYTHON} | [^\w\x00-\x7f] | [^\d.]\.$ | ^(?:[-*]|\d+\.)[ ]", re.VERBOSE)
_DEFINITION = re.compile(r"def[ \t]+(\w+)[ \t]*\(")
_CLASS = re.compile(r"^class[ \t]+(\w+)")
_MEANT_AS_PYTHON = re.compile(r"def |@|\w+ *=")  # in a fence, so that a slip in it is reported
_CLAUSE = re.compile(r"(?:else|elif|except|finally)\b")
_NO_BODY = re.compile(r"pass|return|\(\)|@.*|def .*(?::|\.\.\.|pass)")
_WHOLE_LINE = re.compile(rf"(?!@|.*\b(?:{_COMPOUND}|lambda\b)).*[)\]]|return \w+")
_NAME = re.compile(rf"(?<![\w.])(?!{_KEYWORD})[^\W\d]\w*+")
_READ_NAME = re.compile(rf"{_NAME.pattern}(?![ ]*+=[^=])")
_PARAMETER = re.compile(r"[(,] *+(\w++)")
_IMPORTED = re.compile(r"(\w++)[\w.]*+(?: +as +(\w+))?")


@dataclass(eq=False)
class Statement:
    """With its decorators, and the comments that follow it. The first of a block may be comments alone."""

    lines: list[str] = field(default_factory=list)  # as written, less the statement's own indentation
    code: list[str] = field(default_factory=list)  # of each line that has any: no comment, and `()` for a string
    starts: list[int] = field(default_factory=list)  # where in `code` each logical line starts
    depth: int = 0  # of the brackets left open
    has_body: bool = False

    def add(self, line: str, code: str) -> None:
        self.lines.append(line)
        if code:
            self.starts += [] if self.is_continued else [len(self.code)]
            self.code.append(code)
            self.depth = max(0, self.depth + sum(map(code.count, "([{")) - sum(map(code.count, ")]}")))
            self.has_body |= not self.depth and code.endswith(":")

    @property
    def is_continued(self) -> bool:
        return bool(self.depth or (self.code and self.code[-1].endswith("\\")))

    @property
    def is_decorator(self) -> bool:
        return bool(self.code) and self.code[self.starts[-1]].startswith("@")

    @property
    def is_whole(self) -> bool:
        """False if a cut may have left it as a syntax error."""
        if not self.code:
            return True
        lines = self._logical_lines()
        is_open = self.is_continued or self.is_decorator or lines[-1].endswith(":")
        lacks_handler = lines.count("try:") > sum(line.startswith(("except", "finally")) for line in lines)
        return not (is_open or lacks_handler) and bool(
            self.lines[-1].endswith("\n") or _WHOLE_LINE.fullmatch(lines[-1])
        )

    @property
    def head(self) -> str:
        """Its first line after any decorators."""
        return next((self.code[start] for start in self.starts if not self.code[start].startswith("@")), "")

    @property
    def function(self) -> str | None:
        return match[1] if (match := _DEFINITION.match(self.head)) else None

    @property
    def classes(self) -> set[str]:
        return set(_CLASS.findall(self.head))

    @property
    def has_dots(self) -> bool:
        return "..." in self._logical_lines()

    @property
    def is_outline(self) -> bool:
        """Whether it is a function that leaves out some or all of its body."""
        return bool(self.function) and (self.has_dots or all(map(_NO_BODY.fullmatch, self._logical_lines())))

    @property
    def is_assignment(self) -> bool:
        return not self.has_body and any("=" in _outermost(line) for line in self._logical_lines())

    def binds(self) -> set[str]:
        if function := self.function:
            return {function}
        lines = self._logical_lines()
        if lines and lines[0].startswith(("class ", "if __name__")):
            return set()
        imports = [line.partition("import ")[2] for line in lines if line.startswith(("import ", "from "))]
        return _assigned(lines) | {alias or name for names in imports for name, alias in _IMPORTED.findall(names)}

    def reads(self) -> set[str]:
        lines = [line for line in self._logical_lines() if not line.startswith(("import ", "from "))]
        parameters = {name for line in lines if line.startswith("def ") for name in _PARAMETER.findall(line)}
        return set(_READ_NAME.findall("\n".join(lines))) - (parameters | _assigned(lines) if self.function else set())

    def _logical_lines(self) -> list[str]:
        ends = [*self.starts[1:], len(self.code)]
        return [" ".join(self.code[start:end]) for start, end in zip(self.starts, ends, strict=False)]


def folded(string: re.Match[str]) -> str:
    return string[0].replace("\n", _FOLD)


def unfolded(text: str) -> str:
    return text.replace(_FOLD, "\n")


def runs_of_code(text: str, is_fenced: bool) -> Iterator[list[Statement]]:
    """The statements between one stretch of prose and the next; the last run is the one that ends the text.

    What is fenced is one run, and loses only what no Python holds. What is not fenced must look like Python.
    """
    run, margin = [Statement()], 0
    for line in re.findall(r".*\n|.+", text):
        code, indent, last = _INERT.sub(_stand_in, line).strip(), len(line) - len(line.lstrip(" \t")), run[-1]
        is_shallow_prose = not is_fenced and indent < margin + 4 and _LIKE_PROSE.search(code)
        is_inside = indent > margin and last.has_body and not is_shallow_prose
        if code and not is_inside and (not last.is_continued or _DEFINITION.match(code)):
            if not _is_python(code, is_fenced):
                if is_fenced:
                    last.add("\n", "")  # later lines keep their numbers
                else:
                    yield run
                    run = [Statement()]
                continue
            margin = indent
            if last.is_continued or not (last.is_decorator or _CLAUSE.match(code)):
                run.append(Statement())
        run[-1].add(line[min(indent, margin) :], code)
    yield run


def _stand_in(inert: re.Match[str]) -> str:
    """A string that is left open counts as an open bracket, and as no Python."""
    return "" if inert["quotes"] is None else "()" if inert["closed"] else "?("


def _is_python(code: str, is_fenced: bool) -> bool:
    if is_fenced:
        return bool(_MEANT_AS_PYTHON.match(code) or not _NOT_PYTHON.search(code))
    return bool(_DEFINITION.match(code) or (_LIKE_PYTHON.match(code) and not _LIKE_PROSE.search(code)))


def _outermost(line: str) -> str:
    """Without what is in brackets, but for the targets that it may start with."""
    kept, depth = [], 0
    for part in re.split(r"([][(){}])", re.sub(r"^\(([\w, ]*+)\)", r"\1", line)):
        kept += [] if depth else [part]
        depth = max(0, depth + (part in ("(", "[", "{")) - (part in (")", "]", "}")))
    return "".join(kept).replace("[", "[]")


def _assigned(lines: list[str]) -> set[str]:
    targets = (match[1] or match[2] for line in lines for match in _ASSIGNED.finditer(_outermost(line)))
    return set(_NAME.findall(" ".join(targets)))
