"""TTIR's control flow as a `Program`: calls are inlined, branches become nested `if`s, hints become operations."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tfe_trl.answer.kernel.refusals import InvalidKernel, KernelError, UnsupportedKernel
from tfe_trl.spec import limits
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.triton_ir import tensor_descriptors, translation, ttir
from tfe_trl.triton_ir.program import Block, Program, Type, Value
from tfe_trl.triton_ir.statement_parts import Hint, Parts, parse_type, split
from tfe_trl.triton_ir.ttir import NAME, BasicBlock, Statement

_TERMINATORS = {"tt.return", "scf.yield", "scf.condition", "tt.reduce.return", "tt.scan.return"}
_BRANCHES = {"cf.br", "cf.cond_br"}
_SCHEDULING = ("tt.disallow_acc_multi_buffer", "llvm.loop_annotation")
_LOOP_OPTIONS = {"tt.loop_unroll_factor": "unroll", "tt.num_stages": "stages"}
_LOOP_FLAGS = ("flatten", "warp_specialize")
_PARAMETER = re.compile(r"(%\w+): ([^ ,)]+)")
_PASSES_ON = re.compile(r"(?:[%^][\w#]++|[ ,()]|: [^(){}]++)*+")  # values and labels, with their types
# All that may be printed among the operands.
_WORDS = {
    "scf.if": re.compile(r"(?:-> \(.*\))? ?(?:else)?"),
    "scf.for": re.compile(r"= to step(?: iter_args\([ =]*\) -> \(.*\))?"),
    "tt.call": re.compile(r"@f\d+\( ?\)"),
    **dict.fromkeys(["scf.while", "tt.reduce", "tt.scan"], re.compile(r"[ =()]*")),
}
# These do nothing unless a launch asks to overlap the one before, which none does. Triton 3.6 writes them in assembly.
_GRID_DEPENDENCY = re.compile(
    r"tt\.grid_dependency_(?:wait|launch_dependents)"
    r'|tt\.elementwise_inline_asm "griddepcontrol\.(?:wait|launch_dependents); // dummy \$0" \{[^{}]*\} -> i32'
)
_TARGET = re.compile(r"(\^\w+)(?:\(([^:]*):[^)]*\))?")


@dataclass
class _Frame:
    """One inlined call."""

    blocks: Mapping[str, BasicBlock]
    values: dict[str, Value]
    line: int | None  # of the call: it stands in for the lines of Triton's own library
    counter_hints: list[Hint] = field(default_factory=list)


def read_program(text: str, lines: list[int | None], parameters: tuple[str, ...], inputs: Collection[str]) -> Program:
    """`text` is an anonymous module, with a source line for each of its own. `inputs` are never written."""
    out = translation.Emitter()
    try:
        builder = _Builder(ttir.parse(text, lines), out)
        program = Program(parameters, builder.kernel())
        builder.descriptors.refuse_barriers(program, inputs)
    except KernelError as error:
        error.line = error.line or out.line
        raise
    except RecursionError:
        raise InvalidKernel("The kernel's early returns and calls are nested too deeply.") from None
    except (LookupError, ValueError) as error:  # the printed form is no interface, and changes between versions
        raise UnsupportedKernel(ttir.UNKNOWN_FORM, out.line) from error
    return program


class _Builder:
    def __init__(self, functions: Mapping[str, Statement], out: translation.Emitter) -> None:
        self.out = out
        self.descriptors = tensor_descriptors.Descriptors(self.out)
        self._functions = functions
        self._statements = 0
        self._copies = 1  # how many times `loop_unroll_factor` repeats the current statement

    def block(self, types: Iterable[Type], fill: Callable[[list[Value]], list[Value]]) -> Block:
        outer, line, self.out.ops = self.out.ops, self.out.line, []
        arguments = [self.out.value(type) for type in types]
        yields = fill(arguments)
        self.out.require_plain(yields)
        ops, self.out.ops, self.out.line = self.out.ops, outer, line
        return Block(tuple(arguments), tuple(ops), tuple(yields))

    def kernel(self) -> Block:
        def fill(arguments: list[Value]) -> list[Value]:
            self.out.parameters = arguments
            self.call("@f0", arguments)
            return []

        return self.block([parse_type(text) for _, text in _PARAMETER.findall(self._functions["@f0"].text)], fill)

    def call(self, symbol: str, arguments: list[Value]) -> list[Value]:
        function, line = self._functions[symbol], self.out.line
        names = [name for name, _ in _PARAMETER.findall(function.text)]
        (blocks,) = function.regions
        frame = _Frame({block.label: block for block in blocks}, dict(zip(names, arguments, strict=True)), line)
        results = self._run(blocks[0].statements, frame)
        self.out.line = line
        return results

    def _run(self, statements: Sequence[Statement], frame: _Frame) -> list[Value]:
        """Emit `statements` and all that they branch to. Returns what is returned or yielded."""
        for statement in statements:
            self.out.line = statement.line or frame.line
            self._statements += self._copies
            if self._statements > 2 * limits.MAX_OPERATIONS:  # calls and returns emit nothing, but they take time
                raise InvalidKernel(f"Unrolled, the kernel has more than {limits.MAX_OPERATIONS:,} operations.")
            if statement.name in _TERMINATORS | _BRANCHES and not _PASSES_ON.fullmatch(statement.text):
                raise UnsupportedKernel(ttir.UNKNOWN_FORM)
            if statement.name in _TERMINATORS:
                return [frame.values[name] for name in NAME.findall(statement.text)]
            if statement.name in _BRANCHES:
                return self._branch(statement, frame)
            self._statement(statement, frame)
        return []

    def _branch(self, statement: Statement, frame: _Frame) -> list[Value]:
        """Each arm runs on to the end of the function, so code that both arms reach is emitted twice."""

        def jump(label: str, passed: str) -> list[Value]:
            target, values = frame.blocks[label], [frame.values[name] for name in NAME.findall(passed)]
            frame.values.update(zip(target.arguments, values, strict=True))
            return self._run(target.statements, frame)

        targets = _TARGET.findall(statement.text)
        if statement.name == "cf.br":
            return jump(*targets[0])
        condition, position = frame.values[NAME.findall(statement.text)[0]], self.out.position()
        arms = [self.block([], lambda _: jump(*targets[0])), self.block([], lambda _: jump(*targets[1]))]
        types = [value.type for value in arms[0].yields]
        return self.out.emit(Opcode.IF, [condition], types, {"returns": True}, arms, position)

    def _statement(self, statement: Statement, frame: _Frame) -> None:
        if _GRID_DEPENDENCY.fullmatch(statement.name + statement.text):
            return
        parts = split(statement.text)
        if statement.name in _WORDS and not _WORDS[statement.name].fullmatch(parts.words):
            raise UnsupportedKernel(ttir.UNKNOWN_FORM)
        if statement.regions:
            results = self._structured(statement, parts, frame)
        elif statement.name == "tt.call":
            results = self.call(parts.head.partition("(")[0], [frame.values[name] for name in parts.operands])
        elif statement.name in tensor_descriptors.OPERATIONS:
            results = self.descriptors.read(statement.name, parts, [frame.values[name] for name in parts.operands])
        else:
            results = translation.read(self.out, statement.name, parts, [frame.values[name] for name in parts.operands])
        if parts.attributes:
            raise UnsupportedKernel(f"`{statement.name}` with `{min(parts.attributes)}` is not modelled.")
        frame.values.update(zip(statement.results, results, strict=True))
        if statement.name == "ub.poison":
            # Triton builds a loop's body round a placeholder for the counter, and leaves the counter's hints on it.
            frame.counter_hints = parts.hints
            return
        for result in results:  # the attribute does not say which result was meant, and Triton applies it to all
            self._hints([hint for hint in parts.hints if hint.argument is None], result)

    def _hints(self, hints: Iterable[Hint], value: Value) -> None:
        for hint in hints:
            if value.type.is_float or len(hint.values) != max(1, len(value.type.shape)) or min(hint.values) < 1:
                raise UnsupportedKernel(f"A {hint.claim} hint of {list(hint.values)} on this value is not modelled.")
            self.out.emit(Opcode.HINT, [value], [], {"claim": hint.claim, "values": hint.values})

    def _region(
        self,
        region: list[BasicBlock],
        names: list[str],
        types: list[Type],
        parts: Parts,
        frame: _Frame,
        prologue: Callable[[list[Value], list[Statement]], list[Statement]] = lambda _, statements: statements,
    ) -> Block:
        if len(region) != 1:
            raise UnsupportedKernel("A `return` inside this construct is not modelled.")

        def fill(arguments: list[Value]) -> list[Value]:
            frame.values.update(zip(names or region[0].arguments, arguments, strict=True))
            for place, argument in enumerate(arguments):
                self._hints([hint for hint in parts.hints if hint.argument == place], argument)
            return self._run(prologue(arguments, region[0].statements), frame)

        return self.block(types, fill)

    def _structured(self, statement: Statement, parts: Parts, frame: _Frame) -> list[Value]:
        defined = re.findall(r"(%\w+) = ", parts.head)
        operands = [frame.values[name] for name in parts.operands if name not in defined]
        types = [value.type for value in operands]
        opcode, position, attrs = translation.OPCODES.get(statement.name), self.out.position(), {}
        if opcode is Opcode.IF:
            regions = [self._region(region, [], [], parts, frame) for region in statement.regions]
            regions += [Block((), (), ())] * (2 - len(regions))
            types = [value.type for value in regions[0].yields]
        elif opcode is Opcode.FOR:
            attrs = {ours: parts.integer(name) for name, ours in _LOOP_OPTIONS.items() if name in parts.attributes}
            attrs |= {flag: True for flag in _LOOP_FLAGS if parts.attributes.pop(f"tt.{flag}", None) == ""}
            copies = self._copies
            self._copies *= max(1, attrs.get("unroll", 1))
            regions, types = [self._for_body(statement, parts, defined, types, frame)], types[3:]
            self._copies = copies
        elif opcode is Opcode.WHILE:
            before = self._region(statement.regions[0], defined, types, parts, frame)
            types = [value.type for value in before.yields[1:]]
            regions = [before, self._region(statement.regions[1], [], types, parts, frame)]
        elif opcode is Opcode.REDUCE or opcode is Opcode.SCAN:
            attrs["axis"] = parts.integer("axis")
            if opcode is Opcode.SCAN:
                attrs["reverse"] = parts.attributes.pop("reverse") == "true"
            scalars = [Type(type.element, (), type.pointer) for type in types]
            regions, types = [self._region(statement.regions[0], [], scalars * 2, parts, frame)], parts.result_types()
        else:
            raise UnsupportedKernel(f"The operation `{statement.name}` is not modelled.")
        return self.out.emit(opcode, operands, types, attrs, regions, position)

    def _for_body(
        self, statement: Statement, parts: Parts, defined: list[str], types: list[Type], frame: _Frame
    ) -> Block:
        counter, lower, upper = parts.operands[:3]
        hints, frame.counter_hints = frame.counter_hints, []

        def hint_counter(arguments: list[Value], statements: list[Statement]) -> list[Statement]:
            # A loop that counts down counts up in TTIR, and begins by computing upper - counter + lower.
            opening = [(each.name, NAME.findall(each.text)) for each in statements[:2]]
            difference = statements[0].results if statements else []
            if opening == [("arith.subi", [upper, counter]), ("arith.addi", [*difference, lower])]:
                self._run(statements[:2], frame)
                self._hints(hints, frame.values[statements[1].results[0]])
                return statements[2:]
            self._hints(hints, arguments[0])
            return statements

        for attribute in _SCHEDULING:
            parts.attributes.pop(attribute, None)
        return self._region(statement.regions[0], defined, [types[0], *types[3:]], parts, frame, hint_counter)
