"""Writing terms as lines of Triton."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from math import prod
from typing import ClassVar

from tfe_trl.datasets_builder.errors import NoBaseline
from tfe_trl.spec.model import Spec
from tfe_trl.terms import build as t
from tfe_trl.terms.evaluate import evaluate
from tfe_trl.terms.printing import AND, ATOM, PRODUCT, SIGN, SUM, Printer, Text
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, subterms

INT32_ROOM = 2**31 - 2**24  # elements, leaving room for the lanes past a tensor's end
NEGATIVE_INFINITY = 'float("-inf")'

_FUNCTIONS = {"tanh": "libdevice.tanh", "min": "tl.minimum", "max": "tl.maximum"}


class Writer(Printer):
    """Showing a term first writes the lines that it needs, such as loads."""

    symbols: ClassVar[dict[str, str]] = {**Printer.symbols, "not": "~"}

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        first = next(iter(spec.outputs.values()))
        self.shape, self.index = first.shape, first.index
        if any((output.shape, output.index) != (self.shape, self.index) for output in spec.outputs.values()):
            raise NoBaseline("outputs of different shapes")
        self.lines: list[str] = []
        self.depth = 1
        self.known: dict[Term, Text] = {size: Text(name) for name, size in spec.sizes.items()}
        self.spans: dict[Term, Term] = {}  # an index variable's lanes run over 0..span-1; if absent, without limit
        self.shared: set[Term] = set()  # terms worth a line of their own
        self.taken = set(spec.parameters)

    def source(self) -> str:
        body = "\n".join(self.lines)
        imports = ["import triton", "import triton.language as tl"]
        imports += ["from triton.language.extra import libdevice"] * ("libdevice." in body)
        return "\n".join([*imports, "", "", "@triton.jit", self.spec.signature, body, ""])

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def fresh(self, stem: str) -> str:
        name = next(n for n in (stem, *(f"{stem}{i}" for i in range(2, len(self.taken) + 3))) if n not in self.taken)
        self.taken.add(name)
        return name

    def assign(self, stem: str, text: str, term: Term | None = None) -> str:
        """A new local, which stands for `term` from here on."""
        name = self.fresh(stem)
        self.line(f"{name} = {text}")
        if term is not None:
            self.known[term] = Text(name)
        return name

    @contextmanager
    def loop(self, end: str, step: str) -> Iterator[str]:
        """Gives the counter's name. What is computed inside is forgotten after it."""
        known, taken = dict(self.known), set(self.taken)
        start = self.fresh("start")
        self.line(f"for {start} in range(0, {end}, {step}):")
        self.depth += 1
        yield start
        self.depth -= 1
        self.known, self.taken = known, taken

    def constant(self, name: str) -> int:
        if name not in self.spec.constexprs:
            raise NoBaseline(f"a launch without {name}")
        return self.spec.constexprs[name]

    def program_id(self, axis: int) -> str:
        """In 64 bits if an offset needs them."""
        largest = {name: dimension.hi for name, dimension in self.spec.domains.items()}
        wide = any(prod(self.spec.extents(x.shape, largest)) > INT32_ROOM for x in self.spec.tensors.values())
        return f"tl.program_id({axis})" + ".to(tl.int64)" * wide

    def define(self, variable: Term, text: str, span: Term | None = None) -> str:
        if span is not None:
            self.spans[variable] = self.spec.bind(span)
        return self.assign(variable.name, text, variable)

    def define_block(self, variable: Term, start: str, block: str, extent: Term, axis: str = "") -> str:
        """A block of lanes, where the blocks together cover `extent`."""
        size, count = self.constant(block), self.spec.bind(extent)
        span = t.mul(t.cdiv(count, size), size) if count.op == "int" else None
        return self.define(variable, f"{start} + tl.arange(0, {block}){axis}", span)

    def define_whole(self, variable: Term, extent: Term, axis: str = "") -> str:
        """Lanes for a whole axis."""
        count = self.lane_count(extent)
        return self.define(variable, f"tl.arange(0, {self(count)}){axis}", count)

    def lane_count(self, extent: Term) -> Term:
        """The least power of two that holds an axis, as one of the task's own constants where one fits."""
        count = self.spec.bind(extent)
        if count.op != "int":
            raise NoBaseline("an axis of free length that no loop runs over")
        lanes = t.integer(1 << (count.data - 1).bit_length())
        blocks = [t.var(name) for name in self.spec.constexprs if name.startswith("BLOCK")]
        return next(size for size in (extent, *blocks, lanes) if self.spec.bind(size) is lanes)

    def share_repeats(self, terms: Iterable[Term]) -> None:
        roots = list(terms)
        nodes = {node for root in roots for node in subterms(root)}
        uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        self.shared |= {
            node for node, count in uses.items() if count > 1 and node.sort is Sort.REAL and "read" in node.ops
        }

    def store(self, name: str, value: Term) -> None:
        copied = value.op == "read" and value not in self.known
        text = self.load(value, widen=False).text if copied else self(value)
        self.line(f"tl.store({self._address(name, self.index)}, {text}{self._mask(name, self.index)})")

    def load(self, read: Term, widen: bool = True, other: str = "0.0") -> Text:
        address, mask = self._address(read.name, read.args), self._mask(read.name, read.args)
        filler = f", other={other if read.sort is Sort.REAL else 0}" if mask else ""
        cast = ".to(tl.float32)" * (widen and read.sort is Sort.REAL)
        return Text(self.assign(read.name.lower(), f"tl.load({address}{mask}{filler}){cast}", read))

    def inside(self, position: Term, extent: Term) -> Term:
        """The test that a lane's position is within an axis, less the parts that always hold."""
        if self.spans.get(position) is self.spec.bind(extent):
            return t.TRUE
        limits = {x: t.var(x.name, lo=0, hi=span.hi - 1) for x, span in self.spans.items()}
        limits |= {x: t.var(x.name, lo=0) for x in position.free - limits.keys() if x.name not in self.spec.constexprs}
        bounded = substitute(self.spec.bind(position), limits)
        lo, hi = bounded.lo, bounded.hi
        if position.op == "read":
            given = self.spec.inputs[position.name]
            lo, hi = min((given.lo, *given.also)), max((given.hi, *given.also))
        return t.and_(
            t.TRUE if lo >= 0 else t.le(0, position),
            t.TRUE if hi < self.spec.bind(extent).lo else t.lt(position, extent),
        )

    def _mask(self, tensor: str, index: tuple[Term, ...]) -> str:
        test = t.and_(*map(self.inside, index, self.spec.tensors[tensor].shape))
        return "" if test is t.TRUE else f", mask={self(test)}"

    def _address(self, tensor: str, index: tuple[Term, ...]) -> str:
        offset = self.show(index[0])
        for position, extent in zip(index[1:], self.spec.tensors[tensor].shape[1:], strict=True):
            offset = Text(
                f"{self.infix('mul', offset, self.show(extent)).text} + {self.show(position).within(SUM)}", SUM
            )
        return f"{tensor} + {offset.within(SUM)}"

    def show(self, term: Term) -> Text:
        if term in self.known:
            return self.known[term]
        if term.sort is Sort.REAL and not term.free and "read" not in term.ops:
            return self.number(Fraction(float(evaluate(term, {}, lambda *_: 0.0)[0])))
        text = super().show(term)
        if term in self.shared and term not in self.known:
            outputs = [name.lower() for name, output in self.spec.outputs.items() if output.value is term]
            return Text(self.assign(outputs[0] if outputs else "t", text.text, term))
        return text

    def variable(self, term: Term) -> Text:
        if term.name not in self.spec.parameters:
            raise NoBaseline(f"a term that needs {term.name} where the kernel does not have it")
        return Text(term.name)

    def number(self, value: Fraction) -> Text:
        return Text(repr(float(value)), SIGN if value < 0 else ATOM)

    def read(self, term: Term) -> Text:
        return self.load(term)

    def call(self, term: Term) -> Text:
        return Text(f"{_FUNCTIONS.get(term.op, 'tl.' + term.op)}({', '.join(map(self, term.args))})")

    def choice(self, term: Term) -> Text:
        return Text(f"tl.where({', '.join(map(self, term.args))})")

    def connective(self, term: Term) -> Text:
        parts = sorted(self.show(arg).within(PRODUCT) for arg in term.args)
        return Text((" & " if term.op == "and" else " | ").join(parts), AND)

    def binder(self, term: Term) -> Text:
        raise NoBaseline("a reduction of this form")
