"""Keeps containers in the order of their first detection, so that requests can name them by index."""

from __future__ import annotations

from bhg3d_ros.array_types import Array
from bhg3d_ros.scene.supports.containers import is_overlapping
from bhg3d_ros.scene.supports.structure import Container

_MAX_KNOWN_COUNT = 16


class ContainerOrder:
    """The containers of earlier frames, including those that the last frame missed."""

    def __init__(self) -> None:
        self._known: list[Container] = []

    def sort_containers(self, containers: list[Container], scene_motion: Array | None) -> list[Container]:
        """Return a frame's `containers`, known ones first. `scene_motion` (4, 4) is None at the start."""
        if scene_motion is None:
            self._known = list(containers)
            return containers
        known = [container._replace(pose=scene_motion @ container.pose) for container in self._known]
        seen_indices: list[int] = []
        for container in containers:
            matches = (
                index
                for index, other in enumerate(known)
                if index not in seen_indices and is_overlapping(other, container)
            )
            index = next(matches, len(known))
            known[index : index + 1] = [container]
            seen_indices.append(index)
        self._known = known[-_MAX_KNOWN_COUNT:]
        return [known[index] for index in sorted(seen_indices)]
