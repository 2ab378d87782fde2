"""The coordinate and normal columns that a text table's heading names."""

import re
from typing import NamedTuple

_UNIT = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_LINE_LABEL = re.compile(r"^[\w ]+: +")  # As in "Columns: x y z".
_TWO_WORD_NAME = re.compile(r"\b(point|pt|vertex) (id|index|name|number|no)\b")
# In a template, * stands for the axis letter.
_PLAIN_TEMPLATE = re.compile(r"\*([\W_]*(in[\W_])?([mcu]?m|met(er|re)s?))?")
_POSITION_TEMPLATE = re.compile(r"pos(?!e)|point|coord|trans")
_NORMAL_TEMPLATE = re.compile(r"^n[\W_]?\*$|^\*[\W_]?n$|norm")
_MAX_HEADING_LENGTH = 10_000


class Heading(NamedTuple):
    """A heading's column names, and the indices of the x, y and z columns of each vector."""

    names: list[str]
    coordinate_columns: list[int]
    normal_columns: list[int]


def parse_heading(line: str, column_count: int) -> Heading | None:
    """Return the heading in `line`, or None if it does not name x, y and z columns.

    Raise ValueError if it names `column_count` columns with only two of the axes, or several positions.
    """
    names = _split_names(line[:_MAX_HEADING_LENGTH])
    vectors = _find_vectors(names)
    normal_templates = [template for template in vectors if _NORMAL_TEMPLATE.search(template)]
    other_templates = [template for template in vectors if template not in normal_templates]
    position_templates = (
        list(filter(_PLAIN_TEMPLATE.fullmatch, other_templates))
        or list(filter(_POSITION_TEMPLATE.search, other_templates))
        or other_templates
    )
    if len(position_templates) > 1:
        choices = " or ".join(repr(template.replace("*", "x")) for template in position_templates)
        raise ValueError(f"the x column could be {choices}: name the coordinate columns x, y and z")
    if position_templates:
        normal_columns = vectors[normal_templates[0]] if normal_templates else []
        return Heading(names, vectors[position_templates[0]], normal_columns)
    plain_axes = {name[:1] for name in names if _PLAIN_TEMPLATE.fullmatch(f"*{name[1:]}")}
    missing_axes = set("xyz") - plain_axes
    if len(missing_axes) == 1 and len(names) == column_count:
        raise ValueError(f"no column is named {missing_axes.pop()}: name the coordinate columns x, y and z")
    return None


def _split_names(line: str) -> list[str]:
    """Return the lower-case names in `line`, without comment marker, quotes and bracketed units."""
    text = _UNIT.sub("", line.lower()).lstrip("#/% ")
    text = _TWO_WORD_NAME.sub("id", _LINE_LABEL.sub("", text))
    delimiter = next((candidate for candidate in ";\t,|" if text.count(candidate) >= 2), None)
    return [name.strip("\"' \t") for name in text.split(delimiter)]


def _find_vectors(names: list[str]) -> dict[str, list[int]]:
    """Return, by template, the columns of each three `names` that differ only in the letter x, y or z."""
    vectors = {}
    column_indices = {name: index for index, name in reversed(list(enumerate(names)))}
    for name in dict.fromkeys(names):
        for match in re.finditer("x", name):
            siblings = [name[: match.start()] + letter + name[match.end() :] for letter in "xyz*"]
            if all(sibling in column_indices for sibling in siblings[:3]):
                vectors[siblings[3]] = [column_indices[sibling] for sibling in siblings[:3]]
    return vectors
