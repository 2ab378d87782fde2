"""Size limits on all input. A size is checked against its limit before memory is allocated for it."""

MAX_POINTS = 20_000_000
"""The points of a cloud, the pixels of an image, and the vertices or the faces of a mesh."""
MAX_OBJECTS = 1000
"""The objects that are processed in one frame."""
MAX_FILE_BYTES = 2**30
"""A cloud or mesh file, both as stored and decompressed. Recordings are streamed, and may have any length."""
MAX_MESSAGE_BYTES = 2**29
"""A message or a chunk of messages in a recording, both as stored and decompressed."""
MAX_COMPRESSION_RATIO = 1000
"""For a rosbag2 file that is compressed whole. It applies once MAX_MESSAGE_BYTES have been decompressed."""
MAX_POINT_VALUES = 10_000
"""The values per point in a PCD or PLY file."""


def check_limit(count: int, limit: int, item_name: str, error_type: type[ValueError] = ValueError) -> None:
    """Raise `error_type` if `count` exceeds `limit`. `item_name` is the plural noun for the message."""
    if count > limit:
        raise error_type(f"too many {item_name}: {count:,}, and the limit is {limit:,}")
