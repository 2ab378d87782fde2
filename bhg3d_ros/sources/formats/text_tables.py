"""Clouds as text tables: XYZ, XYZN, CSV, TXT, ASC and PTS files."""

import re
from pathlib import Path

from bhg3d_ros.sources.formats.cloud_file import CloudFile, create_cloud, validate_item_count
from bhg3d_ros.sources.formats.delimited import (
    MAX_HEAD_ROWS,
    RowError,
    TableLayout,
    detect_layout,
    is_number,
    parse_columns,
    split_cells,
)
from bhg3d_ros.sources.formats.headings import Heading, parse_heading
from bhg3d_ros.sources.formats.index_column import has_index_column
from bhg3d_ros.sources.formats.text_parsing import convert_to_utf8, validate_rows

_EMPTY_ROW_CHARACTERS = ',;|" \t\x1a'
# The # of a cell such as #DIV/0! or #N/A, which must not start a comment.
_SPREADSHEET_ERROR_MARK = re.compile(rb"#(?=[A-Z/0]{3,6}[!?]|N/A\b)")
_SUMMARY_LABEL = re.compile(r"(?i)(grand )?(totals?|sum|mean|average):?")


def read_table(path: Path) -> CloudFile:
    """Return the points in a text table. Its heading, or else its values, identify the x, y and z columns."""
    content = convert_to_utf8(path.read_bytes())
    validate_rows(content)
    content = _SPREADSHEET_ERROR_MARK.sub(b"", content)
    lines = content.decode(errors="replace").replace("\N{MINUS SIGN}", "-").splitlines()
    rows = [line for line in lines if line.strip(_EMPTY_ROW_CHARACTERS)]
    # A PTS file is a series of blocks, each a point count and that many rows that start with x, y and z.
    is_pts = path.suffix.lower() == ".pts" and any(row.strip().isdecimal() for row in rows[:MAX_HEAD_ROWS])
    try:
        return _parse_rows(_remove_block_counts(rows) if is_pts else rows, starts_with_x=is_pts)
    except RowError as error:
        raise ValueError(f"line {lines.index(error.row) + 1} is {error.row[:80]!r}; {error}") from error


def _remove_block_counts(rows: list[str]) -> list[str]:
    """Return the `rows` of a PTS file without its count lines, after validating each count."""
    rows = [row for row in rows if not row.startswith(("#", "//"))]
    count_indices = [index for index, row in enumerate(rows) if row.strip().isdecimal()]
    point_rows = rows[: count_indices[0]]
    for start, end in zip(count_indices, [*count_indices[1:], len(rows)], strict=True):
        block = rows[start + 1 : end]
        heading_count = sum(parse_heading(row, 0) is not None for row in block[:1])
        validate_item_count(len(block) - heading_count, int(rows[start]), "points")
        point_rows += block
    return point_rows


def _parse_rows(rows: list[str], starts_with_x: bool) -> CloudFile:
    layout = detect_layout(rows)
    start, heading = _find_first_data_row(rows, layout)
    rows = rows[start:]
    if any(map(_SUMMARY_LABEL.fullmatch, split_cells(rows[-1], layout.delimiter))):
        raise RowError(rows[-1], "expected a point, got a summary row: delete the line")
    if heading is not None:
        columns = heading.coordinate_columns
        other_columns = [index for index in layout.numeric_columns if index not in columns]
        normal_columns = heading.normal_columns or (other_columns if len(other_columns) == 3 else [])
        values = parse_columns(rows, layout, columns + normal_columns)
    else:
        values = parse_columns(rows, layout, layout.numeric_columns)
        while not starts_with_x and has_index_column(values):
            values = values[:, 1:]
        if values.shape[1] < 3:
            raise ValueError(f"expected at least 3 columns of numbers, x y z; got {values.shape[1]}")
    return create_cloud(values[:, :3].copy(), values[:, 3:])


def _find_first_data_row(rows: list[str], layout: TableLayout) -> tuple[int, Heading | None]:
    """Return the index of the first data row, and the heading above it if that identifies the columns."""
    head_cells = (split_cells(row, layout.delimiter) for row in rows[:MAX_HEAD_ROWS])
    start = next(index for index, cells in enumerate(head_cells) if _is_data_row(cells, layout))
    if _is_numbered_heading(split_cells(rows[start], layout.delimiter), layout):
        return start + 1, None
    for row in reversed(rows[:start]):
        try:
            heading = parse_heading(row, layout.column_count)
            if heading is not None:
                return start, heading if _matches_layout(heading, layout) else None
        except ValueError as error:
            raise RowError(row, str(error)) from error
    return start, None


def _is_data_row(cells: list[str], layout: TableLayout) -> bool:
    """Return whether `cells` is a data row, valid or not, rather than a title, a count or a heading."""
    if len(cells) != layout.column_count:
        return sum(map(is_number, cells[:2])) == 2
    return sum(is_number(cells[index]) for index in layout.numeric_columns) >= 2


def _is_numbered_heading(cells: list[str], layout: TableLayout) -> bool:
    """Return whether `cells` is pandas' default heading, 0,1,2, above rows of fractional numbers."""
    names = cells if cells[0] else cells[1:]
    is_numbered = layout.delimiter is not None and names == list(map(str, range(len(names))))
    return is_numbered and any("." in cell for cell in layout.sample[-1])


def _matches_layout(heading: Heading, layout: TableLayout) -> bool:
    """Return whether `heading` names each column. Raise ValueError if it contradicts `layout`."""
    name_count = _count_cells(heading.names)
    filled_count = max(map(_count_cells, layout.sample))
    if filled_count <= len(heading.names) and name_count <= layout.column_count:
        return True
    first_column = heading.coordinate_columns[0]
    is_ordered = heading.coordinate_columns == list(range(first_column, first_column + 3))
    has_split_decimals = (
        layout.delimiter == ","
        and filled_count > name_count + 1
        and not any("." in cell for cells in layout.sample for cell in cells)
    )
    if has_split_decimals or not is_ordered or (first_column > 0 and filled_count == 3):
        raise ValueError(
            f"the heading names {name_count} columns, but the rows have {filled_count}: "
            "name every column, and write decimal points"
        )
    return False


def _count_cells(cells: list[str]) -> int:
    """Return the number of `cells`, excluding trailing empty ones."""
    return max(index for index, cell in enumerate(cells) if cell) + 1
