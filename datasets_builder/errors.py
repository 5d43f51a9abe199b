"""Why one node gets no task. Both are reported beside the tasks, and stop nothing."""


class Untraceable(Exception):
    """The node is absent, or does something that a spec cannot say."""


class NoBaseline(Exception):
    """No kernel can be generated for a spec of this structure."""


def summary(error: BaseException) -> str:
    """Another library's error, as one short printable clause."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(error)).split()).rstrip(".")
    return f"{type(error).__name__}: {text if len(text) <= 200 else text[:199] + '…'}"
