from runtime.conftest import project  # noqa: F401
