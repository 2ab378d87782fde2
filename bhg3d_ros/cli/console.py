"""Standard streams whose failure does not abort the command."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class GuardedStream:
    """A text stream that discards its output from the first failed write on, and keeps that `error`."""

    def __init__(self, stream: TextIO) -> None:
        self.error: OSError | None = None
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        """Write and flush `text`, escaping what the encoding cannot represent. Return its length."""
        encoding = self._stream.encoding or "utf-8"
        try:
            self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            self._stream.flush()
        except OSError as error:
            self.error = error
            # The interpreter flushes the stream again at exit.
            with open(os.devnull, "wb") as null_device:
                os.dup2(null_device.fileno(), self._stream.fileno())
        return len(text)


@contextmanager
def guard_standard_streams() -> Iterator[GuardedStream]:
    """Replace sys.stdout and sys.stderr by guarded streams, and yield the former."""
    with ExitStack() as stack:
        # A stream is None if its descriptor was closed when the interpreter started.
        stdout = GuardedStream(sys.stdout or stack.enter_context(open(os.devnull, "w")))
        stderr = GuardedStream(sys.stderr or stack.enter_context(open(os.devnull, "w")))
        with redirect_stdout(stdout), redirect_stderr(stderr):
            yield stdout
