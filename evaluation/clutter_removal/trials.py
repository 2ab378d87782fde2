"""Executes grasps in a simulated scene, and classifies their failures. Lengths are in metres."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.camera import MeshRenderer, Rendering
from bhg3d_ros.sources.simulation.container_generators import BOARD_THICKNESS, ToteShape
from evaluation.clutter_removal.hand import MAX_OPENING, FloatingHand
from evaluation.clutter_removal.scenes import ClutterScene
from evaluation.workcells.physics import PosedBody, Simulation

LIFTED = "lifted"
_SOLVER_ITERATION_COUNT = 150
_OPENING_MARGIN = 0.01
_MIN_HELD_GAP = 0.008
_CONTACT_DISTANCE = 0.0005  # beyond PyBullet's margins around both shapes
_APPROACH_STEP = 0.002
_CLOSING_STEP_COUNT = 60
# Nearly every object that is dropped has slipped out by the end of an abridged trial.
_ABRIDGED_CLOSING_STEP_COUNT = 20
_ABRIDGED_ITERATION_COUNT = 80
_ABRIDGED_REACH = 0.015  # from one object to the next, along which contact may spread
_ABRIDGED_LIFT_LENGTH = 0.04
_ABRIDGED_EXIT_LENGTH = 0.12
_WITHDRAWAL_STEP = 0.001  # for each step of the simulation: 0.24 m/s
_MAX_SIDE_APPROACH_COSINE = 0.5  # with straight down
_REST_SPEED = 0.01  # m/s
_REST_CHECK_STEP_COUNT = 24
_MAX_REST_CHECK_COUNT = 10
_UP = np.array([0.0, 0.0, 1.0])


class TrialResult(NamedTuple):
    """The result of one attempt."""

    outcome: str
    """LIFTED, or the class of the failure."""
    held_id: int | None
    """The body that was lifted."""
    is_approach_clear: bool
    has_touched_structure: bool
    """Whether the hand touched the table, the tote or the shelf at any time."""


class GraspSimulation(Simulation):
    """A `scene` with Franka's hand."""

    def __init__(self, scene: ClutterScene) -> None:
        super().__init__()
        self.scene = scene
        self.client.setPhysicsEngineParameter(numSolverIterations=_SOLVER_ITERATION_COUNT)
        self._structure_ids = [self.ground_id, *self._add_containers()]
        self.hand = FloatingHand(self)
        for item in scene.objects:
            self.add_posed_body(item)
        self.wait_until_rest()

    def add_posed_body(self, item: PosedBody) -> int:
        """Add `item`, and return its id."""
        position = item.pose[:3] @ (*item.body.compute_centre(), 1)
        return self.add_body(item.body, position, Rotation.from_matrix(item.pose[:3, :3]))

    def remove_body(self, body_id: int) -> None:
        """Take an object out of the scene."""
        self.client.removeBody(body_id)
        del self.bodies[body_id]

    def wait_until_rest(self) -> None:
        """Take the hand away, and simulate until every object is at rest, or for a second."""
        self.hand.park_hand()
        for _ in range(_MAX_REST_CHECK_COUNT):
            self.advance_time(_REST_CHECK_STEP_COUNT)
            velocities = [self.client.getBaseVelocity(body_id)[0] for body_id in self.bodies]
            if all(np.linalg.norm(velocity) < _REST_SPEED for velocity in velocities):
                return

    def render_view(self, sensor_pose: Array, rng: np.random.Generator) -> Rendering:
        """Return a frame from `sensor_pose` (4, 4). Its first meshes are those of `bodies`, in order."""
        meshes = [PosedBody(body, self.get_pose(key)).transform_mesh() for key, body in self.bodies.items()]
        renderer = MeshRenderer([*meshes, *self.scene.furniture.meshes])
        return renderer.render(sensor_pose, rng, self.scene.depth_sigma)

    def execute_grasp(self, pose: Array, width: float, is_abridged: bool = False) -> TrialResult:
        """Approach `pose` (4, 4), close and withdraw.

        If `is_abridged`, do the last two only in part, with a coarser solver and without distant objects.
        That is several times faster, and the simulation must be restored afterwards.
        """
        iteration_count = _ABRIDGED_ITERATION_COUNT if is_abridged else _SOLVER_ITERATION_COUNT
        self.client.setPhysicsEngineParameter(numSolverIterations=iteration_count)
        self.hand.reset_hand(pose[:3, :3], min(width + _OPENING_MARGIN, MAX_OPENING))
        distance = 0.05 if self.scene.kind in ("packed", "pile") else 0.1
        for step in np.arange(round(distance / _APPROACH_STEP), -1, -1):
            position = pose[:3, 3] - step * _APPROACH_STEP * pose[:3, 0]
            self.hand.reset_position(position)
            contacts = self._find_contacts([*self._structure_ids, *self.bodies])
            if contacts:
                break
        touched_ids = {contact[2] for contact in contacts}
        failure = self._describe_collision(contacts) if contacts else None
        held_id = None
        if np.linalg.norm(position - pose[:3, 3]) < distance - _APPROACH_STEP / 2:
            if is_abridged:
                self._park_distant_bodies()
            self.hand.command_gap(0.0)
            self.advance_time(_ABRIDGED_CLOSING_STEP_COUNT if is_abridged else _CLOSING_STEP_COUNT)
            failure = failure or ("closed on nothing" if self.find_held_body() is None else "dropped")
            for leg in self._plan_withdrawal(pose[:3, 0]):
                if is_abridged:
                    max_length = _ABRIDGED_LIFT_LENGTH if leg[2] else _ABRIDGED_EXIT_LENGTH
                    leg = leg * min(1.0, max_length / np.linalg.norm(leg))
                touched_ids |= self._move_hand(position, leg)
                position = position + leg
            held_id = self.find_held_body()
        outcome = str(failure) if held_id is None else LIFTED
        return TrialResult(outcome, held_id, not contacts, not touched_ids.isdisjoint(self._structure_ids))

    def _add_containers(self) -> list[int]:
        """Add five boxes around each container's interior, and return their ids."""
        is_tote = self.scene.kind == "tote"
        thickness = ToteShape().wall_thickness if is_tote else BOARD_THICKNESS
        open_side = _UP if is_tote else np.array([1.0, 0.0, 0.0])
        box_ids = []
        for pose, local_size, _ in self.scene.furniture.containers:
            size = abs(pose[:3, :3]) @ local_size
            outer_size = size + 2 * thickness * (1 - open_side)
            for side in np.vstack([np.eye(3), -np.eye(3)]):
                if side @ open_side < 1:
                    centre = pose[:3, 3] + side * (size + thickness) / 2
                    box_ids.append(self.add_box(centre, np.where(side, thickness, outer_size)))
        return box_ids

    def _park_distant_bodies(self) -> None:
        """Put into free fall, far above, each object that no short chain of neighbours links to the hand."""
        reach = _ABRIDGED_EXIT_LENGTH if self.scene.kind == "shelf" else _ABRIDGED_REACH
        near_ids = [self.hand.body_id]
        distant_ids = list(self.bodies)
        for distance in (MAX_OPENING / 4, reach):
            near_ids = [
                body_id
                for body_id in distant_ids
                if any(self.client.getClosestPoints(body_id, near_id, distance) for near_id in near_ids)
            ]
            distant_ids = [body_id for body_id in distant_ids if body_id not in near_ids]
        for body_id in distant_ids:
            self.client.resetBasePositionAndOrientation(body_id, (body_id, 0, 10), (0, 0, 0, 1))

    def _plan_withdrawal(self, approach: Array) -> list[Array]:
        """Return the (3,) displacement of each straight leg."""
        if self.scene.kind == "shelf":
            return [0.015 * _UP, np.array([0.3, 0.0, 0.0])]
        if self.scene.kind in ("heap", "tote"):
            return [0.25 * _UP]
        return [0.1 * (_UP if -approach[2] < _MAX_SIDE_APPROACH_COSINE else -approach)]

    def _move_hand(self, start: Array, displacement: Array) -> set[int]:
        """Move the hand, unless its jaws are empty. Return the ids of the structure that it touches."""
        step_count = round(np.linalg.norm(displacement) / _WITHDRAWAL_STEP)
        touched_ids = set()
        for step in range(step_count):
            if step % 5 == 0:
                touched_ids |= {contact[2] for contact in self._find_contacts(self._structure_ids)}
                if self.hand.measure_gap() < _MIN_HELD_GAP / 8:
                    break
            self.hand.command_position(start + displacement * (step + 1) / step_count)
            self.client.stepSimulation()
        return touched_ids

    def _find_contacts(self, body_ids: list[int]) -> list[tuple]:
        return [
            contact
            for body_id in body_ids
            for contact in self.client.getClosestPoints(self.hand.body_id, body_id, _CONTACT_DISTANCE)
        ]

    def find_held_body(self) -> int | None:
        """Return the object with most contacts on the fingers, if they are over _MIN_HELD_GAP apart."""
        contacts = self.client.getContactPoints(self.hand.body_id)
        body_ids = [contact[2] for contact in contacts if contact[3] >= 0 and contact[2] in self.bodies]
        is_held = body_ids and self.hand.measure_gap() > _MIN_HELD_GAP
        return max(body_ids, key=body_ids.count) if is_held else None

    def _describe_collision(self, contacts: list[tuple]) -> str:
        _, _, body_id, link_index, *_ = contacts[0]
        link_name = "palm" if link_index < 0 else "finger"
        return f"{link_name} hit {'structure' if body_id in self._structure_ids else 'an object'}"
