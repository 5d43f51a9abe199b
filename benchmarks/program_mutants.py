"""Damages the corpus's right programs, and holds each mutant that passes to its model in Triton's interpreter.

    python benchmarks/program_mutants.py [--each 20] [--seed 0]

Exits with 1 if a mutant that passes disagrees with the model. It needs no GPU.
"""

import argparse
import keyword
import os
import random
import re
import runpy
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1] / "tests/corpus/programs"
# Those that pass, and that the interpreter can run: it has no autotuner.
PROGRAMS = """avg_pool_concat/flat_select conv2d_bias_relu/im2col conv_transpose1d/dot_per_tap cumsum_last/carry_loop
    cumsum_last/reduce_then_scan group_norm/whole_group max_pool2d/clamped_flat
    max_pool2d/plane_tile""".split()
KIN = [words.split() for words in ("+ - *", "// %", "< <= > >=", "& |", "0 1 2 3", "maximum minimum", "empty zeros")]
VARIABLE = re.compile(r"(?<![.\w])[A-Za-z]\w*\b(?![.(\[=]| =|_ptr)")
TOKEN = re.compile(r"\w+|//|[<>]=|\s+|.")


def mutant(source: str, rng: random.Random) -> str:
    """With one operator, number or local name exchanged, or one statement dropped or moved."""
    lines = source.splitlines(keepends=True)
    at = rng.choice([at for at, line in enumerate(lines) if line.startswith("    ") and "def " not in line])
    if rng.random() < 0.1:
        lines.insert(rng.choice([at - 1, at + 1]), lines.pop(at)) if rng.random() < 0.6 else lines.pop(at)
        return "".join(lines)
    tokens = TOKEN.findall(lines[at])
    kin = [*KIN, sorted(set(VARIABLE.findall(lines[at])) - set(keyword.kwlist))]
    if places := [(place, group) for place, token in enumerate(tokens) for group in kin if token in group]:
        place, group = rng.choice(places)
        tokens[place] = rng.choice(group)
    return "".join([*lines[:at], *tokens, *lines[at + 1 :]])


def in_fp32(text: str) -> str:
    return text.replace("bfloat16", "float32")  # the interpreter lacks bf16


def agrees(problem_file: str, program_file: str) -> bool:
    """At two of the problem's own trial shapes, with NaN in all that `torch.empty` gives."""
    torch.use_deterministic_algorithms(True)
    problem, program = runpy.run_path(problem_file), runpy.run_path(program_file)
    model, new = (kind(*problem["get_init_inputs"]()) for kind in (problem["Model"], program["ModelNew"]))
    with torch.no_grad():
        for theirs, ours in zip(model.parameters(), new.parameters(), strict=True):
            ours.copy_(theirs)
        for shape in problem.get("TRIALS", [{}])[:2]:
            inputs = problem["get_inputs"](**shape)
            if not torch.allclose(new(*inputs), model(*inputs), atol=1e-3, rtol=1e-3):
                return False
    return True


def main(each: int, seed: int) -> int:
    import tfe_trl as tfe
    from tfe_trl.datasets_builder.added.problem_file import code_in
    from tfe_trl.datasets_builder.added.task import task_of

    os.chdir(tempfile.mkdtemp(prefix="tfe-mutants-"))
    rng, kinds = random.Random(seed), Counter[str]()
    for name in PROGRAMS:
        Path("problem.py").write_text(in_fp32((ROOT / name).with_name("problem.py").read_text()))
        with code_in(Path("problem.py")) as code:
            task, source = task_of("mutants@1.0:task", code), in_fp32((ROOT / f"{name}.py").read_text())
        for text in sorted({mutant(source, rng) for _ in range(each)} - {source}):
            kind = tfe.verify(text, task).kind
            kinds[str(kind)] += 1
            if kind.verdict == "PASS":
                Path("program.py").write_text(text)
                command = [sys.executable, __file__, "--run", "problem.py", "program.py"]
                if subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}).returncode:
                    kinds["wrongly passed"] += 1
                    print(f"{name} wrongly passes with: {set(text.splitlines()) - set(source.splitlines())}")
        print(name, dict(kinds), flush=True)
    return int(kinds["wrongly passed"] > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    sys.exit(not agrees(*args.run) if args.run else main(args.each, args.seed))
