"""Ask for a grasp on a handle, and print where the gripper must go."""

import rclpy
from rclpy.action import ActionClient

from bhg3d_interfaces.action import FindGrasps

rclpy.init()
node = rclpy.create_node("pick_by_handle")
client = ActionClient(node, FindGrasps, "bhg3d/find_grasps")
client.wait_for_server()
goal = client.send_goal_async(FindGrasps.Goal(role="handle", gripper="franka_hand"))
rclpy.spin_until_future_complete(node, goal)
response = goal.result().get_result_async()
rclpy.spin_until_future_complete(node, response)
result = response.result().result
print(result.message)
for grasp in result.grasps[:1]:
    print(f"open to {grasp.opening:.3f} m, then go to", grasp.pre_grasp, grasp.pose, grasp.retreat, sep="\n")
