"""Scans with model-labelled roles. A handle is a geometric selection, chosen from renders of its mesh.

Selections are in principal coordinates: along the principal axes of the surface by descending variance,
from the corner of the bounding box, in units of its length along the first axis.
"""

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.roles.shapes import (
    BODY,
    CONTAINER,
    HANDLE,
    NECK,
    TOOL,
    compute_face_moments,
    create_role_shape,
    find_upright_rotation,
)
from evaluation.shape_datasets import LabelledShape, load_scan, load_scans

VESSEL_CATEGORY = "scanned vessel"
TOOL_CATEGORY = "scanned tool"
TOY_CATEGORY = "scanned toy or shoe"
OTHER_CATEGORY = "other scan"
NO_HANDLE_CATEGORIES = (TOY_CATEGORY, OTHER_CATEGORY)

_HalfSpace = tuple[float, float, float, float]
"""(a, b, c, d) selects the principal coordinates with a x + b y + c z > d."""


class _HandleLabel(NamedTuple):
    half_spaces: tuple[_HalfSpace, ...]  # The handle is their intersection.
    other_role: int
    length: float | None = None  # In metres along the first axis, for a mesh that VGN has shrunk.


def _label_tool(start: float, stop: float, length: float | None = None, role: int = TOOL) -> _HandleLabel:
    """Return the label of a handle that spans x from `start` to `stop`."""
    return _HandleLabel(((1, 0, 0, start), (-1, 0, 0, -stop)), role, length)


def _label_vessel(*half_spaces: _HalfSpace, length: float | None = None) -> _HandleLabel:
    return _HandleLabel(half_spaces, CONTAINER, length)


_HANDLE_LABELS = {
    "gso/ACE_Coffee_Mug_Kristen_16_oz_cup": _label_vessel((0.015, 1, 0, 0.665)),
    "gso/Aroma_Stainless_Steel_Milk_Frother_2_Cup": _label_vessel((-0.3, 1, -0.45, 0.27), (1, 0, 0, 0.27)),
    "gso/Threshold_Porcelain_Coffee_Mug_All_Over_Bead_White": _label_vessel(
        (-0.5, -1, 0, -0.455), (-1, 0, 0, -0.56)
    ),
    "gso/Diamond_Visions_Scissors_Red": _label_tool(0.55, 1),
    "gso/OXO_Cookie_Spatula": _label_tool(0, 0.47),
    "gso/OXO_Soft_Works_Can_Opener_SnapLock": _label_tool(0.4, 1),
    "ycb/mug": _label_vessel((1, -0.147, 0, 0.71), (0, -1, 0, -0.62)),
    "ycb/adjustable_wrench": _label_tool(0.3, 1),
    "ycb/extra_large_clamp": _label_tool(0.55, 1),
    "ycb/fork": _label_tool(0.46, 1),
    "ycb/hammer": _label_tool(0, 0.89),
    "ycb/knife": _label_tool(0.5, 1),
    "ycb/phillips_screwdriver": _label_tool(0.46, 1),
    "ycb/power_drill": _label_tool(0.2, 0.6, role=BODY),
    "ycb/scissors": _label_tool(0, 0.45),
    "ycb/spoon": _label_tool(0.46, 1),
    "vgn/542235fc88d22e1e3406473757712946": _label_vessel((1, 0, -0.108, 0.72), length=0.125),
    "vgn/6aec84952a5ffcf33f60d03e1cb068dc": _label_vessel((0.527, 1, 0, 1.0), length=0.15),
    "vgn/9d8c711750a73b06ad1d789f3b2120d0": _label_vessel((-1, 0, 0, -0.295), length=0.12),
    "vgn/e94e46bc5833f2f5e57b873e4f3ef3a4": _label_vessel((1, 0, 0, 0.705), length=0.12),
    "vgn/GreenCup_800_tex": _label_vessel((-1, 0, 0, -0.115), length=0.11),
    "vgn/RedCup_800_tex": _label_vessel((-0.46, 1, 0, 0.675), length=0.115),
    "vgn/Pitcher_800_tex": _label_vessel((1.49, 1, 0, 1.67), length=0.2),
    "vgn/pan_poisson_017": _label_vessel((1, 0, 0, 0.615), length=0.36),
    "vgn/saucepan_poisson_000": _label_vessel((1, 0, 0, 0.56), length=0.3),
    "vgn/drill_poisson_000": _label_tool(0.31, 0.66, 0.22, BODY),
    "vgn/hammer_poisson_004": _label_tool(0, 0.88, 0.3),
    "vgn/hammer_poisson_011": _label_tool(0, 0.79, 0.3),
    "vgn/ladle_poisson_000": _label_tool(0.48, 1, 0.22),
    "vgn/pliers_poisson_015": _label_tool(0, 0.75, 0.16),
    "vgn/pliers_poisson_017": _label_tool(0.35, 1, 0.21),
    "vgn/screwdriver_poisson_002": _label_tool(0.62, 1, 0.24),
    "vgn/screwdriver_poisson_006": _label_tool(0, 0.49, 0.2),
    "vgn/screwdriver_poisson_011": _label_tool(0, 0.47, 0.21),
    "vgn/wrench_poisson_005": _label_tool(0, 0.68, 0.21),
    "vgn/wrench_poisson_013": _label_tool(0, 0.7, 0.21),
}
# Meshes with a doubtful handle, and VGN's coarse copies of YCB scans.
_EXCLUDED_NAMES = re.compile(
    r"Scraps_Out|C_Clamp|Alarm_Clock|RATTLE|PUNCH_DROP|KITCHEN_SET|Wall_Mount|detergent_bottle|spray_bottle"
    r"|flashlight|dumpbell|watering_can|champagne|vgn/(mug|power_drill|scissors|philipps_screwdriver)$"
)
_CONTAINER_NAMES = re.compile(
    r"Bowl|bowl|Ramekin|Utensil_Holder|Cake_Pan_9|Saucer|Planter|Soap_Dish|Bib_2|/plate|red_cup"
    r"|vgn/(4845731d|8bb057d1|f44301a2)"
)
_BOTTLE_NAMES = re.compile(
    r"Weston|Coke|Sprudel|hot_sauce|Melfor|Livio|mustard|v8_|pitcher_poisson_00[34]|vase"
    r"|vgn/(11450927|437678d4|970027a2)"
)
_TOY_AND_SHOE_NAMES = re.compile(
    r"Dollhouse|BABY_CAR|RACER|BOAT|Toys|FRACTION|Fruity|SWING|GEOMETRIC|Figure|MINI_|Ortho|PUPPY|SNAIL|TRAIN"
    r"|School_Bus|AIRPLANE|Thomas|Turtle|toy|duck|figurine|vgn/(Cat|Clown|Dwarf|Fish|Pony|Seal|Tortoise)"
    r"|Flats|Shoe|[Bb]oot|Cascadia|Chelsea|DECKHAND|Hilary|Sperry|Tory"
)
_MAX_NECK_RADIUS = 0.6  # as a fraction of the bottle's
_NECK_SLICE_COUNT = 20
_VGN_SCALE = 1.4  # VGN shrank its meshes to fit its hand.


def load_role_scans(mesh_directory: Path) -> list[LabelledShape]:
    """Return the upright scans in gso/, ycb/ and vgn_train.tar.xz of `mesh_directory`, with roles.

    A scan with a handle is its own family. That of any other is the first word of its name.
    """
    shapes = []
    for name, mesh in _iterate_meshes(mesh_directory):
        if name in _HANDLE_LABELS:
            shape = _label_handle(name, mesh, _HANDLE_LABELS[name])
        elif _EXCLUDED_NAMES.search(name):
            continue
        else:
            shape = _label_without_handle(name, mesh)
        if name.startswith("vgn/"):  # These have arbitrary orientations.
            shape = shape._replace(vertices=shape.vertices @ find_upright_rotation(shape).T)
        shapes.append(shape)
    if not shapes:
        raise FileNotFoundError(f"{mesh_directory} has no scans in gso/, ycb/ or vgn_train.tar.xz")
    return shapes


def _iterate_meshes(mesh_directory: Path) -> Iterator[tuple[str, Mesh]]:
    for path in sorted(mesh_directory.glob("gso/*.npz")):
        with np.load(path) as archive:
            yield f"gso/{path.stem}", Mesh(archive["vertices"].astype(float), archive["faces"].astype(int))
    for name, mesh in load_scans(mesh_directory / "ycb").items():
        yield f"ycb/{name}", mesh
    for archive_path in mesh_directory.glob("vgn_train.tar.xz"):
        with TemporaryDirectory() as directory, tarfile.open(archive_path) as archive:
            archive.extractall(directory, filter="data")
            for path in sorted(Path(directory).glob("pile/train/*_visual.obj")):
                vertices, faces = load_scan(path)
                yield f"vgn/{path.stem.removesuffix('_visual')}", Mesh(_VGN_SCALE * vertices, faces)


def _compute_principal_coordinates(mesh: Mesh) -> tuple[Array, float]:
    """Return the principal coordinates (F, 3) of the faces' centres, and their unit in metres."""
    centres, areas = compute_face_moments(mesh)
    axes = np.linalg.eigh(np.cov(centres.T, aweights=areas))[1][:, ::-1]
    axes = axes * np.sign(axes[abs(axes).argmax(axis=0), np.arange(3)])
    vertices = mesh.vertices @ axes
    length = float(np.ptp(vertices[:, 0]))
    return (centres @ axes - vertices.min(axis=0)) / length, length


def _label_handle(name: str, mesh: Mesh, label: _HandleLabel) -> LabelledShape:
    coordinates, length = _compute_principal_coordinates(mesh)
    half_spaces = np.array(label.half_spaces)
    is_handle = (coordinates @ half_spaces[:, :3].T > half_spaces[:, 3]).all(axis=1)
    scaled_mesh = Mesh(mesh.vertices * (label.length or length) / length, mesh.faces)
    category = VESSEL_CATEGORY if label.other_role == CONTAINER else TOOL_CATEGORY
    return create_role_shape(name, category, scaled_mesh, np.where(is_handle, HANDLE, label.other_role))


def _label_without_handle(name: str, mesh: Mesh) -> LabelledShape:
    face_roles = np.full(len(mesh.faces), CONTAINER if _CONTAINER_NAMES.search(name) else BODY)
    if _BOTTLE_NAMES.search(name):
        face_roles[_select_neck(mesh)] = NECK
    family = re.split("[_/]", name)[1].lower()
    category = TOY_CATEGORY if _TOY_AND_SHOE_NAMES.search(name) else OTHER_CATEGORY
    return create_role_shape(family, category, mesh, face_roles)


def _select_neck(mesh: Mesh) -> Array:
    """Return a mask (F,) of the faces of a bottle in the narrow slices of its narrower half."""
    coordinates, _ = _compute_principal_coordinates(mesh)
    offsets = coordinates[:, 1:] - 0.5 * (coordinates[:, 1:].min(axis=0) + coordinates[:, 1:].max(axis=0))
    slice_indices = np.minimum(coordinates[:, 0] * _NECK_SLICE_COUNT, _NECK_SLICE_COUNT - 1).astype(int)
    radii = np.zeros(_NECK_SLICE_COUNT)
    np.maximum.at(radii, slice_indices, np.linalg.norm(offsets, axis=1))
    is_narrow = radii[slice_indices] < _MAX_NECK_RADIUS * radii.max()
    is_upper = coordinates[:, 0] > 0.5
    return is_narrow & (is_upper == (is_upper[is_narrow].sum() > 0.5 * is_narrow.sum()))
