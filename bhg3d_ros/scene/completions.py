"""The completions of a scene's objects, which are computed when one is first read. In metres."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from bhg3d_ros.core.completion.mutual_exclusion import separate_shapes
from bhg3d_ros.core.completion.surface_completion import Completion
from bhg3d_ros.core.numerics.parallel import map_parallel
from bhg3d_ros.core.parts.shape_model import ShapeModel


@dataclass(frozen=True, eq=False)
class CompletionBatch:
    """The objects of one scene. They are completed together, since they exclude each other."""

    models: tuple[ShapeModel, ...]

    @cached_property
    def completions(self) -> dict[ShapeModel, Completion]:
        """The completion of each of `models`."""
        thread_count = self.models[0].decomposition.part_tree.config.model.threads
        costly_models = [model for model in self.models if model.is_costly]
        new_shapes = map_parallel(lambda model: model.predict_shape(), costly_models, thread_count)
        shapes_by_model = dict(zip(costly_models, new_shapes, strict=True))
        shapes = [shapes_by_model.get(model) or model.predict_shape() for model in self.models]
        return dict(zip(self.models, separate_shapes(shapes), strict=True))
