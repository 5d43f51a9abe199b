"""Where a value is a part of the formula, it is checked there, and the proof goes on from it as from an input."""
