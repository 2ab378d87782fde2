"""The nodes, and every other module that imports ROS."""
