"""Termination signals as KeyboardInterrupt, so that temporary files are removed."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Handle each termination signal, except those that the parent process ignores, as nohup does."""
    with ExitStack() as stack:
        for signal_number in _TERMINATION_SIGNALS:
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                previous_handler = signal.signal(signal_number, _raise_interrupt)
                stack.callback(signal.signal, signal_number, previous_handler)
        yield


def _raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
    """Raise KeyboardInterrupt, unless one is already being handled."""
    # A closing terminal sends SIGHUP twice, and the second must not abort the first one's cleanup.
    error = sys.exc_info()[1]
    while error is not None:
        if isinstance(error, KeyboardInterrupt):
            return
        error = error.__context__
    raise KeyboardInterrupt
