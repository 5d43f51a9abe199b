"""Every fuzz test is seeded. `FUZZ_SCALE=50 python -m pytest tests/fuzz` runs fifty times as many cases."""

import os
import random


def rounds(count):
    """A generator for each case, so that a failure repeats by itself."""
    return (random.Random(seed) for seed in range(count * int(os.environ.get("FUZZ_SCALE", "1"))))


def mutated(rng, tokens, alphabet):
    """With a few tokens dropped, doubled, replaced or moved."""
    tokens = list(tokens)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(tokens) or 1)
        old, new = tokens[at : at + 1], rng.choice(alphabet)
        tokens[at : at + 1] = rng.choice([[], old * 2, [new], [new, *old], [rng.choice(tokens or alphabet)]])
    return tokens
