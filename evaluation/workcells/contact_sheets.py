"""Draws frames as shaded depth with their objects coloured by id, and tiles them into contact sheets."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw
from scipy.ndimage import uniform_filter

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.camera import IMAGE_HEIGHT, IMAGE_WIDTH, INTRINSICS

_TILE_SIZE = (640, 420)  # pixels
_COLUMN_COUNT = 3
_TILES_PER_SHEET = 12
_MARK_RADIUS = 4  # pixels
_LIGHT_DIRECTION = np.array([0.36, 0.48, 0.8])
_OBJECT_COLOURS = np.delete(colormaps["tab10"].colors + colormaps["Set2"].colors, [7, 17], axis=0)  # no grey


def draw_tile(
    title: str,
    points: Array,
    labels: Array,
    object_marks: Sequence[int] = (),
    structure_marks: Sequence[int] = (),
) -> Image.Image:
    """Return a picture of `points`, (H, W, 3) or (N, 3) in the optical frame, coloured where `labels` > 0.

    Holes are black. Marks are flat point indices: a white circle for an object, a red square for structure.
    """
    pixel_indices = np.arange(labels.size)
    if points.ndim == 2:
        points, labels, pixel_indices = _project_cloud(points, labels)
    colours = np.where(labels[..., None] > 0, _OBJECT_COLOURS[labels % len(_OBJECT_COLOURS)], 0.8)
    image = Image.fromarray(np.uint8(255 * colours * _shade_points(points)[..., None]))
    scale = min(np.divide(_TILE_SIZE, image.size))
    tile = image.resize((round(scale * image.width), round(scale * image.height)))
    canvas = ImageDraw.Draw(tile)
    for marks, draw_shape, colour in (
        (object_marks, canvas.ellipse, "white"),
        (structure_marks, canvas.rectangle, "red"),
    ):
        for mark in marks:
            centre = scale * np.array(divmod(pixel_indices[mark], image.width))[::-1]
            draw_shape([*(centre - _MARK_RADIUS), *(centre + _MARK_RADIUS)], colour, "black")
    canvas.text((4, 2), title, "yellow", stroke_width=2, stroke_fill="black")
    return tile


def write_contact_sheets(output_directory: Path, name: str, tiles: Sequence[Image.Image]) -> None:
    """Write `tiles` to `output_directory` as NAME_00.png, NAME_01.png and so on."""
    output_directory.mkdir(parents=True, exist_ok=True)
    width, height = _TILE_SIZE
    for sheet_index, start in enumerate(range(0, len(tiles), _TILES_PER_SHEET)):
        sheet_tiles = tiles[start : start + _TILES_PER_SHEET]
        row_count = -(-len(sheet_tiles) // _COLUMN_COUNT)
        sheet = Image.new("RGB", (_COLUMN_COUNT * width, row_count * height))
        for index, tile in enumerate(sheet_tiles):
            sheet.paste(tile, (index % _COLUMN_COUNT * width, index // _COLUMN_COUNT * height))
        sheet.save(output_directory / f"{name}_{sheet_index:02d}.png")


def _shade_points(points: Array) -> Array:
    """Return the brightness (H, W), from 0 to 1, of `points` (H, W, 3). It is 0 in holes."""
    is_measured = points[..., 2] > 0
    weights = uniform_filter(is_measured.astype(float), 5)
    sums = uniform_filter(np.nan_to_num(points).astype(float), (5, 5, 1))
    smooth_points = sums / np.maximum(weights, 1e-6)[..., None]
    normals = np.cross(np.gradient(smooth_points, axis=1), np.gradient(smooth_points, axis=0))
    cosines = normals @ _LIGHT_DIRECTION / np.maximum(np.linalg.norm(normals, axis=2), 1e-12)
    return is_measured * (0.6 + 0.4 * cosines)


def _project_cloud(points: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Return `points` (N, 3) and `labels` (N,) as images of the simulated camera, and their flat pixels."""
    pixels = (points / np.maximum(points[:, 2:], 1e-6)) @ INTRINSICS.T
    shape = (IMAGE_HEIGHT, IMAGE_WIDTH)
    pixel_indices = np.ravel_multi_index(pixels[:, 1::-1].T.astype(int), shape, mode="clip")
    point_image = np.zeros((*shape, 3))
    point_image.reshape(-1, 3)[pixel_indices] = points
    label_image = np.full(shape, -1)
    label_image.flat[pixel_indices] = labels
    return point_image, label_image, pixel_indices
