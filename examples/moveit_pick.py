"""Pick an object by its handle with MoveIt 2. The names are those of moveit_resources' Panda.

Start move_group, and then the node with this directory's panda.yaml:

    ros2 launch bhg3d_ros realsense.launch.py params_file:=panda.yaml
"""

import sys
from typing import Any

import rclpy
from geometry_msgs.msg import PoseStamped
from moveit_msgs.action import ExecuteTrajectory, MoveGroup
from moveit_msgs.msg import (
    AttachedCollisionObject,
    Constraints,
    JointConstraint,
    MoveItErrorCodes,
    OrientationConstraint,
    PositionConstraint,
)
from moveit_msgs.srv import ApplyPlanningScene, GetCartesianPath
from rclpy.action import ActionClient
from rclpy.node import Node
from shape_msgs.msg import SolidPrimitive

from bhg3d_interfaces.action import FindGrasps
from bhg3d_interfaces.msg import Grasp

ARM_GROUP = "panda_arm"
HAND_GROUP = "hand"
LINK = "panda_link8"  # The link that end_effector_pose describes.
HAND_LINKS = ["panda_hand", "panda_leftfinger", "panda_rightfinger"]
FINGER_JOINT = "panda_finger_joint1"  # Its position is half of the opening.
TOLERANCE = 0.001  # metres or radians


class Picker(Node):
    def __init__(self) -> None:
        super().__init__("moveit_pick")
        self.grasp_client = ActionClient(self, FindGrasps, "bhg3d/find_grasps")
        self.move_client = ActionClient(self, MoveGroup, "move_action")
        self.execute_client = ActionClient(self, ExecuteTrajectory, "execute_trajectory")
        self.path_client = self.create_client(GetCartesianPath, "compute_cartesian_path")
        self.scene_client = self.create_client(ApplyPlanningScene, "apply_planning_scene")

    def wait_for_result(self, future: Any) -> Any:
        rclpy.spin_until_future_complete(self, future)
        return future.result()

    def call_action(self, client: ActionClient, goal: Any) -> Any:
        client.wait_for_server()
        handle = self.wait_for_result(client.send_goal_async(goal))
        return self.wait_for_result(handle.get_result_async()).result

    def call_service(self, client: Any, request: Any) -> Any:
        client.wait_for_service()
        return self.wait_for_result(client.call_async(request))

    def move_group(self, group: str, constraints: Constraints) -> bool:
        goal = MoveGroup.Goal()
        goal.request.group_name = group
        goal.request.goal_constraints = [constraints]
        goal.request.allowed_planning_time = 5.0
        goal.request.max_velocity_scaling_factor = 0.2
        goal.request.max_acceleration_scaling_factor = 0.2
        goal.request.start_state.is_diff = True
        goal.planning_options.planning_scene_diff.is_diff = True
        goal.planning_options.planning_scene_diff.robot_state.is_diff = True
        return self.call_action(self.move_client, goal).error_code.val == MoveItErrorCodes.SUCCESS

    def move_fingers(self, opening: float) -> bool:
        joint = JointConstraint(joint_name=FINGER_JOINT, position=opening / 2, weight=1.0)
        joint.tolerance_above = joint.tolerance_below = TOLERANCE / 10
        return self.move_group(HAND_GROUP, Constraints(joint_constraints=[joint]))

    def move_arm(self, target: PoseStamped) -> bool:
        position = PositionConstraint(header=target.header, link_name=LINK, weight=1.0)
        position.constraint_region.primitives = [
            SolidPrimitive(type=SolidPrimitive.SPHERE, dimensions=[TOLERANCE])
        ]
        position.constraint_region.primitive_poses = [target.pose]
        orientation = OrientationConstraint(
            header=target.header,
            link_name=LINK,
            orientation=target.pose.orientation,
            absolute_x_axis_tolerance=TOLERANCE,
            absolute_y_axis_tolerance=TOLERANCE,
            absolute_z_axis_tolerance=TOLERANCE,
            weight=1.0,
        )
        constraints = Constraints(position_constraints=[position], orientation_constraints=[orientation])
        return self.move_group(ARM_GROUP, constraints)

    def move_straight(self, target: PoseStamped) -> bool:
        # The padded shapes of the object touch the fingers, its support and its neighbours along these
        # segments, so MoveIt's collision check is off. The grasp planner checks only the hand's approach.
        request = GetCartesianPath.Request(
            header=target.header,
            group_name=ARM_GROUP,
            link_name=LINK,
            waypoints=[target.pose],
            max_step=0.005,
            avoid_collisions=False,
        )
        request.start_state.is_diff = True
        if hasattr(request, "max_velocity_scaling_factor"):  # Humble's has none.
            request.max_velocity_scaling_factor = request.max_acceleration_scaling_factor = 0.1
        path = self.call_service(self.path_client, request)
        if path.fraction < 0.99:
            return False
        result = self.call_action(self.execute_client, ExecuteTrajectory.Goal(trajectory=path.solution))
        return result.error_code.val == MoveItErrorCodes.SUCCESS

    def attach_object(self, name: str) -> bool:
        """Move the object `name` from MoveIt's world to the hand. The node then leaves it out."""
        attached = AttachedCollisionObject(link_name=HAND_LINKS[0], touch_links=HAND_LINKS)
        attached.object.id = name
        request = ApplyPlanningScene.Request()
        request.scene.is_diff = request.scene.robot_state.is_diff = True
        request.scene.robot_state.attached_collision_objects = [attached]
        return self.call_service(self.scene_client, request).success

    def complete_pick(self, grasp: Grasp, name: str) -> bool:
        return (
            self.move_straight(grasp.pose)
            and self.attach_object(name)
            and self.move_fingers(max(grasp.width - 0.012, 0.0))  # Use your gripper's force control here.
            and self.move_straight(grasp.retreat)
        )


def main() -> None:
    rclpy.init()
    picker = Picker()
    result = picker.call_action(picker.grasp_client, FindGrasps.Goal(role="handle"))
    print(result.message)
    for grasp in result.grasps:  # The first that the arm can reach.
        if picker.move_fingers(grasp.opening) and picker.move_arm(grasp.pre_grasp):
            sys.exit(0 if picker.complete_pick(grasp, result.collision_object) else "the pick failed")
    sys.exit("no grasp can be reached")


if __name__ == "__main__":
    main()
