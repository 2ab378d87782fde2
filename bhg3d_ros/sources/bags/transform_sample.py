"""A recorded TF transform."""

from typing import NamedTuple


class TransformSample(NamedTuple):
    """One recorded TF transform: the pose of `child_frame` in `parent_frame`."""

    parent_frame: str
    child_frame: str
    nanoseconds: int
    """The header's stamp."""
    translation: tuple[float, float, float]
    """x, y and z, in metres."""
    rotation: tuple[float, float, float, float]
    """A quaternion's x, y, z and w."""
    is_static: bool
    """Whether it was recorded on tf_static, and so is valid at every stamp."""
