"""Why one node gets no task. These are reported beside the tasks, and stop nothing."""


class Untraceable(Exception):
    """The node does something that a spec cannot say."""


class Absent(Untraceable):
    """There is no such node, which is worth saying only if no layer has one."""


class NoBaseline(Exception):
    """No kernel can be generated for a spec of this structure."""


def summary(error: BaseException) -> str:
    """Another library's error, as one short printable clause."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(error)).split()).rstrip(".")
    return f"{type(error).__name__}: {text if len(text) <= 200 else text[:199] + '…'}"
