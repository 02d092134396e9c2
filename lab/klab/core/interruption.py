"""Carries an interruption to every thread. Python raises KeyboardInterrupt in the main thread only."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_interrupted = threading.Event()


@contextmanager
def interrupted_by(*numbers: signal.Signals) -> Iterator[None]:
    """These signals raise KeyboardInterrupt. One that is ignored, as under nohup, stays ignored."""

    def interrupt(number: int, frame: object) -> None:
        _interrupted.set()
        raise KeyboardInterrupt

    with ExitStack() as stack:
        stack.callback(_interrupted.clear)
        for number in numbers:
            if _in_main_thread() and signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


def raise_if_interrupted() -> None:
    """Worker threads call this while they wait.

    It never raises in the main thread, which has had its KeyboardInterrupt and may still be cleaning up.
    """
    if _interrupted.is_set() and not _in_main_thread():
        raise KeyboardInterrupt


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
