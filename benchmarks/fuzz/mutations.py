"""Random mutations of bytes and of messages."""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from bhg3d_ros.array_types import Array

Item = TypeVar("Item")

# Replacement values that are likely to reach a decoder's edge cases.
_INTEGERS = (0, 1, 2, 3, 4, 7, 8, 255, 65535, 65536, 19_999_999, 2**31 - 1, 2**31, 2**32 - 1)
_FLOATS = (0.0, -1.0, 1e-300, 1e-38, 1e-9, 1e9, 1e19, 3e38, 1e300, np.nan, np.inf, -np.inf)
_STRINGS = (
    "",
    "x",
    "z",
    "rgb",
    "part",
    "16UC1",
    "32FC1",
    "mono16",
    "32FC1; compressedDepth",
    "png",
    "equidistant",
)
_TOKENS = (
    *(str(number).encode() for number in (*_INTEGERS, *_FLOATS, -7, 10**30)),
    *b'x v f # \\ / , ; " [ ] { } : &a *a <<: !!bool !!int !!timestamp !!set list double \xff \x00'.split(),
    *(b"", b"\n", b"\r", b"[" * 2000, b"&a {b: *a}"),
)
_TOKEN_PATTERN = re.compile(rb"(?<![\w.+-])[\w.+-]+")


def choose_item(rng: np.random.Generator, items: Sequence[Item]) -> Item:
    """Return one of `items` at random. Unlike `rng.choice`, this keeps its type."""
    return items[rng.integers(len(items))]


def mutate_bytes(rng: np.random.Generator, content: bytes) -> bytes:
    """Return `content` after one to three edits, which favour both ends, where headers and indexes are."""
    data = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        end_distance = min(int(rng.exponential(150)), len(data))
        edit = choose_item(rng, _BYTE_EDITS)
        offsets = (end_distance, len(data) - end_distance, int(rng.integers(len(data) + 1)))
        edit(rng, data, choose_item(rng, offsets))
    return bytes(data)


def _delete_bytes(rng: np.random.Generator, data: bytearray, offset: int) -> None:
    del data[offset : offset + choose_item(rng, (1, 5, 50, len(data)))]


def _replace_byte(rng: np.random.Generator, data: bytearray, offset: int) -> None:
    data[offset : offset + 1] = rng.bytes(1)


def _repeat_bytes(rng: np.random.Generator, data: bytearray, offset: int) -> None:
    data[offset:offset] = data[offset : offset + rng.integers(1, 80)] * choose_item(rng, (1, 2, 100))


def _replace_binary_number(rng: np.random.Generator, data: bytearray, offset: int) -> None:
    with np.errstate(over="ignore"):
        encoded_integer = np.uint32(choose_item(rng, _INTEGERS)).tobytes()
        encoded_float = np.float32(choose_item(rng, _FLOATS)).tobytes()
    data[offset : offset + 4] = choose_item(rng, (encoded_integer, encoded_float))


def _replace_token(rng: np.random.Generator, data: bytearray, offset: int) -> None:
    match = _TOKEN_PATTERN.search(data, offset)
    if match:
        data[match.start() : match.end()] = choose_item(rng, _TOKENS)


_BYTE_EDITS = (_delete_bytes, _replace_byte, _repeat_bytes, _replace_binary_number, *[_replace_token] * 2)


def mutate_messages(rng: np.random.Generator, messages: list[Any]) -> list[Any]:
    """Return a copy of rosbags `messages` with one to three fields changed, each within its type."""
    messages = deepcopy(messages)
    for _ in range(rng.integers(1, 4)):
        _mutate_field(rng, choose_item(rng, messages))
    return messages


def _mutate_field(rng: np.random.Generator, message: Any) -> None:
    names = [field.name for field in fields(message) if field.name.islower() and field.name[0] != "_"]
    name = "data" if "data" in names and rng.random() < 0.3 else choose_item(rng, names)
    value = getattr(message, name)
    if is_dataclass(value):
        _mutate_field(rng, value)
    elif not isinstance(value, list):
        setattr(message, name, _mutate_value(rng, value))
    elif value and rng.random() < 0.8:
        _mutate_field(rng, choose_item(rng, value))
    elif value:
        duplicate = choose_item(rng, value)
        value[rng.integers(len(value))] = duplicate


def _mutate_value(rng: np.random.Generator, value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return choose_item(rng, (choose_item(rng, _INTEGERS), value + 1, value // 2, 2 * value)) % 2**32
    if isinstance(value, str):
        return choose_item(rng, _STRINGS)
    if isinstance(value, np.ndarray):
        return _mutate_array(rng, value)
    return choose_item(rng, _FLOATS)


def _mutate_array(rng: np.random.Generator, array: Array) -> Array:
    """Return a copy with evenly spaced numbers replaced. Bytes are edited, or treated as float32."""
    is_bytes = array.dtype == np.uint8
    if is_bytes and rng.random() < 0.5:
        return np.frombuffer(mutate_bytes(rng, array.tobytes()), np.uint8)
    array = array.copy()
    numbers = array[: len(array) // 4 * 4].view(np.float32) if is_bytes else array
    replacement = choose_item(rng, _FLOATS)
    start = rng.integers(len(numbers) + 1)
    stride = choose_item(rng, (1, 3, 15, 50, 10**9))
    with np.errstate(over="ignore"):
        numbers[start::stride] = replacement
    return array
