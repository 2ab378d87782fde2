"""The volumes of a robot's links, from its URDF. Lengths are in metres."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import numpy as np
from ament_index_python.packages import get_package_share_directory
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.polytopes import (
    BEVELLED_DIRECTIONS,
    BOX_CORNERS,
    compute_principal_axes,
    create_cylinder_points,
    create_sphere_points,
    enclose_points,
    transform_polytope,
)
from bhg3d_ros.core.geometry.transforms import create_pose
from bhg3d_ros.limits import check_limit

_MAX_DESCRIPTION_LENGTH = 16 * 2**20
_MAX_VOLUME_COUNT = 2000


class LinkVolume(NamedTuple):
    """A convex volume that moves with the TF frame `link`."""

    link: str
    planes: Array  # (K, 4) a polytope in that frame


def enclose_link_points(points: Array) -> Array:
    """Return a polytope around `points` (N, 3), with faces along their frame and their principal axes."""
    principal_directions = BEVELLED_DIRECTIONS @ compute_principal_axes(points).T
    return enclose_points(points, np.vstack([BEVELLED_DIRECTIONS, principal_directions]))


def read_link_volumes(description: str) -> tuple[list[LinkVolume], list[str]]:
    """Return a volume for each collision shape of the URDF `description`, and why any could not be read.

    A link without a collision shape has those of its visual shapes. Raise ValueError if the URDF is invalid.
    """
    from urdf_parser_py.urdf import URDF, Pose

    check_limit(len(description), _MAX_DESCRIPTION_LENGTH, "characters in robot_description")
    try:
        # The parser refuses text that has an XML declaration with an encoding, but not its bytes.
        robot = URDF.from_xml_string(description.strip().encode())
    except Exception as error:  # The parser raises errors of every type.
        raise ValueError(f"robot_description is not a valid URDF: {error}") from error
    shapes = [(link.name, shape) for link in robot.links for shape in link.collisions or link.visuals]
    check_limit(len(shapes), _MAX_VOLUME_COUNT, "shapes in robot_description")
    volumes = []
    problems = []
    for link_name, shape in shapes:
        try:
            planes = enclose_link_points(_read_shape_points(shape.geometry))
        except Exception as error:  # So do the mesh loaders.
            problems.append(f"link {link_name!r} has an unreadable shape: {error}")
            continue
        origin = shape.origin or Pose()
        pose = create_pose(Rotation.from_euler("xyz", origin.rpy or np.zeros(3)), origin.xyz or 0.0)
        volumes.append(LinkVolume(link_name, transform_polytope(planes, pose)))
    return volumes, problems


def _read_shape_points(geometry: Any) -> Array:
    """Return points (N, 3) that span a URDF's box, cylinder, sphere or mesh."""
    if hasattr(geometry, "size"):
        return 0.5 * np.array(geometry.size) * BOX_CORNERS
    if hasattr(geometry, "length"):
        return create_cylinder_points(geometry.radius, geometry.length)
    if hasattr(geometry, "radius"):
        return create_sphere_points(geometry.radius)
    import trimesh

    meshes = trimesh.load_scene(_resolve_mesh_path(geometry.filename), skip_materials=True)
    if meshes.units:
        meshes = meshes.convert_units("meters")
    return np.asarray(meshes.to_mesh().vertices * np.array(geometry.scale or 1.0))


def _resolve_mesh_path(url: str) -> Path:
    scheme, package, path, *_ = urlsplit(url)
    if scheme == "package":
        return Path(get_package_share_directory(package), unquote(path).lstrip("/"))
    if scheme in ("file", ""):
        return Path(unquote(url.removeprefix("file://")))
    raise ValueError(f"a mesh must be a package:// or file:// URL; got {url!r}")
