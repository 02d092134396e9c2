"""Failures that users can act on. Each kind has its own exit status."""


class Error(Exception):
    exit_status: int

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


class VerdictError(Error):
    """The command ran, and its verdict is negative: a slower kernel, or a failed check."""

    exit_status = 1


class InputError(Error):
    """Bad input or a missing tool."""

    exit_status = 2


class StepError(Error):
    """A build or a boot failed."""

    exit_status = 3
