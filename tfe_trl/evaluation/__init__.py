"""Scoring a file of completions, for `tfe-trl eval`."""
