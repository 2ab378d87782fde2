"""Readers of ROS 1 bags, rosbag2 and MCAP files."""
