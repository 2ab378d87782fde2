"""Pick objects out of a tote until it is empty.

The robot is the simulated one of `make demo-pick`: it executes each grasp on `pick`, and answers on `picked`.
For another robot, replace `execute_grasp`; moveit_pick.py shows one for MoveIt 2.
"""

import sys

import rclpy
from rclpy.action import ActionClient
from rclpy.node import Node
from std_msgs.msg import Bool

from bhg3d_interfaces.action import FindGrasps
from bhg3d_interfaces.msg import Grasp

MAX_FAILURE_COUNT = 3  # in a row


class ToteClearer(Node):
    def __init__(self) -> None:
        super().__init__("clear_tote")
        self.client = ActionClient(self, FindGrasps, "bhg3d/find_grasps")
        self.robot = self.create_publisher(Grasp, "pick", 1)
        self.replies: list[Bool] = []
        self.create_subscription(Bool, "picked", self.replies.append, 1)

    def find_grasps(self) -> FindGrasps.Result:
        self.client.wait_for_server()
        goal = self.client.send_goal_async(FindGrasps.Goal(container=0, gripper="franka_hand", timeout=30.0))
        rclpy.spin_until_future_complete(self, goal)
        response = goal.result().get_result_async()
        rclpy.spin_until_future_complete(self, response)
        return response.result().result

    def execute_grasp(self, grasp: Grasp) -> bool:
        while not (self.robot.get_subscription_count() and self.count_publishers("picked")):
            rclpy.spin_once(self, timeout_sec=0.1)
        self.robot.publish(grasp)
        while not self.replies:
            rclpy.spin_once(self)
        return self.replies.pop().data


def main() -> None:
    rclpy.init()
    node = ToteClearer()
    failure_count = 0
    while failure_count < MAX_FAILURE_COUNT:
        result = node.find_grasps()
        print(result.message, flush=True)
        if result.outcome == FindGrasps.Result.NOTHING_THERE:
            return
        is_picked = bool(result.grasps) and node.execute_grasp(result.grasps[0])
        failure_count = 0 if is_picked else failure_count + 1
    sys.exit(f"stopped after {failure_count} failures in a row")


if __name__ == "__main__":
    main()
