"""Encoders and decoders of standard ROS messages."""
