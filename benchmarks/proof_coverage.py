"""Which right kernels of the corpus, and which baselines, get a proof that Lean accepts.

    python benchmarks/proof_coverage.py [TASK ...]

Each is checked with an empty Lemma Hub. The exit status is 1 if Lean refuses a proof that was generated.
"""

from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from tfe_trl.datasets_builder.baseline import baseline
from tfe_trl.proof.checker import Refused, check
from tfe_trl.proof.generate import NoProof
from tfe_trl.proof.library import Library, find_library
from tfe_trl.spec.model import Spec
from tfe_trl.store.hub import Hub
from tfe_trl.store.seal import Seal

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from contracts import SPECS, corpus_cases
from theorems import program_of, theorem_of


def outcome(source: str, spec: Spec, library: Library) -> str:
    with TemporaryDirectory() as folder:
        try:
            check(theorem_of(program_of(source, spec), spec), library, Hub(Path(folder), library.version, Seal(b"key")))
        except NoProof as reason:
            return f"no proof: {reason}"
        except Refused as refusal:
            return f"refused: {refusal}"
    return "proved"


def main(tasks: list[str]) -> int:
    library, counts = find_library(), Counter[str]()
    kernels = [(f"{task}/baseline", baseline(spec), spec) for task, spec in SPECS.items()]
    kernels += [(case["file"], case["source"], case["spec"]) for case in corpus_cases() if case["label"] == "right"]
    for name, source, spec in kernels:
        if not tasks or name.partition("/")[0] in tasks:
            result = outcome(source, spec, library)
            counts[f"{'baselines' if name.endswith('baseline') else 'corpus'} {result.partition(':')[0]}"] += 1
            print(f"{name:<34} {result}", flush=True)
    print(*(f"{kind}: {count}" for kind, count in sorted(counts.items())), sep="\n")
    return int(any("refused" in kind for kind in counts))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
