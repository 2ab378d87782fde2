"""Orders a launch file's parameters around the user's parameter file. It imports no ROS module."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import yaml

# rcl merges the entries of all files by node pattern, and applies the patterns in order of first appearance.
# Both of these match every node. The second is spelled unlike any of the user's, so it is applied last.
_DEFAULTS_PATTERN = "/**"
_OVERRIDES_PATTERN = "/**/**"


def write_parameter_arguments(
    directory: Path, defaults: Mapping[str, Any], params_file: str, overrides: Mapping[str, Any]
) -> list[str]:
    """Return ROS arguments under which `overrides` replace `params_file`, which replaces `defaults`.

    The files of `defaults` and `overrides` are written to `directory`. None and empty strings are omitted.
    """
    return [
        *_write_parameter_file(directory, _DEFAULTS_PATTERN, defaults),
        *("--params-file", params_file),
        *_write_parameter_file(directory, _OVERRIDES_PATTERN, overrides),
    ]


class _QuotingDumper(yaml.SafeDumper):
    """Quotes every string, since rcl would parse an unquoted `1e3` or `y` as a number or a boolean."""


_QuotingDumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"')
)


def _write_parameter_file(directory: Path, node_pattern: str, values: Mapping[str, Any]) -> list[str]:
    parameters = {name: value for name, value in values.items() if value not in (None, "")}
    if not parameters:
        return []
    with NamedTemporaryFile("w", dir=directory, prefix="parameters_", suffix=".yaml", delete=False) as file:
        yaml.dump({node_pattern: {"ros__parameters": parameters}}, file, _QuotingDumper)
    return ["--params-file", file.name]
