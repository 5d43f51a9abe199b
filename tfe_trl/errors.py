"""The base of every error that is the user's to mend."""


class TfeError(Exception):
    """Its message is one sentence that says what is wrong and what to do; the commands print it with no traceback."""
