# The objects of one frame, largest first.

std_msgs/Header header
Object[] objects
