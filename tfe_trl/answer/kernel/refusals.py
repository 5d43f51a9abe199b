"""The two ways in which reading a kernel stops."""


class KernelError(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class InvalidKernel(KernelError):
    """No kernel, another signature, forbidden Python, past a limit, or it does not compile."""


class OverSharedMemory(InvalidKernel):
    """The one fault for which a program's config is dropped."""


class UnsupportedKernel(KernelError):
    """Valid Triton that is not modelled."""
