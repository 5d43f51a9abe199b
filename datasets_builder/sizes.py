"""The sizes that Triton allows, on which the specs and their baselines must agree."""

INT32_ROOM = 2**31 - 2**24  # elements that int32 can index, leaving room for the lanes past the last
LEAST_DOT = 16  # the shortest side of an operand of `tl.dot`


def next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()
