"""A term as a JSON list of steps, whose length is that of its graph however often a step is used.

Each step is written as in `json_form`, and `"%3"` in it stands for the earlier step 3. The last step is the term.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfe_trl.terms.json_form import Decoder, encode_over, is_name
from tfe_trl.terms.term import BINDERS, Sort, Term, memoised

MAX_STEPS = 10_000
MAX_CHAIN = 200  # of steps that each use the one before, since what reads a term recurses


def encode_graph(term: Term) -> tuple[list[Any], dict[Term, int]]:
    """The steps, and the number of each."""
    steps: list[Any] = []
    numbers: dict[Term, int] = {}

    def refer(part: Term) -> Any:
        if not part.args:
            return encode_over(part, refer)
        if part not in numbers:
            steps.append(encode_over(part, refer))
            numbers[part] = len(steps) - 1
        return f"%{numbers[part]}"

    last = refer(term)
    return steps or [last], numbers


def decode_graph(data: Any, variables: Mapping[str, Sort], tensors: Mapping[str, tuple[Sort, int]]) -> list[Term]:
    """The term of each step, over these variables and tensors. Raises ValueError on anything else."""
    if not isinstance(data, list) or not 1 <= len(data) <= MAX_STEPS:
        raise ValueError(f"a formula must be a list of 1 to {MAX_STEPS} steps")
    binders = (step for step in data if isinstance(step, list) and len(step) == 4 and str(step[0]) in BINDERS)
    bound = {step[1]: Sort.INT for step in binders if is_name(step[1]) and step[1] not in variables}
    decoder, scope = _StepDecoder(tensors), {**variables, **bound}
    for step in data:
        name = step[1] if isinstance(step, list) and len(step) == 4 and str(step[0]) in BINDERS else None
        own = {n: sort for n, sort in scope.items() if n != name} if is_name(name) and name in bound else scope
        decoder.add(step, own)
    for name in sorted({variable.name for variable in decoder.steps[-1].free} - variables.keys()):
        raise ValueError(f"{name} is used outside its sum")
    return decoder.steps


class _StepDecoder(Decoder):
    def __init__(self, tensors: Mapping[str, tuple[Sort, int]]) -> None:
        super().__init__(tensors)
        self.steps: list[Term] = []
        self._named: dict[str, Term] = {}

    def add(self, data: Any, scope: Mapping[str, Sort]) -> None:
        self.nodes = 0  # the limits of a tree hold for each step
        step = self.term(data, scope, 0)
        if _chain(step) > MAX_CHAIN:
            raise ValueError(f"a formula is deeper than {MAX_CHAIN} steps")
        _bound_in(step)
        self._named[f"%{len(self.steps)}"] = step
        self.steps.append(step)

    def _term(self, data: Any, scope: Mapping[str, Sort], depth: int) -> Term:
        return self._named[data] if isinstance(data, str) and data in self._named else super()._term(data, scope, depth)


@memoised
def _chain(term: Term) -> int:
    return 1 + max(map(_chain, term.args), default=0)


@memoised
def _bound_in(term: Term) -> frozenset[Term]:
    """Raises ValueError where a sum's variable hides another, which a tree cannot do either."""
    inner = frozenset().union(*map(_bound_in, term.args))
    if term.op not in BINDERS:
        return inner
    if term.variable in inner or term.variable in term.count.free:
        raise ValueError(f"{term.variable.name} names the variables of two sums, one within the other")
    return inner | {term.variable}
