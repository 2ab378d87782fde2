"""The TF frame names of a RealSense camera. It imports no ROS module."""


def get_camera_name(namespace: str) -> str:
    """Return a `camera_name` that is unique to `namespace`, because TF frames have no namespace."""
    return "_".join([*filter(None, namespace.split("/")), "camera"])


def get_optical_frame(camera_name: str) -> str:
    """Return the frame of the depth images and clouds, as realsense2_camera names it."""
    return f"{camera_name}_depth_optical_frame"
