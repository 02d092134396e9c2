"""Failures that users can act on. Each kind has its own exit status."""

from collections.abc import Iterator
from contextlib import contextmanager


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


@contextmanager
def as_input_error(prefix: str, *causes: type[Exception]) -> Iterator[None]:
    """Turns these exceptions into an InputError, with the prefix before their message. A hint is kept."""
    try:
        yield
    except causes as error:
        raise InputError(f"{prefix}{error}", error.hint if isinstance(error, Error) else None) from error
