"""Delimited text: its delimiter, decimal mark and column types, and its conversion to numbers."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.limits import MAX_POINT_VALUES, check_limit

MAX_HEAD_ROWS = 1000
"""The number of leading rows that are searched for the heading and the layout."""
_MAX_SAMPLE_ROWS = 100
_MAX_INTEGER_FRACTION = 0.2  # Of the coordinates. With more integers, 1,234 is ambiguous.
_DELIMITERS = (";", "\t", ",", "|", None)  # In order of precedence. None is any whitespace.
# Brackets and a trailing minus match too, so that such a number is reported rather than skipped as a name.
_NUMBER = re.compile(r"(?i)[(\[]?[-+]?((\d+([.,]\d+)*\.?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)[-)\]]?")
_GROUPED_INTEGER = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_QUOTED_DECIMAL_COMMA = re.compile(r'"([-+]?\d*),(\d+(?:[eE][-+]?\d+)?)"')


class TableLayout(NamedTuple):
    """The structure of a table's data rows."""

    delimiter: str | None
    column_count: int
    numeric_columns: list[int]
    sample: list[list[str]]
    """The cells of some rows that have `column_count` cells."""


class RowError(ValueError):
    """An error in the line whose text is `row`."""

    def __init__(self, row: str, message: str) -> None:
        super().__init__(message)
        self.row = row


def is_number(cell: str) -> bool:
    """Return whether `cell` looks like a number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(cell) is not None


def split_cells(row: str, delimiter: str | None) -> list[str]:
    """Return the cells of `row`, without quotes, padding and a # comment."""
    row = row.partition("#")[0]
    if delimiter is None:
        row = " ".join(row.split())
    cells = next(csv.reader([row], delimiter=delimiter or " ", skipinitialspace=True))
    check_limit(len(cells), MAX_POINT_VALUES, "columns")
    return [cell.strip() for cell in cells]


def detect_layout(rows: list[str]) -> TableLayout:
    """Return the layout that maximises the count of `rows` with equal length and at least 3 numbers."""
    sample_rows = [row for row in rows[:MAX_HEAD_ROWS] if not row.startswith("#")][-_MAX_SAMPLE_ROWS:]
    layouts = [_measure_layout(sample_rows, delimiter) for delimiter in _DELIMITERS]
    layout = max(layouts, key=lambda candidate: len(candidate.sample))
    if not layout.sample:
        example = f"; got {sample_rows[-1][:60]!r}" if sample_rows else ""
        raise ValueError(f"the file contains no rows of numbers: expected at least 3 columns, x y z{example}")
    return layout


def parse_columns(rows: list[str], layout: TableLayout, columns: Sequence[int]) -> Array:
    """Return the (N, C) values in `columns` of `rows`, or raise RowError for the first invalid row."""
    converted_rows = _convert_decimal_commas(rows, layout, columns)
    try:
        return _load_columns(converted_rows, layout, columns)
    except ValueError as error:
        row = rows[_find_invalid_row(converted_rows, layout, columns)]
        raise RowError(row, _describe_invalid_row(row, layout, columns)) from error


def _measure_layout(rows: list[str], delimiter: str | None) -> TableLayout:
    candidates = (split_cells(row, delimiter) for row in rows if delimiter is None or delimiter in row)
    data_rows = list(filter(_is_data_row, candidates))
    length_counts = Counter(map(len, data_rows))
    column_count = max(reversed(length_counts), key=length_counts.__getitem__, default=0)
    sample = [cells for cells in data_rows if len(cells) == column_count]
    numeric_columns = [
        index
        for index, cells in enumerate(zip(*sample, strict=True))
        if 2 * sum(map(is_number, cells)) >= len(cells)
    ]
    return TableLayout(delimiter, column_count, numeric_columns, sample)


def _is_data_row(cells: list[str]) -> bool:
    """Return whether `cells` has three numbers, and no cell that is itself a row of numbers."""
    if sum(map(is_number, cells)) < 3:
        return False
    return not any(len(words) > 1 and all(map(is_number, words)) for words in map(str.split, cells))


def _convert_decimal_commas(rows: list[str], layout: TableLayout, columns: Sequence[int]) -> list[str]:
    """Return `rows` with decimal points. Raise ValueError if their commas could separate thousands."""
    sample_cells = [cells[index] for cells in layout.sample for index in columns]
    comma_cells = [cell for cell in sample_cells if "," in cell]
    if not comma_cells:
        return rows
    coordinate_cells = [cells[index] for cells in layout.sample for index in columns[:3]]
    is_grouped = all(map(_GROUPED_INTEGER.fullmatch, comma_cells))
    integer_count = sum("," not in cell for cell in coordinate_cells)
    has_integers = integer_count > _MAX_INTEGER_FRACTION * len(coordinate_cells)
    if any("." in cell for cell in sample_cells) or (is_grouped and has_integers):
        raise RowError(
            next(row for row in rows if comma_cells[0] in row),
            f"the comma in {comma_cells[0]!r} could be a decimal mark or a thousands separator: "
            "save the file with decimal points and no thousands separators",
        )
    if layout.delimiter == ",":
        return [_QUOTED_DECIMAL_COMMA.sub(r"\1.\2", row) for row in rows]
    return [row.replace(",", ".") for row in rows]


def _load_columns(rows: list[str], layout: TableLayout, columns: Sequence[int]) -> Array:
    # Every row must have column_count cells, unless rows end in text, which may be absent or have spaces.
    ends_in_text = layout.column_count - 1 not in layout.numeric_columns
    field_count = max(columns) + 1 if ends_in_text else layout.column_count
    records = np.loadtxt(
        rows,
        [(str(index), "f8" if index in columns else "U1") for index in range(field_count)],
        delimiter=layout.delimiter,
        usecols=range(field_count) if ends_in_text else None,
        quotechar='"',
        ndmin=1,
    )
    return np.column_stack([records[str(index)] for index in columns])


def _find_invalid_row(rows: list[str], layout: TableLayout, columns: Sequence[int]) -> int:
    """Return the index of the first of `rows` that `_load_columns` rejects, by bisection."""
    start = 0
    end = len(rows)
    while end - start > 1:
        middle = (start + end) // 2
        try:
            _load_columns(rows[start:middle], layout, columns)
            start = middle
        except ValueError:
            end = middle
    return start


def _describe_invalid_row(row: str, layout: TableLayout, columns: Sequence[int]) -> str:
    cells = split_cells(row, layout.delimiter)
    if len(cells) != layout.column_count:
        return f"expected {layout.column_count} columns, got {len(cells)}: complete or delete the line"
    column_numbers = ", ".join(str(index + 1) for index in sorted(columns))
    return f"expected plain numbers in columns {column_numbers}: correct it, or write nan for a missing value"
