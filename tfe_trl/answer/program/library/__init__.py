"""The calls of torch that a task may allow. Each takes torch's own parameters, and has the formula that a spec has."""
