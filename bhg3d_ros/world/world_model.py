"""From a sequence of posed frames to a persistent scene."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Config
from bhg3d_ros.core.numerics.parallel import map_parallel
from bhg3d_ros.core.parts.decomposition import Decomposition
from bhg3d_ros.core.parts.part_tree import PartTree
from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.core.sensing.ray_binning import ProjectionParameters
from bhg3d_ros.scene.completions import CompletionBatch
from bhg3d_ros.scene.object_points import gather_object_points
from bhg3d_ros.scene.result import SceneObject
from bhg3d_ros.scene.segmentation.object_selection import select_objects, validate_click
from bhg3d_ros.scene.segmented_frame import ReuseState, record_time, segment_frame
from bhg3d_ros.scene.supports.placement import build_structure
from bhg3d_ros.scene.supports.structure import Structure
from bhg3d_ros.scene.tracking.id_allocation import IdAllocator
from bhg3d_ros.scene.tracking.registration import invert_motion
from bhg3d_ros.scene.workspace import Box
from bhg3d_ros.world.fused_surface import FusedSurface
from bhg3d_ros.world.object_memory import ObjectMemory, WorldObject
from bhg3d_ros.world.object_model import ObjectModel, fit_part_tree
from bhg3d_ros.world.pose_refinement import PoseRefiner
from bhg3d_ros.world.space_memory import KnownSpace
from bhg3d_ros.world.structure_memory import StructureMemory
from bhg3d_ros.world.view import View, create_view
from bhg3d_ros.world.view_planning import validate_poses
from bhg3d_ros.world.world_scene import WorldScene

_UP = (0.0, 0.0, 1.0)
_MAX_KEYFRAME_AGE = 30  # frames
_MAX_POSE_ERROR = 0.003  # metres. With more, an object may have moved, and no segmentation is reused.
_NO_CELLS = np.empty(0, np.int64)


class _KeyView(NamedTuple):
    """The last view that was fused, for the frames that reuse its segmentation."""

    scene: WorldScene
    objects: list[WorldObject]  # of each of its key frame's `object_cells`


class World:
    """Remembers objects and structure in the fixed frame of `sensor_pose`. `config` may be replaced."""

    def __init__(self, config: Config | None = None) -> None:
        self.config = config or Config()
        self.clear()

    def clear(self) -> None:
        """Forget everything, and restart the ids."""
        self._memory = ObjectMemory()
        self._structure_memory = StructureMemory()
        self._space = KnownSpace()
        self._pose_refiner = PoseRefiner()
        self._part_ids = IdAllocator()
        self._structure = Structure((), (), ())
        self._placed_surfaces: list[FusedSurface] = []  # Those of the objects when `_structure` was built.
        self._projection: ProjectionParameters | None = None
        self._frame_count = 0
        self._scene: WorldScene | None = None
        self._batch = CompletionBatch(())
        self._stamp = -np.inf
        self._keyframe_index = 0
        self._reuse_state: ReuseState | None = None
        self._key_view: _KeyView | None = None
        self._target: Array | WorldObject | None = None

    def remove_object(self, object_id: int) -> None:
        """Forget an object, such as one that was picked. If it is seen again, it gets a new id."""
        self._memory.objects.remove(self._get_object(object_id))
        self._reuse_state = None

    def click(self, point: ArrayLike) -> None:
        """With `objects.select: clicked`, follow the object at `point` (3,)."""
        self._target = validate_click(point)

    def integrate(
        self,
        points: ArrayLike,
        sensor_pose: ArrayLike,
        stamp: float | None = None,
        *,
        up: ArrayLike | None = _UP,
        box_pose: ArrayLike | None = None,
        masks: Iterable[Box] = (),
        viewpoint: ArrayLike | None = None,
        instance_mask: ArrayLike | None = None,
    ) -> WorldScene:
        """Fuse one cloud, and return every known object. The arguments are those of `Pipeline.process`.

        A `stamp` that is earlier than the last clears the world first.

        Raises:
            ValueError: An argument is malformed, or `points` contradict their unit or the sensor's position.
        """
        if sensor_pose is None:
            raise ValueError(
                "sensor_pose must be a (4, 4) transform from the sensor to a fixed frame; got None"
            )
        frame = Frame(
            np.asanyarray(points),
            stamp,
            viewpoint=viewpoint,
            sensor_pose=sensor_pose,
            up=up,
            box_pose=box_pose,
            masks=tuple(masks),
            instance_mask=instance_mask,
        )
        return self.process_frame(frame)

    def process_frame(self, frame: Frame, max_refit_count: int | None = None) -> WorldScene:
        """Fuse `frame`, and return the scene. A frame that raises ValueError leaves the world as it was.

        Of the objects that have only gained surface, at most `max_refit_count` are fitted again now.
        """
        config = self.config
        is_rewound = frame.stamp is not None and frame.stamp < self._stamp
        projection, reuse_state = (None, None) if is_rewound else (self._projection, self._reuse_state)
        segmented = segment_frame(frame, config, projection, [], reuse_state, max_refit_count is not None)
        if is_rewound:
            self.clear()
        self._stamp = self._stamp if frame.stamp is None else frame.stamp
        key_view = self._key_view if segmented.reuse else None
        with record_time(segmented.timings, "fusion"):
            view = create_view(segmented, self._frame_count)
            if key_view and segmented.reuse:
                view = view.replace_pose(key_view.scene.sensor_pose @ invert_motion(segmented.reuse.motion))
                objects = [key_view.objects[index] for index in segmented.reuse.object_indices]
                object_cells = dict(zip(objects, segmented.object_cells, strict=True))
            else:
                view, object_cells = self._fuse_view(view)
        with record_time(segmented.timings, "parts"):
            indices = self._select_objects(view)
            deferred_count = self._fit_objects(indices, max_refit_count)
            self._scene = self._build_scene(view, object_cells, indices, frame, deferred_count)
        if not key_view:
            self._key_view = _KeyView(self._scene, list(object_cells))
            key_frame = replace(
                segmented.key_frame, object_cells=list(object_cells.values()), max_pose_error=_MAX_POSE_ERROR
            )
            segmented = segmented._replace(key_frame=key_frame)
        self._reuse_state = None if self._memory.has_missed_object else segmented.create_reuse_state()
        self._projection = segmented.surfaces.binning.projection
        self._frame_count += 1
        return self._scene

    def rank_views(self, poses: ArrayLike, object_id: int | None = None) -> Array:
        """Return the expected gain (N,) of the sensor `poses` (N, 4, 4), for the scene or for one object.

        The gain is the entropy, in bits times square centimetres, of the hidden surface and the unknown
        space that the view would show. It is 0 if no object is known.
        """
        items = self._memory.objects if object_id is None else [self._get_object(object_id)]
        if self._scene is None:
            return np.zeros(len(validate_poses(poses)))
        return self._scene.rank_views(poses, {item.id for item in items})

    def _get_object(self, object_id: int) -> WorldObject:
        for item in self._memory.objects:
            if item.id == object_id:
                return item
        raise ValueError(
            f"no object has the id {object_id!r}; the ids are {[item.id for item in self._memory.objects]}"
        )

    def _fuse_view(self, view: View) -> tuple[View, dict[WorldObject, Array]]:
        """Return `view` with its refined pose, and the flat cell indices at which it shows each object."""
        objects = self._memory.find_objects_in_view(view)
        surfaces = [item.surface for item in objects]
        view = self._pose_refiner.refine_pose(view, self._structure_memory.sample_planes(), surfaces)
        if 2 * len(objects) > len(self._memory.objects) and self._space.is_keyframe_due(view):
            view = self._average_poses(view)
        object_cells = self._memory.update_objects(view, objects, self.config)
        self._update_structure(view)
        return view, object_cells

    def _average_poses(self, view: View) -> View:
        """Move the world and `view` towards where the pose given for `view` puts them."""
        centre = np.mean([item.surface.centre for item in self._memory.objects], axis=0)
        motion = self._pose_refiner.share_correction(centre)
        if motion is None:
            return view
        for item in self._memory.objects:
            item.surface = item.surface.transform_surface(motion)
        self._structure_memory.transform_structure(motion)
        self._space = self._space.transform_space(motion)
        return view.replace_pose(motion @ view.pose)

    def _update_structure(self, view: View) -> None:
        """Take `view` as a keyframe if the camera has moved or the scene has changed."""
        self._space = self._space.drop_outdated_keyframes(view)
        surfaces = [item.surface for item in self._memory.objects]
        is_old = view.index - self._keyframe_index >= _MAX_KEYFRAME_AGE
        has_changed = surfaces != self._placed_surfaces or self._structure_memory.is_contradicted(view)
        if is_old or has_changed or self._space.is_keyframe_due(view):
            self._keyframe_index = view.index
            self._space = self._space.add_keyframe(view)
            self._structure_memory.update_structure(view)
            self._structure = build_structure(
                self._structure_memory.get_layout(), [item.points for item in surfaces]
            )
            self._placed_surfaces = surfaces

    def _select_objects(self, view: View) -> list[int]:
        """Return the indices of the objects that `objects.select` asks for, largest first."""
        objects = self._memory.objects
        mode = self.config.objects.select
        if mode == "clicked" and isinstance(self._target, WorldObject):
            return [index for index, item in enumerate(objects) if item is self._target]
        point = self._target if isinstance(self._target, np.ndarray) else None
        candidates = list(range(len(objects)))
        workspace = view.frame.surfaces.workspace
        if workspace.has_boxes:
            centres = np.reshape([item.surface.centre for item in objects], (-1, 3))
            candidates = np.flatnonzero(workspace.contains_points(view.transform_to_sensor(centres))).tolist()
        clouds = [objects[index].surface.points for index in candidates]
        indices = [candidates[i] for i in select_objects(clouds, view.range_image, mode, point)]
        if mode == "clicked" and indices:
            self._target = objects[indices[0]]
        return sorted(indices, key=lambda index: -len(objects[index].surface.points))

    def _fit_objects(self, indices: list[int], max_refit_count: int | None) -> int:
        """Fit those of the objects `indices` whose surface or settings have changed. Return how many wait."""
        objects = self._memory.objects
        due_indices = []
        growths = {}
        for index in indices:
            model = objects[index].model
            if (
                not model
                or objects[index].motion is not None
                or model.decomposition.part_tree.config != self.config
            ):
                due_indices.append(index)
            elif model.surface is not objects[index].surface:
                growths[index] = len(objects[index].surface.points) / len(model.points)
        grown_indices = sorted(growths, key=growths.__getitem__, reverse=True)[:max_refit_count]
        due_indices += grown_indices
        deferred_count = len(growths) - len(grown_indices)
        if not due_indices:
            return deferred_count

        def fit_object(index: int) -> tuple[PartTree, Array]:
            item = objects[index]
            warm_start = item.model.create_warm_start(item.motion) if item.model else None
            return fit_part_tree(item.surface, self._structure.placements[index], warm_start, self.config)

        trees = map_parallel(fit_object, due_indices, self.config.model.threads)
        used_ids = {
            part_id
            for item in objects
            if item.model
            for part_id in item.model.decomposition.node_ids.tolist()
        }
        for index, (part_tree, inherited_ids) in zip(due_indices, trees, strict=True):
            item = objects[index]
            node_ids = self._part_ids.fill_ids(inherited_ids, used_ids)
            item.model = ObjectModel(item.surface, Decomposition(item.surface.points, part_tree, node_ids))
            item.motion = None
        return deferred_count

    def _build_scene(
        self,
        view: View,
        object_cells: dict[WorldObject, Array],
        indices: list[int],
        frame: Frame,
        deferred_count: int,
    ) -> WorldScene:
        points, surfaces, _, detections, timings, *_ = view.frame
        objects = self._memory.objects
        if detections is not None:
            for item, cells in object_cells.items():
                item.detection = detections.find_majority_value(cells)
        cell_groups = [object_cells.get(item, _NO_CELLS) for item in objects]
        placements = self._structure.placements
        models = {index: model for index in indices if (model := objects[index].model)}
        shape_models = tuple(model.shape_model for model in models.values())
        if shape_models != self._batch.models:
            self._batch = CompletionBatch(shape_models)
        scene_objects = tuple(
            SceneObject(
                objects[index].id,
                model.decomposition,
                placements[index].get_support(),
                objects[index].detection,
                model,
                model.shape_model,
                self._batch,
            )
            for index, model in models.items()
        )
        omitted_objects = [objects[index] for index in set(range(len(objects))) - set(indices)]
        # A frame with little depth has a small range image, so the widest one stands for the camera.
        images = [surfaces.binning.range_image, *([self._scene.field_of_view] if self._scene else [])]
        return WorldScene(
            scene_objects,
            frame.stamp,
            timings,
            surfaces,
            self._structure,
            cell_groups,
            indices,
            gather_object_points(points, surfaces.binning, cell_groups, frame.is_shared),
            max(images, key=lambda image: image.ranges.size * image.cell_angle**2),
            self._space,
            {item.id: item.surface.points for item in omitted_objects},
            deferred_count=deferred_count,
            _key_scene=self._key_view.scene if self._key_view and view.frame.reuse else None,
        )
