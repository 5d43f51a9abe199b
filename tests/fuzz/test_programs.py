"""The reader of host code, on damaged programs: it refuses, or agrees with Python."""

import re

from fuzz.rounds import mutated, rounds
from program.host_codes import PROGRAMS
from program.in_python import as_python_runs, as_read
from program.samples import AFFINE, program

from tfe_trl.answer.binding.places import Refusal
from tfe_trl.answer.completion.reading import Completion, read_answer
from tfe_trl.answer.program.plan import plan_program

_TOKEN = re.compile(r"\w+|\s+|.")
ALPHABET = [
    *"0 1 2 -1 24 4096 0.5 True None ... 'a' x y rows width self torch triton tl () [] {} [0] [::2] [None]".split(),
    *".shape .t() .view(-1) + - * / // % ** << < == , . * = : list tuple range len min int float".split(),
    *(f" {word} " for word in "if else and or not in is for lambda return del global yield".split()),
]
KIN = [words.split() for words in ("0 1 2 3 4 5 6 -1 -2 24 37 True rows width", "+ - * // % /", "< > <= ==", "min max")]


def varied(rng, code):
    """With a few numbers and operators exchanged, so that it mostly stays Python."""
    tokens = _TOKEN.findall(code)
    places = [(at, kin) for at, token in enumerate(tokens) for kin in KIN if token in kin]
    for at, kin in rng.sample(places, min(len(places), rng.choice([1, 1, 2]))):
        tokens[at] = rng.choice(kin)
    return "".join(tokens)


def test_whatever_is_read_is_what_python_does():
    agreed = 0
    for rng in rounds(150):
        code, source = rng.choice([pair for pair in PROGRAMS.items() if "\n" not in pair[0]])
        damaged = varied(rng, code) if rng.random() < 0.7 else "".join(mutated(rng, _TOKEN.findall(code), ALPHABET))
        source, rows = source.replace(code, damaged), rng.choice([1, 2, 5, 37, 4096])
        try:
            read = as_read(source, [rows])
        except Refusal:
            continue
        assert read == {rows: as_python_runs(source, rows)}, (damaged, rows)
        agreed += 1
    assert agreed > 30


def test_any_damage_to_a_program_is_a_verdict_and_no_crash():
    kinds = set()
    for rng in rounds(250):
        source = rng.choice([program(), program(), *PROGRAMS.values()][: rng.choice([2, 99])])
        damaged = varied(rng, source) if rng.random() < 0.3 else "".join(mutated(rng, _TOKEN.findall(source), ALPHABET))
        try:
            kinds.add(bool(plan_program(read_answer(Completion(damaged), is_program=True).source, AFFINE)))
        except Refusal as refusal:
            kinds.add(refusal.kind)
    assert kinds == {True, "INVALID", "UNSUPPORTED"}
