"""Decodes, splits and validates the rows of numbers in text files."""

import codecs
import json
import re
from collections.abc import Sequence

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.limits import MAX_POINTS, check_limit
from bhg3d_ros.sources.formats.cloud_file import validate_item_count

_TAIL_BYTES = 2**15  # Of the end of a file, from which its number format is inferred.
_MIN_REFERENCE_ROWS = 8  # Rows before the last that are needed to infer the number format.
# The group is a number's suffix: the decimal point, the decimals and the exponent.
_NUMBER_SUFFIX = re.compile(rb"[-+]?\d+(\.\d*(?:[eE][-+]?\d*)?)?|[-+]")
_ZERO_PADDED_SUFFIX = re.compile(rb"\.\d*0([eE]|$)")


def convert_to_utf8(content: bytes) -> bytes:
    """Return UTF-8, UTF-16 or UTF-32 `content` as UTF-8 without a BOM. Other bytes pass through."""
    encoding = json.detect_encoding(content)
    if encoding.startswith("utf-8"):
        return content.removeprefix(codecs.BOM_UTF8)
    return content.decode(encoding, "replace").encode()


def parse_number_rows(rows: list[bytes], columns: Sequence[int]) -> Array:
    """Return the (N, C) values in `columns` of the whitespace-separated `rows`, which must all have them."""
    try:
        return np.loadtxt(rows, comments=None, usecols=columns, ndmin=2).reshape(len(rows), len(columns))
    except ValueError as error:
        raise ValueError(f"a row is truncated or corrupt: {error}") from error


def split_rows(text: bytes) -> list[bytes]:
    """Return the non-blank lines of `text`, which holds vertices and faces."""
    validate_rows(text, rows_per_point=2)
    return list(filter(bytes.strip, text.splitlines()))


def slice_rows(rows: list[bytes], start: int, row_count: int) -> list[bytes]:
    """Return `row_count` of `rows` from index `start`, or raise ValueError if there are fewer."""
    selected_rows = rows[start : start + row_count]
    validate_item_count(start + len(selected_rows), start + row_count, "lines of data")
    return selected_rows


def validate_rows(text: bytes, rows_per_point: int = 1) -> None:
    """Raise ValueError if `text` has over `rows_per_point * MAX_POINTS` rows or a truncated last number."""
    check_limit(max(text.count(b"\n"), text.count(b"\r")), rows_per_point * MAX_POINTS, "rows")
    ends_in_whitespace = not text[-1:].strip()
    if not ends_in_whitespace and _is_last_number_truncated(text[-_TAIL_BYTES:].splitlines()[1:]):
        raise ValueError("truncated: the last number has fewer digits than those in the rows above")


def _is_last_number_truncated(lines: list[bytes]) -> bool:
    """Return whether the last of `lines` ends within a number.

    This is detectable only if the other lines pad their numbers with zeros to a fixed precision.
    """
    if len(lines) <= _MIN_REFERENCE_ROWS:
        return False
    *reference_rows, last_row = (_NUMBER_SUFFIX.findall(line) for line in lines)
    reference_patterns = {_create_digit_pattern(row) for row in reference_rows}
    if len(reference_patterns) > 1 or len(last_row) != len(reference_rows[0]) or not last_row:
        return False
    expected_pattern = reference_patterns.pop()
    last_pattern = _create_digit_pattern(last_row)
    is_zero_padded = any(_ZERO_PADDED_SUFFIX.match(row[-1]) for row in reference_rows)
    return is_zero_padded and last_pattern != expected_pattern and expected_pattern.startswith(last_pattern)


def _create_digit_pattern(suffixes: list[bytes]) -> bytes:
    """Return the joined `suffixes` of one row's numbers, with every digit and sign replaced by 0."""
    return re.sub(rb"[-+\d]", b"0", b" ".join(suffixes))
