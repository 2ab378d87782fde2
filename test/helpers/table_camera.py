"""A camera above a table that streams depth images to a NodeFixture, and clients of the node's requests."""

import subprocess
import sys
from functools import cache

import numpy as np
from conftest import ROOT
from node_fixture import STARTUP_TIMEOUT
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from bhg3d_ros.messages.codecs.depth_image import encode_camera_info, encode_depth_image
from bhg3d_ros.messages.optional.typed_objects import encode_transform
from bhg3d_ros.ros.common.rclpy_factory import build_message, get_message_class
from bhg3d_ros.sources.camera import INTRINSICS, orbit, render
from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulation.mesh_primitives import create_ellipsoid, revolve_profile

CAMERA_POSE = orbit(0.55, 45, 0)
POSITIONS = {"hammer": (0, -0.15, 0), "can": (0, 0.1, 0.04), "ball": (0, 0.3, 0.07)}
MESHES = {
    "hammer": make_object("hammer", np.random.default_rng(0)).transform_mesh(POSITIONS["hammer"]),
    "can": revolve_profile([(0.025, -0.04), (0.025, 0.04)]).transform_mesh(POSITIONS["can"]),
    "ball": create_ellipsoid((0.07,) * 3).transform_mesh(POSITIONS["ball"]),
}


@cache
def render_depth(names, azimuth):
    return render(
        [MESHES[name] for name in names], get_camera_pose(azimuth), np.random.default_rng(0)
    ).points[..., 2]


def get_camera_pose(azimuth):
    """Return CAMERA_POSE, turned about its own position by `azimuth` degrees."""
    pose = CAMERA_POSE.copy()
    pose[:3, :3] = orbit(0.55, 45, azimuth)[:3, :3]
    return pose


class TableCamera:
    """Publishes the MESHES that `names` lists. With a `fixed_frame`, TF has the camera and `link_poses`."""

    def __init__(self, node, fixed_frame=None):
        self.names = tuple(MESHES)
        self.azimuth = 0
        self.link_poses = {}
        self._node = node.node
        self._fixed_frame = fixed_frame
        self._depth = node.node.create_publisher(Image, "depth", 1)
        self._info = node.node.create_publisher(CameraInfo, "camera_info", 1)
        if fixed_frame:
            self._tf = node.node.create_publisher(get_message_class("tf2_msgs/TFMessage"), "/tf", 10)
        self.timer = node.node.create_timer(0.1, self._publish_frame)
        node.wait_until(self._depth.get_subscription_count, "the node to subscribe", STARTUP_TIMEOUT)

    def _publish_frame(self):
        depth = render_depth(self.names, self.azimuth)
        stamp = self._node.get_clock().now().to_msg()
        if self._fixed_frame:
            header = Header(stamp=stamp, frame_id=self._fixed_frame)
            transforms = [
                encode_transform(build_message, header, name, pose[:3, 3], pose[:3, :3])
                for name, pose in {"optical": get_camera_pose(self.azimuth), **self.link_poses}.items()
            ]
            self._tf.publish(build_message("tf2_msgs/TFMessage", transforms=transforms))
        header = Header(stamp=stamp, frame_id="optical")
        self._info.publish(encode_camera_info(build_message, header, INTRINSICS, depth.shape))
        self._depth.publish(encode_depth_image(build_message, header, depth))


def run_example(node, name):
    """Run examples/`name` in the namespace of `node`. Assert that it succeeds, and return its output."""
    command = [
        sys.executable,
        ROOT / "examples" / name,
        "--ros-args",
        "-r",
        f"__ns:={node.node.get_namespace()}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            node.wait_until(lambda: process.poll() is not None, name)
        finally:
            process.kill()
        assert process.returncode == 0
        return process.stdout.read()
