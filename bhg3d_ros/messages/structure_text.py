"""Descriptions of a scene's supports and containers, for diagnostics, markers and the command."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bhg3d_ros.scene.result import Scene


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_container_label(scene: Scene, index: int) -> str:
    """Return a text such as "container 0 is empty" or "container 0 holds 2 objects"."""
    count = scene.container_object_counts[index]
    return f"container {index} " + (f"holds {format_count(count, 'object')}" if count else "is empty")


def describe_empty_containers(scene: Scene) -> list[str]:
    """Return the label of each container in which no object was found."""
    counts = scene.container_object_counts
    return [format_container_label(scene, index) for index, count in enumerate(counts) if not count]


def format_structure_counts(scene: Scene) -> str:
    """Return a text such as "2 supports and 1 container". A count of 0 is omitted."""
    counts = {"support": len(scene.supports), "container": len(scene.containers)}
    return " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
