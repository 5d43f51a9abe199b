"""A kernel's theorem, and the Lean text made of it.

Only the statement is trusted. The lemmas and the body are fenced in, so that no fault in them can change what the
statement says, or what the audit at the end of the file asks.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfe_trl.store.hub import Lemma
from tfe_trl.store.table import fingerprint

STANDARD_AXIOMS = ("propext", "Classical.choice", "Quot.sound")

# `Classical.em` rests on all three standard axioms, so the report is the same text unless the proof adds another.
_AUDIT = f"""\
theorem audited : _root_.Claim := (fun _ => _root_.correct) Classical.em

/-- info: 'audited' depends on axioms: [{", ".join(STANDARD_AXIOMS)}] -/
#guard_msgs in #print axioms audited

#print axioms audited"""

# What could run code, switch off the kernel, end the file early, or give later text another meaning.
_METAPROGRAMMING = (
    "import|macro|macro_rules|syntax|notation|infix|infixl|infixr|prefix|postfix|binder_predicate|elab|elab_rules|"
    "declare_simp_like_tactic|simproc|dsimproc|run_tac|run_cmd|run_elab|run_meta|by_elab|initialize|unsafe|skipKernelTC"
)
# A lemma comes before the statement, so it may declare nothing but itself.
_DECLARING = (
    "theorem|def|abbrev|axiom|opaque|instance|structure|class|inductive|coinductive|unif_hint|attribute|export|"
    "namespace|section|end|variable|include|deriving|grind_pattern"
)
_BARRED_IN_BODY = re.compile(rf"#[a-z]\w*|\b(?:{_METAPROGRAMMING})\b")
_BARRED_IN_LEMMA = re.compile(rf"{_BARRED_IN_BODY.pattern}|\b(?:{_DECLARING})\b")


@dataclass(frozen=True)
class Theorem:
    statement: str  # defines `Claim : Prop`
    lemmas: tuple[Lemma, ...]
    body: str  # ends in `theorem correct : Claim`

    def overreach(self) -> str | None:
        """A word in the proof that no proof needs, and that the audit could not see past."""
        for lemma in self.lemmas:
            if not (lemma.name.isascii() and lemma.name.isidentifier()):
                return lemma.name
            if found := _BARRED_IN_LEMMA.search(f"{lemma.statement}\n{lemma.proof}"):
                return found[0]
        found = _BARRED_IN_BODY.search(self.body)
        return found[0] if found else None


def lemma_module(module: str, lemmas: Sequence[Lemma]) -> str:
    """Lean answers with each lemma's time, and then with each lemma's axioms."""
    timed = _namespace(module, (f"#time {_declaration(lemma)}" for lemma in lemmas))
    return _file([], timed, *(f"#print axioms {module}.{lemma.name}" for lemma in lemmas))


def importing_file(theorem: Theorem, homes: dict[str, str]) -> str:
    """`homes` gives the compiled module of each lemma, by the lemma's name."""
    opened = [f"open {module} ({name})" for name, module in homes.items()]
    return _file(sorted(set(homes.values())), theorem.statement, _fenced(theorem.body, opened), _AUDIT)


def whole_file(theorem: Theorem) -> str:
    """The same with the lemmas written out."""
    lemmas = _namespace("Lemmas", map(_declaration, theorem.lemmas))
    return _file([], lemmas, theorem.statement, _fenced(theorem.body, ["open Lemmas"]), _AUDIT)


def _file(modules: Sequence[str], *parts: str) -> str:
    imports = "\n".join(f"import {module}" for module in ("Tfe", *modules))
    options = "set_option autoImplicit false\nset_option linter.all false\nset_option linter.unusedVariables false"
    return "\n\n".join([imports, options, *parts]) + "\n"


def _declaration(lemma: Lemma) -> str:
    return f"theorem {lemma.name} : {lemma.statement} := {lemma.proof}"


def _namespace(name: str, declarations: Iterable[str]) -> str:
    return "\n\n".join([f"namespace {name}\nopen Tfe", *declarations, f"end {name}"])


def _fenced(body: str, opened: Sequence[str]) -> str:
    """The body cannot name its own hash, so it cannot close this section, and its `variable`s end with it."""
    name = f"Proof_{fingerprint(body)[:16]}"
    return "\n".join([f"section {name}", *opened, "", body, "", f"end {name}"])
