"""Masks a boot line's secrets in the logs that a run leaves in the cache, and in its error message."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from klab.core import process
from klab.core.redact import BOOT_LINES_IN_USE, logged_boot_lines, masked_text
from klab.errors import Error
from klab.guest.report import ARCHIVE, CONSOLE


@contextmanager
def private_logs(folder: Path, boot_line: str) -> Iterator[None]:
    def masked(text: str) -> str:
        # The boot line on the console also includes CONFIG_CMDLINE.
        return masked_text(text, " ".join([boot_line, *logged_boot_lines(console)]))

    BOOT_LINES_IN_USE.add(boot_line)
    failure = None
    try:
        yield
    except Error as error:
        failure = error
        raise
    finally:
        console = process.log_text(folder / CONSOLE) if (folder / CONSOLE).exists() else ""
        if failure:
            failure.args = (masked(str(failure)),)
        (folder / ARCHIVE).unlink(missing_ok=True)
        for log in folder.glob("*.log"):
            log.write_text(masked(process.log_text(log)))
