"""The tables of operations and dtypes agree with the libraries that they describe, and with every interpreter."""

import inspect
import re
from functools import cache

import ml_dtypes
import numpy as np
import pytest
import torch
import triton.language as tl
from contracts import SPECS
from theorems import with_body
from triton.language.extra.cuda import libdevice

from tfe_trl.certify.statement.lowering import Kernel
from tfe_trl.certify.statement.syntax import NoProof
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.verifier.leads import Attempt
from tfe_trl.verifier.prove.execution.execute import Execution
from tfe_trl.verifier.prove.prover import prove
from tfe_trl.verifier.refute.bench import Bench
from tfe_trl.verifier.refute.faults import Undecided
from tfe_trl.verifier.refute.instance import Inputs
from tfe_trl.verifier.refute.lanewise import FAITHFUL
from tfe_trl.verifier.refute.slicing import Slice
from tfe_trl.verifier.refute.tile_interpreter import Interpreter

CANDIDATE = Candidate.plain(SPECS["gelu"])
START = "i = tl.arange(0, 16)\nx = tl.load(X + i).to(tl.float32)\n"
STATEMENTS = [
    "x * x", "tl.exp(x)", "tl.fma(x, x, x)", "i + 1", "i // 2", "i << 1", "i >> 1", "tl.abs(i)", "i.to(tl.int64)",
    "i.to(tl.int16)", "i.to(tl.float32)", "(x * x).to(tl.int32)", "(i < 3).to(tl.int32)",
    "(x < 0).to(tl.float32)", "x.to(tl.int32, bitcast=True)", "tl.clamp(x, x, x, tl.PropagateNan.ALL)",
    "tl.program_id(0) + tl.num_programs(0)",
    "y = x[:, None] + x[None, :]\ntl.dot(y, tl.trans(y))", "tl.split(tl.join(x, x))", "tl.reshape(x, (2, 8))",
    "tl.gather(x, i, 0)", "tl.sum(x, 0)", "tl.cumsum(x, 0)", "tl.store(Y + i, x)\ntl.debug_barrier()",
    "tl.store(Y + i, x)\ntl.store(Y + i, x, i < 0)",
    "tl.assume(N > 0)", "tl.multiple_of(i * 2, 2)", "if N > 1:\n    x += 1", "for _ in range(3):\n    x += 1",
    "k = 0\nwhile k < N:\n    k += 1",
]  # fmt: skip


@cache
def programs():
    return {statement: with_body(START + statement, CANDIDATE.problem) for statement in STATEMENTS}


def program_with(opcode):
    """One of the statements has the operation, or else one of the same signature that it can stand in for."""
    for program in programs().values():
        if any(op.name is opcode for op in program.walk()):
            return program
    for statement in STATEMENTS:
        last = programs()[statement].body.ops[-1]
        if (last.name.operands, last.name.results) == (opcode.operands, opcode.results) and not last.attrs:
            program = with_body(START + statement, CANDIDATE.problem)
            object.__setattr__(program.body.ops[-1], "name", opcode)
            return program
    pytest.fail(f"No statement here has `{opcode}`.")


def run_prover(program):
    return prove(program, CANDIDATE).unsupported


def run_refuter(program):
    bench = Bench(program, CANDIDATE, Attempt(), 10**6)
    ops, instance = bench.dependencies.ops, bench.instance({})
    inputs = Inputs(instance, instance.ordinary)
    everything = Slice(frozenset(ops), frozenset(bench.dependencies.definition), True)
    try:
        Interpreter(program, bench.dependencies, everything, FAITHFUL).run(inputs, (0, 0, 0), 10**6)
    except Undecided as refusal:
        return str(refusal)


def run_lean_statement(program):
    try:
        Kernel(program, {})
    except NoProof as refusal:
        return str(refusal)


INTERPRETERS = {Execution: run_prover, Interpreter: run_refuter, Kernel: run_lean_statement}


@pytest.mark.parametrize("interpreter", INTERPRETERS)
def test_an_interpreter_refuses_just_the_operations_that_it_says_it_lacks(interpreter):
    refusals = {opcode: INTERPRETERS[interpreter](program_with(opcode)) for opcode in Opcode}
    assert {opcode for opcode, refusal in refusals.items() if refusal} == interpreter.lacks
    assert all(f"`{opcode}`" in refusals[opcode] for opcode in interpreter.lacks)


def test_a_libdevice_function_has_the_symbols_that_triton_gives_it():
    listed = {}
    for opcode in Opcode:
        for name, symbols in opcode.libdevice.items():
            listed.setdefault(name, set()).update(symbols.split())
    given = {name: set(re.findall(r'"__nv_(\w+)"', inspect.getsource(getattr(libdevice, name)))) for name in listed}
    assert listed == given


@pytest.mark.parametrize("row", DTYPES.values(), ids=DTYPES)
def test_a_dtype_is_as_the_libraries_have_it(row):
    in_triton, in_numpy = getattr(tl, row.triton), np.dtype(row.torch)
    assert (tl.str_to_ty(row.short, None), in_triton.primitive_bitwidth) == (in_triton, row.bits)
    assert getattr(torch, row.torch).itemsize == in_numpy.itemsize == max(1, row.bits // 8)
    assert in_triton.is_floating() == row.is_float
    if row.is_float:
        facts = ml_dtypes.finfo(in_numpy)
        assert (row.significand_bits, row.largest) == (facts.nmant + 1, float(facts.max))
        assert row.least_normal == float(facts.smallest_normal)
    elif row.bits > 1:
        assert row.largest == np.iinfo(in_numpy).max
