import textwrap
from functools import cache

import pytest
from contracts import CORPUS, SPECS

from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.spec.solution import Candidate
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.verifier.leads import Attempt, Lead, Obligation, Site
from tfe_trl.verifier.refute.search import refute

IMPORTS = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n\n"


@pytest.fixture(scope="session")
def compiled():
    """(cleaned text, program) of a kernel's body."""

    def build(spec, body, helpers=""):
        body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
        kernel = read_kernel(
            Candidate.plain(spec, f"{IMPORTS}{textwrap.dedent(helpers)}\n@triton.jit\n{spec.signature}\n{body}\n")
        )
        return kernel.text, translate(kernel).program

    return build


@pytest.fixture(scope="session")
def unbounded():
    """What the refuter says of a source whose rounding error the prover could not bound."""

    def search(spec, source, config=None):
        kernel = read_kernel(Candidate.plain(spec, source, config))
        lead = Lead(Obligation.NUMERICS, "a step has no bound", sites=(Site({}), Site({"M": 70, "N": 1500})))
        return refute(translate(kernel).program, kernel.candidate, Attempt((lead,)))

    return search


@pytest.fixture(scope="session")
def corpus():
    """(cleaned text, program, candidate) of a corpus file."""

    @cache
    def load(file):
        spec = SPECS[file.split("/")[0]]
        kernel = read_kernel(Candidate.plain(spec, (CORPUS / file).read_text()))
        return kernel.text, translate(kernel).program, kernel.candidate

    return load
