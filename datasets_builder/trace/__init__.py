"""Running a model's own code, and reading what it computes as terms."""
