"""Programs for the tests of the Lean semantics and the generator."""

import textwrap

from tfe_trl.kernel.frontend import translate
from tfe_trl.kernel.source import read_kernel
from tfe_trl.proof.generate import generate
from tfe_trl.proof.statement import statement
from tfe_trl.proof.theorem import Theorem

IMPORTS = "import triton\nimport triton.language as tl\n\n"


def program_of(source, spec):
    return translate(read_kernel(source, spec), spec).program


def with_body(body, spec):
    indented = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return program_of(f"{IMPORTS}@triton.jit\n{spec.signature}\n{indented}\n", spec)


def theorem_of(program, spec):
    proof = generate(program, spec)
    return Theorem(statement(program, spec, proof.readings), proof.lemmas, proof.body)
