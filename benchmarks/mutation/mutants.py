"""Every single small edit of a kernel's syntax tree, and a seeded order in which to try them."""

import ast
import copy
import json
import random
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from benchmarks.mutation.floats import Floats, called, is_upcast

CORPUS = Path(__file__).resolve().parents[2] / "tests" / "corpus"

OPERATORS = {
    ast.Add: (ast.Sub, ast.Mult),
    ast.Sub: (ast.Add,),
    ast.Mult: (ast.Add, ast.Div, ast.FloorDiv),
    ast.Div: (ast.Mult,),
    ast.FloorDiv: (ast.Mod, ast.Mult),
    ast.Mod: (ast.FloorDiv, ast.BitAnd),
    ast.BitAnd: (ast.BitOr, ast.BitXor),
    ast.BitOr: (ast.BitAnd, ast.BitXor),
    ast.BitXor: (ast.BitOr, ast.Add),
    ast.LShift: (ast.RShift,),
    ast.RShift: (ast.LShift,),
}
COMPARISONS = {
    ast.Lt: (ast.LtE, ast.Gt, ast.NotEq),
    ast.LtE: (ast.Lt, ast.GtE),
    ast.Gt: (ast.GtE, ast.Lt),
    ast.GtE: (ast.Gt, ast.LtE),
    ast.Eq: (ast.NotEq, ast.LtE, ast.GtE),
    ast.NotEq: (ast.Eq, ast.Lt, ast.Gt),
}
TYPES = {
    "float64": ("float32",),
    "float32": ("float16", "bfloat16"),
    "bfloat16": ("float16", "float8e5", "float32"),
    "int64": ("int32", "int16"),
    "int32": ("int16", "uint32"),
}
_SIBLINGS = "exp exp2, log log2, sqrt rsqrt, maximum minimum, max min, max sum, program_id num_programs, tanh exp"
FUNCTIONS = defaultdict(list)
for _first, _second in map(str.split, _SIBLINGS.split(", ")):
    FUNCTIONS[_first].append(_second)
    FUNCTIONS[_second].append(_first)


@dataclass(frozen=True)
class Mutant:
    task: str
    origin: str  # the right kernel, relative to the corpus
    kind: str
    change: str
    source: str


def _with(node, **fields):
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _off_by_one(node):
    return [ast.BinOp(node, operator(), ast.Constant(1)) for operator in (ast.Add, ast.Sub)]


def _constants(value):
    if value in ("inf", "-inf"):
        return [value.replace("inf", finite) for finite in ("0", "1e3", "1e30")]
    if type(value) is int:
        return [value + 1, value - 1, value * 2, value // 2]
    if type(value) is float:
        return [1.0, 1e-3, -1e4] if value == 0 else [0.0, -value, value * 2, value * 1.05, value * 1e-6]
    return [not value] if type(value) is bool else []


def _call_edits(call):
    name = called(call)
    if name in ("to", "cast") and not is_upcast(call):
        yield "cast", call.func.value
    if name in ("load", "store"):
        for dropped in (("mask", "other"), ("other",)):
            yield "mask", _with(call, keywords=[word for word in call.keywords if word.arg not in dropped])
        for address in _off_by_one(call.args[0]):
            yield "address", _with(call, args=[address, *call.args[1:]])
    if name == "where":
        condition, chosen, other = call.args
        yield from (("mask", edit) for edit in (chosen, other, _with(call, args=[condition, other, chosen])))
    if name in ("minimum", "maximum"):
        yield from (("bound", argument) for argument in call.args)
    if name == "cdiv":
        yield "bound", ast.BinOp(call.args[0], ast.FloorDiv(), call.args[1])
    if name in ("range", "static_range"):
        for place, argument in enumerate(call.args):
            for edit in _off_by_one(argument):
                yield "bound", _with(call, args=[*call.args[:place], edit, *call.args[place + 1 :]])


def _edits(node, swaps):
    """(kind, replacement) for one node. `swaps` gives the names that may stand in for a name."""
    if isinstance(node, ast.Constant):
        for value in _constants(node.value):
            yield "constant", ast.parse(repr(value), mode="eval").body
    if isinstance(node, ast.BinOp | ast.AugAssign):
        yield from (("operator", _with(node, op=other())) for other in OPERATORS.get(type(node.op), ()))
    if isinstance(node, ast.BinOp):
        yield from (("mask" if isinstance(node.op, ast.BitAnd) else "operand", n) for n in (node.left, node.right))
        if isinstance(node.op, ast.Mult) and isinstance(node.right, ast.Name) and node.right.id.isupper():
            yield from (("stride", _with(node, right=stride)) for stride in _off_by_one(node.right))
    if isinstance(node, ast.UnaryOp):
        yield "operator", node.operand
    if isinstance(node, ast.Compare):
        yield from (("comparison", _with(node, ops=[other()])) for other in COMPARISONS.get(type(node.ops[0]), ()))
        yield from (("bound", _with(node, comparators=[limit])) for limit in _off_by_one(node.comparators[0]))
    if isinstance(node, ast.Attribute):
        yield from (("cast", _with(node, attr=other)) for other in TYPES.get(node.attr, ()))
        yield from (("function", _with(node, attr=other)) for other in FUNCTIONS.get(node.attr, ()))
    if isinstance(node, ast.Call):
        yield from _call_edits(node)
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield from (("name", ast.Name(other)) for other in swaps(node))
    if isinstance(node, ast.Expr | ast.Assign | ast.AugAssign | ast.If | ast.Return):
        yield "statement", ast.Pass()


def _swaps(function, generator):
    """Parameters stand in for parameters, and variables for variables that are set on an earlier line."""
    parameters = [argument.arg for argument in function.args.args]
    stores = [n for n in ast.walk(function) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]

    def swaps(node):
        earlier = sorted({store.id for store in stores if store.lineno < node.lineno})
        names = parameters if node.id in parameters else earlier if node.id in earlier else []
        others = [name for name in names if name != node.id]
        return generator.sample(others, min(2, len(others)))

    return swaps


def _sites(node):
    """(holder, key) of each node below, where `holder[key]` is that node."""
    for field, child in ast.iter_fields(node):
        holder, keys = (child, range(len(child))) if isinstance(child, list) else (vars(node), [field])
        for key in keys:
            if isinstance(holder[key], ast.AST) and field not in ("decorator_list", "annotation"):
                yield holder, key
                yield from _sites(holder[key])


def mutants_of(task, origin, source, seed, kinds=None):
    """All of one kernel's mutants, or those of some kinds, shuffled, with the kinds taking turns."""
    generator, tree, by_kind = random.Random(f"{seed} {origin}"), ast.parse(source), defaultdict(list)
    seen, floats = {ast.unparse(tree)}, Floats(tree)
    for function in (node for node in tree.body if isinstance(node, ast.FunctionDef)):
        swaps = _swaps(function, generator)
        for holder, key in _sites(function):
            for kind, replacement in chain(_edits(holder[key], swaps), floats.edits(holder[key], swaps)):
                if kinds is None or kind in kinds:
                    by_kind[kind].append((kind, holder, key, replacement))
    groups = [generator.sample(edits, len(edits)) for edits in by_kind.values()]
    generator.shuffle(groups)
    for kind, holder, key, replacement in (edit for turn in zip_longest(*groups) for edit in turn if edit):
        original = holder[key]
        holder[key] = replacement
        text = ast.unparse(tree)
        holder[key] = original
        if text not in seen:
            seen.add(text)
            before = ast.unparse(original).splitlines()[0]
            yield Mutant(task, origin, kind, f"line {original.lineno}: {before} -> {ast.unparse(replacement)}", text)


def labelled_kernels(tasks, *labels):
    """(task, path within the corpus, source)"""
    for index in sorted(CORPUS.rglob("index.jsonl")):
        for row in map(json.loads, index.read_text().splitlines()):
            if row["label"] in labels and index.parent.name in tasks:
                path = index.parent.parent / row["file"]
                yield index.parent.name, str(path.relative_to(CORPUS)), path.read_text()


def right_kernels(tasks):
    return labelled_kernels(tasks, "right")


def mutants(tasks, seed, kinds=None):
    """The mutants of all right kernels of these tasks, with the kernels taking turns."""
    streams = [mutants_of(*kernel, seed, kinds) for kernel in right_kernels(tasks)]
    random.Random(seed).shuffle(streams)
    return (mutant for turn in zip_longest(*streams) for mutant in turn if mutant)
