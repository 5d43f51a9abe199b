"""The proved bound on what rounding does to a stored value."""
