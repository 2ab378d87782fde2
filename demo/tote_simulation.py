"""A tote of generated objects and Franka's floating hand, in PyBullet. In metres, with z up."""

from collections.abc import Callable
from itertools import chain, cycle, islice

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.clutter_removal.object_sets import fit_bodies_to_hand
from evaluation.clutter_removal.scenes import ClutterScene
from evaluation.clutter_removal.trials import GraspSimulation
from evaluation.workcells.furniture import create_furniture
from evaluation.workcells.generation import generate_body
from evaluation.workcells.physics import PosedBody, drop_bodies

_OBJECT_KINDS = ("mug", "hammer", "bottle", "box", "can", "drill", "fruit", "screwdriver")
_WALL_MARGIN = 0.06  # The hand, which is 0.2 m wide, cannot reach a small object in a corner.
_HOME_POSITION = np.array([0.0, 0.33, 0.2])
_HOME_ROTATION = np.array([(0.0, 1.0, 0.0), (0.0, 0.0, -1.0), (-1.0, 0.0, 0.0)])  # The fingers point down.
_HOME_GAP = 0.06
_STEP_LENGTH = 0.001  # for each step of the simulation: 0.24 m/s
_SNAPSHOT_STEP_COUNT = 25
_CLOSING_STEP_COUNT = 60


class ToteSimulation(GraspSimulation):
    """Follows the poses that it is given, with no knowledge of what the hand may hit."""

    def __init__(self, object_count: int, rng: np.random.Generator) -> None:
        fitted_bodies = (fit_bodies_to_hand([generate_body(kind, rng)]) for kind in cycle(_OBJECT_KINDS))
        bodies = list(islice(chain.from_iterable(fitted_bodies), object_count))
        furniture = create_furniture("tote", rng)
        floor = furniture.regions[0]
        poses = drop_bodies(bodies, floor.size - 2 * _WALL_MARGIN, False, rng)
        poses[:, :3, 3] += floor.centre
        super().__init__(ClutterScene("tote", furniture, list(map(PosedBody, bodies, poses)), None))
        self._move_home()

    def get_object_meshes(self) -> dict[int, Mesh]:
        """Return each object at its present pose, by PyBullet's id."""
        return {
            key: PosedBody(body, self.get_pose(key)).transform_mesh() for key, body in self.bodies.items()
        }

    def pick_object(self, poses: list[Array], opening: float, take_snapshot: Callable[[], None]) -> bool:
        """Go through the pre-grasp, grasp and retreat `poses`, and remove the object that is then held.

        Return whether there was one. `take_snapshot` is called about ten times a simulated second.
        """
        pre_grasp, grasp, retreat = (pose[:3, 3] for pose in poses)
        self.hand.reset_hand(poses[0][:3, :3], opening)
        self.hand.reset_position(pre_grasp)
        self._follow_line(pre_grasp, grasp, take_snapshot)
        self.hand.command_gap(0.0)
        self.advance_time(_CLOSING_STEP_COUNT)
        self._follow_line(grasp, retreat, take_snapshot)
        held_id = self.find_held_body()
        if held_id is not None:
            self.remove_body(held_id)
        self.wait_until_rest()
        self._move_home()
        return held_id is not None

    def _follow_line(self, start: Array, end: Array, take_snapshot: Callable[[], None]) -> None:
        step_count = round(np.linalg.norm(end - start) / _STEP_LENGTH)
        for step, position in enumerate(np.linspace(start, end, step_count + 1)):
            self.hand.command_position(position)
            self.client.stepSimulation()
            if (step_count - step) % _SNAPSHOT_STEP_COUNT == 0:
                take_snapshot()

    def _move_home(self) -> None:
        self.hand.reset_hand(_HOME_ROTATION, _HOME_GAP)
        self.hand.reset_position(_HOME_POSITION)
