# Open the jaws to `opening`, move to `pre_grasp`, go straight to `pose`, close, and go straight to `retreat`.
#
# In each pose x is the approach, y is the closing direction, and the origin is 10 mm short of the fingertips.
# If the node's parameter end_effector_pose is set, they are the poses of that link instead.

geometry_msgs/PoseStamped pre_grasp
geometry_msgs/PoseStamped pose
geometry_msgs/PoseStamped retreat
float64 opening  # Metres between the pads during the approach
float64 width    # Metres of the object between the pads
float64 score    # The probability that the grasp lifts the object
int32 object_id
int32 part_id
