"""Validation and staging of outputs: each appears complete or not at all, and only --force replaces one."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

ItemWriter = Callable[[Any], object]
"""Appends one item to an open output."""

_BAG_FILE_PATTERNS = ("metadata.yaml", "*.mcap", "*.db3")


def validate_output_paths(output_paths: Mapping[str, Path], input_paths: Sequence[Path], force: bool) -> None:
    """Raise ValueError or FileExistsError unless every output may be written.

    Args:
        output_paths: Each output's path, by option name without dashes.
        input_paths: Paths that no output may overwrite.
        force: Whether existing outputs may be replaced.
    """
    for (name, path), (other_name, other_path) in permutations(output_paths.items(), 2):
        if path.resolve().is_relative_to(other_path.resolve()):
            raise ValueError(f"{path}: --{name} must not be the same path as --{other_name}, or inside it")
    for name, path in output_paths.items():
        if path.exists():
            _validate_replacement(name, path, input_paths, force)


@contextmanager
def stage_outputs(
    output_paths: Mapping[str, Path], input_paths: Sequence[Path], force: bool
) -> Iterator[dict[str, Path]]:
    """Yield a temporary path for each output, and rename them to `output_paths` if the block succeeds.

    The arguments are those of `validate_output_paths`. Each temporary path is in a hidden directory
    next to its output.
    """
    with ExitStack() as stack:
        staged_paths = {
            name: _create_staging_directory(path, stack) / path.name for name, path in output_paths.items()
        }
        yield staged_paths
        # Another process may have created an output since the first validation.
        validate_output_paths(output_paths, input_paths, force)
        for name, staged_path in staged_paths.items():
            with name_write_errors(output_paths[name]):
                _replace_output(staged_path, output_paths[name].resolve())


@contextmanager
def name_write_errors(output_path: Path) -> Iterator[None]:
    """Name `output_path` in an OSError, which otherwise names the staged path or, on a full disk, none."""
    try:
        yield
    except OSError as error:
        raise OSError(f"{output_path}: cannot write: {error.strerror or error}") from error


@contextmanager
def open_writer(output_path: Path, writer: AbstractContextManager[ItemWriter]) -> Iterator[ItemWriter]:
    """Enter `writer`, and name `output_path` in errors from opening, calling and closing it only."""
    with ExitStack() as stack:
        with name_write_errors(output_path):
            write_item = stack.enter_context(writer)
        try:
            yield name_write_errors(output_path)(write_item)
        except BaseException as error:
            with suppress(OSError):  # On a full disk closing fails too, and would hide `error`.
                stack.__exit__(type(error), error, error.__traceback__)
            raise
        with name_write_errors(output_path):
            stack.close()


def _validate_replacement(name: str, path: Path, input_paths: Sequence[Path], force: bool) -> None:
    """Raise unless the option `name` may replace the existing `path`."""
    for input_path in input_paths:
        if _contains_path(path, input_path) or _contains_path(input_path, path):
            raise ValueError(f"{path}: --{name} would overwrite the input")
    if name == "bag":
        is_replaceable = _is_bag_directory(path)
        expected_type = "a directory that contains only a bag"
    else:
        is_replaceable = path.is_file()
        expected_type = "a file"
    if not is_replaceable:
        raise FileExistsError(f"{path} exists and is not {expected_type}, so --{name} will not replace it")
    if not force:
        raise FileExistsError(f"{path} exists; pass --force to replace it")


def _replace_output(staged_path: Path, output_path: Path) -> None:
    """Rename `staged_path` to `output_path`."""
    # A directory cannot be replaced atomically, so it is renamed first, and restored on failure.
    backup_path = staged_path.with_name(f"{staged_path.name}.old")
    try:
        if output_path.is_dir():
            output_path.rename(backup_path)
        os.replace(staged_path, output_path)
    finally:
        if backup_path.exists() and not output_path.exists():
            backup_path.rename(output_path)


def _create_staging_directory(output_path: Path, stack: ExitStack) -> Path:
    """Create a hidden directory next to `output_path`. Closing `stack` removes it."""
    parent = output_path.resolve().parent
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return Path(stack.enter_context(TemporaryDirectory(prefix=".bhg3d-", dir=parent)))
    except OSError as error:
        raise OSError(f"{output_path}: cannot write in {parent}: {error.strerror}") from error


def _contains_path(outer: Path, inner: Path) -> bool:
    """Return whether `outer` is `inner` or one of its ancestors, following links."""
    return any(outer.samefile(path) for path in (inner, *inner.resolve().parents))


def _is_bag_directory(path: Path) -> bool:
    return path.is_dir() and all(
        entry.is_file() and any(map(entry.match, _BAG_FILE_PATTERNS)) for entry in path.iterdir()
    )
