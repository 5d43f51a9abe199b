"""How the prover stops short. Budgets count steps, so a verdict does not depend on the machine's load."""

from collections.abc import Callable

SOLVER_QUERIES = 30_000
SOLVER_OPERATIONS = 8_000_000  # isl's own count
EXECUTED_OPS = 60_000
POLYNOMIAL_STEPS = 400_000
COEFFICIENT_BITS = 4096
CASES = 600  # for one store
PARTS = 256  # and members of maxima, for one store
UNROLLED_TRIPS = 64
TAPS = 16  # of a convolution, which is compared term by term


class Stopped(Exception):
    position: int | None = None


class Unsupported(Stopped):
    """The kernel does something that a rule does not cover. Another rule may yet be tried."""


class OutOfBudget(Stopped):
    """The whole proof ends."""


class Budget:
    def __init__(self, steps: int, what: str) -> None:
        self._left, self._what = steps, what

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise OutOfBudget(f"the proof needs too many {self._what}")


class SideSearch:
    """For a better bound. It may fail without failing the proof, and never starts inside itself."""

    busy = False

    def bound(self, search: Callable[[], float], otherwise: float) -> float:
        if self.busy:
            return otherwise
        self.busy = True
        try:
            return search()
        except Unsupported:
            return otherwise
        finally:
            self.busy = False
