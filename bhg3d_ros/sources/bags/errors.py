"""Errors of the bag readers, importable without the bag libraries."""


class TemporaryDirectoryError(OSError):
    """The temporary directory cannot hold a decompressed file. The recording itself may be intact."""
