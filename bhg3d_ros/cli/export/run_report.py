"""The warnings of one run, and the frames that it skipped."""

from __future__ import annotations

import re
import sys
from collections import Counter

from tqdm import tqdm

_NUMBER_PATTERN = re.compile(r"[-+]?\d[-+\d.,e\s]*")


class RunReport:
    """Prints each kind of warning once. Texts that differ only in their numbers are of one kind."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        """The first text of each kind."""
        self._warning_kinds: set[str] = set()
        self._skip_counts: Counter[type[Exception]] = Counter()
        self._first_causes: dict[type[Exception], str] = {}

    @property
    def skipped_frame_count(self) -> int:
        """The number of calls of `skip_frame`."""
        return self._skip_counts.total()

    def add_warning(self, text: str) -> None:
        """Record `text` and print it to stderr, unless a warning of its kind was already added."""
        kind = _NUMBER_PATTERN.sub("", text)
        if kind not in self._warning_kinds:
            self._warning_kinds.add(kind)
            self.warnings.append(text)
            tqdm.write(f"bhg3d: warning: {text}", file=sys.stderr)

    def skip_frame(self, error: Exception) -> None:
        """Count a frame that `error` rejected. Only the text is kept: a traceback references the points."""
        self._skip_counts[type(error)] += 1
        self._first_causes.setdefault(type(error), str(error))

    def add_skip_warnings(self, frame_count: int) -> None:
        """Warn once for each type of error that rejected some of the `frame_count` frames."""
        for error_type, skip_count in self._skip_counts.items():
            cause = self._first_causes[error_type]
            self.add_warning(f"skipped {skip_count} of {frame_count} frames; the first: {cause}")

    def get_main_cause(self) -> str | None:
        """Return the first text of the most frequent type of error, or None if no frame was skipped."""
        if not self._skip_counts:
            return None
        error_type, _ = self._skip_counts.most_common(1)[0]
        return self._first_causes[error_type]
