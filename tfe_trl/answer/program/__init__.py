"""A whole program, whose host code is worked out for each box of shapes and never run."""
