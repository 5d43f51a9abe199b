import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runtime.samples import MISMATCH, RIGHT, fenced

from tfe_trl.reward.completion import kernel_source

DRAFT = fenced(MISMATCH)


def said(content, **rest):
    return {"role": "assistant", "content": content, **rest}


ANSWERS = {
    "bare": RIGHT,
    "fenced": fenced(RIGHT),
    "unlabelled": f"```\n{RIGHT}```",
    "long label": f'```python title="norm.py"\n{RIGHT}```',
    "unclosed": f"Sure:\n```python\n{RIGHT}",
    "opened by the prompt": f"{RIGHT}```\nThat is all.",
    "tildes": f"~~~py\n{RIGHT}~~~\nDone.",
    "on the fence's line": f"Here: ```python {RIGHT.rstrip()}``` Done.",
    "indented": "1. The kernel:\n" + textwrap.indent(fenced(RIGHT), "   "),
    "tags": f"<triton>\n{RIGHT}</triton>",
    "fence in tags": f"<triton>\n```python\n{RIGHT}```\n</triton>",
    "under a heading": f"## Answer\n{fenced(RIGHT)}",
    "CRLF and BOM": "\ufeff" + RIGHT.replace("\n", "\r\n"),
    "usage after": fenced(RIGHT) + "\n```python\nkernel[(4,)](x, w, y, 1e-5, 576, 1024)\n```",
    "signature after": fenced(RIGHT) + "\n```python\ndef kernel(X, W, Y): ...\n```",
    "corrected": f"{DRAFT}\nWait, that is wrong.\n{fenced(RIGHT)}",
    "thinking": f"<think>{DRAFT}</think>{fenced(RIGHT)}",
    "thinking opened by the prompt": f"```python\n{MISMATCH}</think>\n{RIGHT}",
    "message": [said(fenced(RIGHT), reasoning_content=DRAFT)],
    "parts": [said([{"type": "thinking", "text": DRAFT}, {"type": "text", "text": fenced(RIGHT)}])],
    "turns": [said(DRAFT), said(fenced(RIGHT)), {"role": "tool", "content": DRAFT}, said("Done."), said(None)],
}


@pytest.mark.parametrize("completion", ANSWERS.values(), ids=ANSWERS)
def test_the_answer_is_found(completion):
    assert kernel_source(completion).strip() == RIGHT.strip()


@pytest.mark.parametrize(
    "completion",
    [f"<think>{DRAFT}", f"<think>{DRAFT}</think>I give up.", [said("", reasoning_content=DRAFT)], None, [], [3], {}],
)
def test_a_draft_is_no_answer(completion):
    assert "kernel" not in kernel_source(completion)


def test_markers_in_comments_and_docstrings_are_code():
    source = '\n"""Use it so:\n```\nkernel[grid](x)\n```\n"""\n' + RIGHT.replace("* H\n", "* H  # ```\n")
    assert kernel_source(source) == source


@pytest.mark.parametrize(
    "piece", ["`", "```\n", " ", "\n", "\t\n ", '"""', '"', "#", "<think>", "~", "def ", "<triton"]
)
def test_a_flood_is_read(piece):
    # A quadratic reader would not finish.
    assert kernel_source(piece * 200_000 + f"\n</think>{RIGHT}").strip() == RIGHT.strip()
    assert "kernel" not in kernel_source(piece * 200_000 + "x")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["```", "~~~", "\n", " ", "<triton>", "<think>", "</think>", '"""', "#", RIGHT])))
def test_the_last_answer_wins_whatever_was_thought(pieces):
    assert kernel_source("".join(pieces) + "</think>" + fenced(RIGHT)) == RIGHT
