"""Feature schemas: the ordered names of a network's input columns.

An extractor derives its schema from the NamedTuples that its kernels fill by keyword, and derives every
column index from that schema. Inserting, removing or swapping a column therefore changes the schema, which
`load_network` compares with the one stored beside the weights.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import inlined

FeatureNames = tuple[str, ...]


def prefix_names(prefix: str, names: Iterable[str]) -> FeatureNames:
    """Return `names` in the same order, each as `prefix_name`."""
    return tuple(f"{prefix}_{name}" for name in names)


def build_schema(*groups: Iterable[str]) -> FeatureNames:
    """Concatenate `groups` of feature names. Raise ValueError if a name occurs twice."""
    schema = tuple(chain(*groups))
    duplicates = [name for name, count in Counter(schema).items() if count > 1]
    if duplicates:
        raise ValueError(f"feature names must be unique, got duplicates {duplicates}")
    return schema


def find_group_offset(schema: FeatureNames, group: FeatureNames) -> int:
    """Return the first column of `group` in `schema`. Raise ValueError unless its columns are consecutive."""
    offset = schema.index(group[0])
    if schema[offset : offset + len(group)] != group:
        raise ValueError(f"expected the features {group} in consecutive columns from {offset}")
    return offset


def describe_schema_difference(expected_names: Sequence[str], stored_names: Sequence[str]) -> str | None:
    """Describe the first column in which two schemas differ. Return None if they are equal."""
    for index, names in enumerate(zip_longest(expected_names, stored_names)):
        if names[0] != names[1]:
            expected, stored = ("no feature" if name is None else repr(name) for name in names)
            return f"column {index} is {expected} in the code and {stored} in the weights"
    return None


@inlined
def write_features(output: Array, offset: int, features: tuple[float, ...]) -> None:
    """Copy `features`, which must all be float64, into the row `output` (C,) from column `offset`."""
    for index in range(len(features)):
        output[offset + index] = features[index]
