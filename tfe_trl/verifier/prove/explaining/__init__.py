"""Says where a stored value parts from the formula. Nothing here bears on a verdict."""
