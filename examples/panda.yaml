# The node beside MoveIt 2 and a Franka Panda. TF must connect the camera to the robot.
/**/bhg3d:
  ros__parameters:
    target_frame: panda_link0
    moveit: true
    gripper: {preset: franka_hand}
    # panda_link8, in a grasp's frame.
    end_effector_pose: [-0.1022, 0.0, 0.0, 1.570796, 0.785398, 1.570796]
    finger_joints: panda_finger_joint1 0.04 0.0
