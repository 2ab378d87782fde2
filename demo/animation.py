"""The demo's animation: the simulated cell, beside the node's parts and grasp in the camera's image."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont

from bhg3d_ros.array_types import Array
from bhg3d_ros.grasping.gripper import Gripper
from bhg3d_ros.grasping.results import Grasp
from bhg3d_ros.messages.grasps import compute_gripper_edges
from bhg3d_ros.sources.camera import INTRINSICS, orbit
from bhg3d_ros.sources.simulation.mesh_primitives import create_ray_caster
from demo.tote_simulation import ToteSimulation

_WIDTH = 420
_HEIGHT = 340
_VIEW_POSE = orbit(1.0, 48, -25, (0, 0.03, 0.13))
_VIEW_FOCAL_LENGTH = 540.0  # pixels
_CAMERA_WINDOW = (190, 50, 658, 429)  # left, top, right and bottom, in the camera's pixels
_PALETTE = np.delete(np.array(colormaps["tab10"].colors), 7, axis=0) * 255  # without grey
_TOTE_COLOUR = (150, 160, 175)
_HAND_COLOUR = (70, 70, 75)
_BACKGROUND_COLOUR = (245, 245, 245)
_FRAME_DURATION = 70  # milliseconds
_PAUSE_DURATION = 900


class Animation:
    """Collects frames, and saves them as a GIF."""

    def __init__(self) -> None:
        self._frames: list[Image.Image] = []
        self._durations: list[int] = []
        self._perception_panel = Image.new("RGB", (_WIDTH, _HEIGHT), _BACKGROUND_COLOUR)

    def show_perception(self, points: Array, labels: Array, grasp_pose: Array | None, width: float) -> None:
        """Draw `points` (H, W, 3) with part `labels` (H, W), and a grasp in the camera's frame."""
        depth = np.nan_to_num(points[..., 2])
        near, far = np.percentile(depth[depth > 0], (5, 95))
        brightness = np.where(depth > 0, np.interp(depth, (near - 0.1, far), (1.0, 0.6)), 0.6)
        colours = np.where(
            labels[..., None] > 0, _PALETTE[labels % len(_PALETTE)], 255 * brightness[..., None]
        )
        image = Image.fromarray(colours.astype(np.uint8))
        if grasp_pose is not None:
            edges = compute_gripper_edges(
                Grasp(grasp_pose, width, 0.0, 0, 0), Gripper.from_preset("franka_hand")
            )
            for ends in ((edges / edges[..., 2:]) @ INTRINSICS.T)[..., :2]:
                ImageDraw.Draw(image).line(ends.ravel().tolist(), "black")
        self._perception_panel = image.resize((_WIDTH, _HEIGHT), Image.Resampling.NEAREST, _CAMERA_WINDOW)

    def add_frame(self, simulation: ToteSimulation, is_pause: bool = False) -> None:
        """Add a picture of `simulation`, beside the last perception."""
        frame = Image.new("RGB", (2 * _WIDTH, _HEIGHT))
        frame.paste(_render_cell(simulation))
        frame.paste(self._perception_panel, (_WIDTH, 0))
        for index, title in enumerate(("Simulated tote and hand", "The node's parts, and its grasp")):
            ImageDraw.Draw(frame).text((index * _WIDTH + 8, 6), title, "black", ImageFont.load_default(15))
        self._frames.append(frame)
        self._durations.append(_PAUSE_DURATION if is_pause else _FRAME_DURATION)

    def save_gif(self, path: Path) -> None:
        """Write the frames to `path`, with one palette."""
        sample = Image.fromarray(np.vstack(self._frames[:: len(self._frames) // 8 + 1])).quantize(
            128, Image.Quantize.FASTOCTREE
        )
        first, *others = (frame.quantize(palette=sample, dither=Image.Dither.NONE) for frame in self._frames)
        path.parent.mkdir(parents=True, exist_ok=True)
        first.save(path, save_all=True, append_images=others, duration=self._durations, loop=0)


def _render_cell(simulation: ToteSimulation) -> Image.Image:
    objects = simulation.get_object_meshes()
    hand_meshes = simulation.hand.get_link_meshes()
    meshes = [*objects.values(), *hand_meshes, *simulation.scene.furniture.meshes]
    colours = [
        *(_PALETTE[key % len(_PALETTE)] for key in objects),
        *[_HAND_COLOUR] * len(hand_meshes),
        _TOTE_COLOUR,
    ]
    rows, columns = np.mgrid[:_HEIGHT, :_WIDTH]
    directions = np.dstack(
        [columns - _WIDTH / 2, rows - _HEIGHT / 2, np.full(rows.shape, _VIEW_FOCAL_LENGTH)]
    )
    rays = np.dstack(np.broadcast_arrays(_VIEW_POSE[:3, 3], directions @ _VIEW_POSE[:3, :3].T))
    hits = {
        name: value.numpy() for name, value in create_ray_caster(meshes).cast_rays(rays.astype("f4")).items()
    }
    is_hit = np.isfinite(hits["t_hit"])
    shading = 0.5 + 0.55 * abs(hits["primitive_normals"][is_hit] @ (0.45, 0.1, 0.88))
    pixels = np.full((_HEIGHT, _WIDTH, 3), _BACKGROUND_COLOUR, np.uint8)
    pixels[is_hit] = np.minimum(np.array(colours)[hits["geometry_ids"][is_hit]] * shading[:, None], 255)
    return Image.fromarray(pixels)
