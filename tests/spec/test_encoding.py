import json
import random
from dataclasses import fields, replace

import pytest
from contracts import SPECS, restated

from tfe_trl.errors import TfeError
from tfe_trl.spec.encoding import dumps, identity_text, loads, read_candidate, solution_data
from tfe_trl.spec.problem import Dimension, Input, Launch, Output, Problem, Scratch
from tfe_trl.spec.solution import Candidate, Solution
from tfe_trl.terms import build as t
from tfe_trl.terms.json_form import decode, encode
from tfe_trl.terms.term import Sort, make

VALUE, NARROW = ("outputs", "Y", "value"), ("outputs", "Y", "narrow")


def changed(path, value, task="qwen_norm"):
    data = place = json.loads(dumps(SPECS[task]))
    for step in path[:-1]:
        place = place[step]
    place[path[-1]] = value
    return json.dumps(data)


def nested(depth):
    return "eps" if depth == 0 else ["neg", nested(depth - 1)]


def squared(depth):
    return ["add", "M", "H"] if depth == 0 else ["mul", squared(depth - 1), squared(depth - 1)]


@pytest.mark.parametrize("name", SPECS)
def test_a_spec_survives_its_string(name):
    assert loads(dumps(SPECS[name])) == SPECS[name]


@pytest.mark.parametrize("name", ["add_norm", "attention", "softmax"])
def test_the_order_of_fields_does_not_matter(name):
    text = dumps(SPECS[name])
    assert dumps(loads(json.dumps(json.loads(text), sort_keys=True))) == text


def test_a_narrow_step_is_named_by_any_place_that_has_it():
    spec = SPECS["add_norm"]
    assert json.loads(dumps(spec))["outputs"]["Y"]["narrow"] == [0, 2, 10]
    assert loads(changed(NARROW, [13, 0], "add_norm")).outputs["Y"].narrow == spec.outputs["Y"].narrow[::2]


def test_the_narrow_steps_are_part_of_a_task_s_identity():
    spec = SPECS["smol_norm"]
    assert "narrow" not in identity_text(Candidate.plain(spec.all_in_fp32))
    assert identity_text(Candidate.plain(spec)) != identity_text(Candidate.plain(spec.all_in_fp32))


def test_a_new_value_keeps_only_the_narrow_steps_that_it_has():
    y = SPECS["smol_norm"].outputs["Y"]
    assert replace(y, value=t.add(y.value.left, 1)).narrow == (y.value.left,)


def test_the_fields_that_format_2_added_are_read():
    plain = SPECS["qwen_norm"]
    parameters, scratch = (*plain.offered.parameters, "S"), {"S": Scratch((t.var("M"),), "f32")}
    with_scratch = restated(plain, parameters=parameters, scratch=scratch)
    assert loads(dumps(with_scratch)) == with_scratch
    assert loads(json.dumps(json.loads(dumps(plain)) | {"least_work": 7})) == plain


def test_every_field_of_a_spec_is_stored():
    """One that is not would be lost on the way to the verifier."""
    data = json.loads(dumps(SPECS["qwen_norm"]))
    stored = {Input: set(data["inputs"]["X"]), Output: set(data["outputs"]["Y"])}
    assert {kind: {field.name for field in fields(kind)} for kind in stored} == stored
    whole = {field.name for kind in (Problem, Launch) for field in fields(kind)}
    assert whole == {*data, "offered", "tiles", "scratch", "module"} - {"format"}


def test_a_solution_cannot_reach_past_its_problems_domain_or_change_its_constants():
    spec = SPECS["qwen_norm"]
    part = Candidate(spec, Solution("", spec.offered.configured({"BLOCK": 64}), {"M": (2, 9)}))
    data = json.loads(json.dumps(solution_data(part)))
    assert read_candidate(spec, data) == part and part.domains["M"] == Dimension(2, 9, 9)
    assert identity_text(part) != identity_text(replace(part, solution=replace(part.solution, box={})))
    for change in ({"box": {"M": (0, 9)}}, {"box": {"M": (9, 2)}}, {"tiles": {"BLOCK": 64, "H": 1}}):
        with pytest.raises(ValueError, match=r"must be"):
            read_candidate(spec, data | change)


def test_integers_are_plain_arithmetic_in_any_order():
    a, b = t.var("a"), t.var("b")
    term = t.add(t.sub(t.mul(t.mul(b, a), 3), b), 4)
    assert encode(term) == ["add", ["add", ["mul", -1, "b"], ["mul", ["mul", 3, "a"], "b"]], 4]
    other_spelling = ["sub", ["add", 4, ["mul", "b", ["mul", "a", 3]]], "b"]
    assert decode(other_spelling, {"a": Sort.INT, "b": Sort.INT}, {}) is term


def test_the_provers_own_terms_cannot_be_written():
    with pytest.raises(ValueError, match="inf"):
        encode(make("inf", Sort.REAL, data=1))


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        (("format",), 4, "upgrade tfe-trl"),
        (("format",), True, "format must be an integer"),
        (("extra",), 1, "unknown field 'extra'"),
        (("key",), 'a:b")\nprint("', "not a spec key"),
        (("family",), "two words", "not a plain name"),
        (("parameters",), ["X", "W", "Y", "eps", "H", "H"], "declared once"),
        (("parameters",), ["X", "W", "Y", "eps", "H", "lambda"], "not a plain name"),
        (("constexprs", "H"), 0, "empty or too large"),
        (("constexprs", "H"), 5120.0, "H must be an integer"),
        (("scalars", "eps"), "1e999999999", "not a fraction"),
        (("scalars", "eps"), "1/0", "not a fraction"),
        (("domains", "M", "lo"), 0, "least M"),
        (("domains", "M", "timing"), 70000, "timed M"),
        (("grid",), [["sub", "M", 1]], "empty or too large"),
        (("grid",), ["eps"], "not a known name"),
        (("inputs", "X", "dtype"), "f64", "dtype of X"),
        (("inputs", "X", "hi"), -(10**8), "greatest value of X"),
        (("inputs", "W"), {"shape": ["H"], "dtype": "i32", "lo": 0, "hi": 2**31, "also": []}, "greatest value of W"),
        (("outputs",), {}, "declared once"),
        (("outputs", "Y", "index"), ["m", "H"], "a new name for each axis"),
        (NARROW, None, "narrow steps of Y must be a list"),
        (NARROW, [0] * 99, "narrow steps of Y must be a list of 0 to"),
        (NARROW, [99], "narrow step of Y must be an integer in 0.."),
        (NARROW, [-1], "narrow step of Y must be an integer in 0.."),
        (NARROW, [True], "narrow step of Y must be an integer"),
        (NARROW, [2], "narrow step 2 of Y is no operation that gives a real"),
        (NARROW, [1, 1], "narrow step 1 of Y is listed twice"),
        (VALUE, "eps", "narrow steps of Y must be a list of 0 to 0"),
        (VALUE, "m", "must be real"),
        (VALUE, "z", "not a known name"),
        (VALUE, ["inf", 1], "'inf' is not an operation"),
        (VALUE, ["read", "Y", "m", "h"], "not an input tensor"),
        (VALUE, ["read", "X", "m"], r"takes \(int, int\)"),
        (VALUE, ["add", "eps", "m"], "add takes"),
        (VALUE, ["exp", "eps", "eps"], "exp takes"),
        (VALUE, ["sum", "m", "H", "eps"], "cannot name the variable"),
        (VALUE, ["to_real", ["mod", "m", 0]], "must be positive"),
        (VALUE, nested(100), "deeper than"),
        (VALUE, ["to_real", squared(5)], "too large"),
    ],
)
def test_a_bad_field_is_named(path, value, complaint):
    with pytest.raises(TfeError, match=complaint):
        loads(changed(path, value))


@pytest.mark.parametrize(
    "text", [None, "", "[]", "[" * 100_000, " " * 300_000, '{"format": 1, "format": 1}'], ids=range(6)
)
def test_what_is_no_spec_is_refused(text):
    with pytest.raises(TfeError):
        loads(text)


def test_any_one_replaced_field_gives_a_usable_spec_or_a_clear_error():
    rng = random.Random(0)
    junk = [None, True, -1, 0, 2**70, 1.5, "", "M", "X", [], {}, [[]], ["pi"], ["read"], ["sum", [], 1, 1], {"M": 1}]
    refused = 0
    for _ in range(1500):
        task = rng.choice(list(SPECS))
        path, place = [], json.loads(dumps(SPECS[task]))
        while isinstance(place, dict | list) and place and (not path or rng.random() < 0.85):
            path.append(rng.choice(list(place)) if isinstance(place, dict) else rng.randrange(len(place)))
            place = place[path[-1]]
        try:
            spec = loads(changed(path, rng.choice(junk), task))
        except TfeError:
            refused += 1
        else:
            assert loads(dumps(spec)) == spec
            assert spec.lean and spec.formula
    assert 1000 < refused < 1500
