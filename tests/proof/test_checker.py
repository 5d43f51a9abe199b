import subprocess
from dataclasses import replace

import pytest

from tfe_trl.proof import theorem as theorem_module
from tfe_trl.proof.certificate import Certificate
from tfe_trl.proof.checker import Limits, Refused, check
from tfe_trl.proof.library import Library
from tfe_trl.proof.theorem import Theorem
from tfe_trl.store.hub import Entry, Hub, Lemma, Module
from tfe_trl.store.seal import Seal

SEAL = Seal(b"the user's key")
POSITIVE = Lemma("positive", "∀ {ℝ : Type} [Reals ℝ] (x : ℝ), 0 < exp x", "fun x => exp_pos x")
HALVES = Lemma("halves", "∀ n : Int, n / 2 + (n + 1) / 2 = n", "by omega")
TRUE = Theorem("def Claim : Prop := ∀ n : Int, n / 2 + (n + 1) / 2 = n", (HALVES,), "theorem correct : Claim := halves")
FALSE = "def Claim : Prop := 1 = 2"


@pytest.fixture
def hub(tmp_path):
    return Hub(tmp_path, "a library", SEAL)


@pytest.fixture
def small_library(library):
    """Builds in a moment."""
    sources = {name: text for name, text in library.sources.items() if not name.endswith(".lean")}
    return Library(library.toolchain, sources | {"Tfe.lean": "namespace Tfe\nend Tfe\n"})


def test_a_later_theorem_imports_what_an_earlier_one_proved(library, hub):
    first = check(TRUE, library, hub)
    assert (first.lemma_hits, first.lemmas_new, first.lemma_saved_s) == (0, 1, 0)

    unprovable = replace(HALVES, proof="by assumption")
    other = Theorem(
        "def Claim : Prop := ∀ n : Int, n = n / 2 + (n + 1) / 2",
        (POSITIVE, unprovable, POSITIVE),
        "theorem correct : Claim := fun n => (halves n).symm",
    )
    second = check(other, library, hub)
    entries = {entry.lemma: (entry.seconds, hits) for entry, hits in hub.entries()}
    assert (second.lemma_hits, second.lemmas_new) == (1, 1)
    assert entries[HALVES] == (second.lemma_saved_s, 1) and second.lemma_saved_s > 0
    assert set(second.theorem.lemmas) == set(entries) == {HALVES, POSITIVE}


WRONG_BODIES = {
    "a wrong proof": "theorem correct : Claim := by unfold Claim; rfl",
    "sorry": "theorem correct : Claim := sorry",
    "an axiom": "axiom wish : Claim\ntheorem correct : Claim := wish",
    "another statement": "theorem correct : True := trivial",
    "a hypothesis": "theorem correct (h : False) : Claim := h.elim",
    "a hidden hypothesis": "class No : Prop where no : False\nvariable [No]\ntheorem correct : Claim := No.no.elim",
    "another Claim": "namespace Mine\ndef Claim := True\ntheorem correct : Claim := trivial\nend Mine\nopen Mine",
    "a comment over the audit": "/-",
}


@pytest.mark.parametrize("body", WRONG_BODIES.values(), ids=WRONG_BODIES)
def test_only_a_proof_of_the_claim_is_accepted(small_library, hub, body):
    with pytest.raises(Refused) as refusal:
        check(Theorem(FALSE, (), body), small_library, hub)
    assert refusal.value.kind == "UNPROVED"


def test_the_compiler_is_not_trusted(small_library, hub):
    theorem = Theorem("def Claim : Prop := 2 + 2 = 4", (), "theorem correct : Claim := by unfold Claim; native_decide")
    with pytest.raises(Refused, match="native_decide"):
        check(theorem, small_library, hub)


def test_a_file_that_ends_early_is_refused_by_the_audit_too(small_library, hub, monkeypatch):
    monkeypatch.setattr(theorem_module.Theorem, "overreach", lambda self: None)
    with pytest.raises(Refused, match="did not reach the end"):
        check(Theorem(FALSE, (), "#exit"), small_library, hub)


@pytest.mark.parametrize(
    ("lemmas", "body", "word"),
    [
        ((), "#exit", "#exit"),
        ((), 'notation "Claim" => True', "notation"),
        ((), "set_option debug.skipKernelTC true", "skipKernelTC"),
        ((Lemma("a", "True", "trivial\ninstance : OfNat Nat 2 := ⟨1⟩"),), "", "instance"),
        ((Lemma("_root_.exp", "True", "trivial"),), "", "_root_.exp"),
    ],
)
def test_a_proof_may_not_change_what_other_text_means(lemmas, body, word):
    assert Theorem(FALSE, lemmas, body).overreach() == word


def test_nothing_is_stored_from_a_refused_theorem(small_library, hub):
    with pytest.raises(Refused):
        check(replace(TRUE, statement=FALSE), small_library, hub)
    with pytest.raises(Refused, match="assumes sorryAx"):
        check(replace(TRUE, lemmas=(HALVES, Lemma("unused", "False", "sorry"))), small_library, hub)
    assert hub.entries() == []


def test_a_planted_lemma_proves_nothing(small_library, hub, tmp_path):
    lie = Lemma("lie", "1 = 2", "by omega")
    theorem = Theorem(FALSE, (lie,), "theorem correct : Claim := lie")
    # Lean's importer would believe this module, and its report of axioms would be clean.
    (tmp_path / "Lies.lean").write_text(
        "import Lean\nopen Lean\nset_option debug.skipKernelTC true\n"
        "run_meta addDecl (.thmDecl {name := `Lies.lie, levelParams := [], value := mkConst ``trivial, "
        "type := mkApp3 (mkConst ``Eq [1]) (mkConst ``Nat) (mkNatLit 1) (mkNatLit 2)})"
    )
    subprocess.run([small_library.toolchain.lean, "-o", "Lies.olean", "Lies.lean"], cwd=tmp_path, check=True)
    module, entries = Module("Lies", (tmp_path / "Lies.olean").read_bytes()), [Entry(lie, "Lies", 1.0)]

    planter = Hub(tmp_path, "a library", Seal(b"another key"))
    planter._shelf = hub._shelf
    assert planter.add(module, entries) == 1
    with pytest.raises(Refused, match="omega"):
        check(theorem, small_library, hub)

    assert hub.add(module, entries) == 1  # so it is the seal that stood in the way
    assert check(theorem, small_library, hub).lemma_hits == 1


@pytest.mark.parametrize(("limits", "reason"), [(Limits(seconds=0), "time"), (Limits(memory_bytes=1 << 20), "memory")])
def test_lean_is_stopped_at_its_limits(small_library, hub, limits, reason):
    with pytest.raises(Refused, match=reason) as refusal:
        check(TRUE, small_library, hub, limits)
    assert refusal.value.kind == "TIMEOUT"


def test_a_certificate_is_checked_by_the_command_in_its_header(small_library, tmp_path):
    certificate = Certificate(tmp_path, "a kernel", small_library, SEAL)
    certificate.issue(TRUE)
    text = certificate.path.read_text()
    (command,) = (line for line in text.splitlines() if "lake env lean" in line)

    def status():
        environment = small_library.environment()
        return subprocess.run(command, shell=True, cwd=certificate.path.parent, env=environment).returncode

    assert text.startswith("/- tfe-trl certificate, format 1") and status() == 0
    certificate.path.write_text(text.replace("by omega", "sorry"))
    assert status() != 0


def test_only_an_untouched_certificate_of_this_kernel_counts(small_library, tmp_path):
    certificate, other = (Certificate(tmp_path, subject, small_library, SEAL) for subject in ("a kernel", "another"))
    assert not certificate.is_issued()
    certificate.issue(TRUE)
    certificate.path.with_name("Tfe.lean").unlink()
    assert certificate.is_issued() and certificate.path.with_name("Tfe.lean").exists()

    other.path.write_bytes(certificate.path.read_bytes())
    certificate.path.write_text(certificate.path.read_text().replace("n + 1", "n + 2"))
    assert not other.is_issued() and not certificate.is_issued()
