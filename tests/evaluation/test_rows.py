import json

import pytest
from evaluation.rows import rows, written
from runtime.samples import KEY, RIGHT

ROWS = rows(RIGHT, "Non, désolé.\u2028\x85")
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
CLEAN = "\n".join(LINES)


@pytest.mark.parametrize(
    "text",
    [
        "\r\n".join(LINES) + "\r\n",
        "\r".join(LINES),
        f"\n{LINES[0]} \n \n{LINES[1]}\n\n",
        "\ufeff" + "\n\ufeff".join(LINES),
    ],
    ids=["crlf", "cr", "blank lines", "joined files with marks"],
)
def test_a_file_as_people_save_it_scores_as_a_clean_one(evaluate, text):
    clean = evaluate(ROWS, "--json")
    assert (clean[1]["pass@1"], evaluate(text.encode(), "--json")) == (0.5, clean)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-be"), "Give UTF-8"),
        (json.dumps(ROWS).encode(), "JSON array"),
        (json.dumps(ROWS, indent=2).encode(), "JSON array"),
        (f"[{LINES[0]},\n{LINES[1]}\n]".encode(), "JSON array"),
        (json.dumps(ROWS[0], indent=2).encode(), "one JSON object on each line"),
        (json.dumps({"key": KEY, "response": RIGHT}).encode(), "no `completion`"),
        (b"\n", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_form_is_refused_with_the_cause(evaluate, project, content, cause):
    status, out, errors = evaluate(content, "--out", "out.jsonl")
    assert (status, out, cause in errors, (project / "out.jsonl").exists()) == (2, "", True, False)


def test_bad_rows_are_named_and_stop_no_other(evaluate):
    bad = {
        b"[1, 2]": "JSON array",
        b'{"key": "caf\xe9"}': "not UTF-8",
        b'{"a": ' * 100_000: "nested too deeply",
        b'{"key": 3, "completion": ""}': "names no task",
        json.dumps(rows(RIGHT, key=KEY[:-1])[0]).encode(): "did you mean layers[*].input_norm",
        LINES[0][:-9].encode(): "not JSON",
    }
    status, figures, errors = evaluate(b"\n".join([*bad, b"", LINES[0].encode()]), "--json", "--out", "out.jsonl")
    assert (status, figures["samples"], figures["passed"], len(figures["bad_rows"])) == (2, 1, 1, 6)
    for number, (line, cause) in enumerate(zip(errors.splitlines(), bad.values(), strict=False), 1):
        assert line.startswith(f"Error: in.jsonl, line {number}: ") and cause in line
    assert "leave out 6 bad rows whose task is unknown" in errors
    assert [(each["row"], "error" in each) for each in written()] == [*((n, True) for n in range(1, 7)), (8, False)]


def test_a_bad_row_of_a_known_task_counts_against_it(evaluate):
    status, out, _ = evaluate([*rows(RIGHT, None, [RIGHT]), {"key": KEY}])
    assert (status, "25.0%" in out, "count 3 bad rows without a completion as not passed" in out) == (2, True, True)


def test_an_answer_past_the_limit_is_invalid(evaluate):
    evaluate(rows(RIGHT + "\n" * 10_000), "--out", "out.jsonl")
    assert (written()[0]["kind"], "10,000 lines" in written()[0]["message"]) == ("INVALID", True)
