"""Franka's hand, floating in a simulation. Lengths are in metres.

Its collision meshes come with PyBullet, and are the same files as those of Breyer et al.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pybullet
import pybullet_data
import trimesh
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.transforms import create_pose, transform_points
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.workcells.physics import Simulation

MAX_OPENING = 0.08
_FINGER_FORCE = 20.0  # N
_ARM_FORCE = 300.0  # N
_FINGER_JOINTS = (0, 1)
_FINGERS = (("left", 1, 0.0), ("right", -1, np.pi))  # The name, side and yaw of each.
_MESH_DIRECTORY = Path(pybullet_data.getDataPath()) / "franka_panda" / "meshes" / "collision"
_PALM_PATH = _MESH_DIRECTORY / "hand.obj"
_FINGER_PATH = _MESH_DIRECTORY / "finger.obj"
_PALM_CENTRE = 0.04  # of mass, from the flange
# From the palm's centre of mass to a grasp's origin: the fingertips are 112.2 mm from the flange.
_GRASP_DISTANCE = 0.1122 - _PALM_CENTRE - 0.01
_HAND_AXES = np.array([(0, 0, 1), (0, 1, 0), (-1, 0, 0)])  # Columns, in a grasp's frame.
_PARKING_POSITION = (0.0, 0.0, 5.0)
_LINK = """<link name="{name}">{contact}
  <inertial><origin xyz="{centre}"/><mass value="{mass}"/>
    <inertia ixx="0.1" iyy="0.1" izz="0.1" ixy="0" ixz="0" iyz="0"/></inertial>
  <collision><origin rpy="0 0 {yaw}"/><geometry><mesh filename="{mesh_path}"/></geometry></collision>
  </link>"""
_PAD_CONTACT = """<contact><lateral_friction value="1"/><spinning_friction value="0.1"/><friction_anchor/>
  <stiffness value="30000"/><damping value="1000"/></contact>"""
_JOINT = """<joint name="{name}_joint" type="prismatic"><parent link="palm"/><child link="{name}"/>
  <origin xyz="0 0 0.0584"/><axis xyz="0 {side} 0"/><limit lower="0" upper="0.04" effort="20" velocity="0.2"/>
  </joint>"""


class FloatingHand:
    """The hand, held by a constraint in place of an arm. Poses are those of grasps."""

    def __init__(self, simulation: Simulation) -> None:
        self._client = simulation.client
        self.description = _format_urdf()
        """The hand's URDF."""
        self.body_id = self._client.loadURDF(simulation.write_file(self.description, ".urdf"))
        origin = (0, 0, 0)
        self._arm_id = self._client.createConstraint(
            self.body_id, -1, -1, -1, pybullet.JOINT_FIXED, origin, origin, origin
        )
        gear_id = self._client.createConstraint(
            self.body_id, 0, self.body_id, 1, pybullet.JOINT_GEAR, (1, 0, 0), origin, origin
        )
        self._client.changeConstraint(gear_id, gearRatio=-1, erp=0.1, maxForce=50)
        self._rotation = np.eye(3)
        self._quaternion = (0.0, 0.0, 0.0, 1.0)
        self.park_hand()

    def park_hand(self) -> None:
        """Put the hand far from the scene."""
        self.reset_position(np.array(_PARKING_POSITION))

    def reset_hand(self, rotation: Array, gap: float) -> None:
        """Set the (3, 3) `rotation` for the next `reset_position`, and put the pads `gap` apart."""
        self._rotation = rotation
        self._quaternion = tuple(Rotation.from_matrix(rotation @ _HAND_AXES).as_quat())
        for joint in _FINGER_JOINTS:
            self._client.resetJointState(self.body_id, joint, gap / 2)
        self.command_gap(gap)

    def reset_position(self, position: Array) -> None:
        """Put the hand at `position` (3,) at once."""
        centre = self.command_position(position)
        self._client.resetBasePositionAndOrientation(self.body_id, centre, self._quaternion)

    def command_position(self, position: Array) -> list[float]:
        """Make the constraint pull the hand to `position` (3,). Return the position for the palm's centre."""
        centre = (position - _GRASP_DISTANCE * self._rotation[:, 0]).tolist()
        self._client.changeConstraint(self._arm_id, centre, self._quaternion, maxForce=_ARM_FORCE)
        return centre

    def command_gap(self, gap: float) -> None:
        """Drive the pads towards `gap` apart."""
        for joint in _FINGER_JOINTS:
            self._client.setJointMotorControl2(
                self.body_id, joint, pybullet.POSITION_CONTROL, gap / 2, force=_FINGER_FORCE
            )

    def measure_gap(self) -> float:
        """Return the distance between the pads."""
        return sum(self._client.getJointState(self.body_id, joint)[0] for joint in _FINGER_JOINTS)

    def get_link_poses(self) -> dict[str, Array]:
        """Return the (4, 4) pose of each link of `description`, by name."""
        centre, quaternion = self._client.getBasePositionAndOrientation(self.body_id)
        rotation = Rotation.from_quat(quaternion)
        poses = {"palm": create_pose(rotation, centre - rotation.apply((0, 0, _PALM_CENTRE)))}
        for joint, (name, *_) in zip(_FINGER_JOINTS, _FINGERS, strict=True):
            position = self._client.getLinkState(self.body_id, joint, computeForwardKinematics=True)[4]
            poses[name] = create_pose(rotation, position)
        return poses

    def get_link_meshes(self) -> list[Mesh]:
        """Return the mesh of each link at its present pose."""
        fingers = [_load_mesh(_FINGER_PATH).transform_mesh((0, 0, 0), (0, 0, yaw)) for *_, yaw in _FINGERS]
        return [
            Mesh(transform_points(mesh.vertices, pose), mesh.faces)
            for mesh, pose in zip(
                [_load_mesh(_PALM_PATH), *fingers], self.get_link_poses().values(), strict=True
            )
        ]


@cache
def _load_mesh(path: Path) -> Mesh:
    mesh = trimesh.load_mesh(path, skip_materials=True)
    return Mesh(np.asarray(mesh.vertices), np.asarray(mesh.faces))


def _format_urdf() -> str:
    centre = f"0 0 {_PALM_CENTRE}"
    elements = [_LINK.format(name="palm", contact="", centre=centre, mass=0.81, yaw=0, mesh_path=_PALM_PATH)]
    for name, side, yaw in _FINGERS:
        link = _LINK.format(
            name=name,
            contact=_PAD_CONTACT,
            centre=f"0 {0.01 * side} 0.02",
            mass=0.1,
            yaw=yaw,
            mesh_path=_FINGER_PATH,
        )
        elements += [link, _JOINT.format(name=name, side=side)]
    return f'<robot name="hand">{"".join(elements)}</robot>'
