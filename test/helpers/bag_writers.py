"""Bags written by rosbags, and a camera made with the RealSense SDK's software device."""

import struct
from io import BytesIO

import numpy as np
import pyrealsense2 as rs
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from bhg3d_ros.cli.export.bag_transform_writer import STATIC_TF_QOS

START_STAMP = 1_700_000_000_123_456_789  # Nanoseconds.
FRAME_PERIOD = 33_333_333  # Nanoseconds.
TF_TYPE = "tf2_msgs/msg/TFMessage"
CAMERA_MATRIX = np.array([[50.0, 0, 31.5], [0, 55.0, 23.0], [0, 0, 1]])
_IMAGE_HEIGHT = 48
_IMAGE_WIDTH = 64
DEPTH_IMAGE = np.random.default_rng(0).integers(400, 900, (_IMAGE_HEIGHT, _IMAGE_WIDTH)).astype("u2")
"""In millimetres."""
_LOG_DELAY = 5  # Nanoseconds from a message's stamp to its log time.
_FLOAT32_DATATYPE = 7  # PointField.FLOAT32


def deproject_reference(depth, camera_matrix=CAMERA_MATRIX):
    """Return the (H, W, 3) points of the (H, W) `depth`, computed independently of the package."""
    rows, columns = np.indices(depth.shape)
    pixels = np.dstack([columns, rows, np.ones_like(rows)])
    return pixels @ np.linalg.inv(camera_matrix).T * depth[..., None]


def encode_compressed_depth(encoding, depth=DEPTH_IMAGE):
    """Return `depth`, in millimetres, as compressed_depth_image_transport encodes it by default."""
    # The transport's depthQuantA and depthQuantB, for a quantisation of 100 and a maximum depth of 10 m.
    scale = 100 * 101
    offset = 1 - scale / 10
    if encoding.startswith("32FC1"):
        depth = np.where(depth > 0, scale / np.maximum(depth / 1000, 1e-3) + offset, 0).astype("u2")
    png_file = BytesIO()
    Image.fromarray(depth).save(png_file, "png")
    return struct.pack("<iff", 0, scale, offset) + png_file.getvalue()


def write_bag(path, topics, frames=3, storage="sqlite3", points=None, compression=None, tf_type=TF_TYPE):
    """Write a bag with `frames` messages on each of `topics`, and return `path`.

    `topics` maps names to "cloud", "info", "twist", an image's encoding or a compressed image's format.
    A TF topic maps to a list of TransformSample, recorded once with the first frame, or to a function
    from each frame's stamp in nanoseconds to such a list; an empty list records no message.
    `points` is an array, or a function from the stamp to one. Every image and cloud is in frame "optical".
    `storage` is "sqlite3", "mcap" or "ros1". `compression` is a ROS 1 bag's format, or a rosbag2's mode.
    """
    is_ros1 = storage == "ros1"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", tf_type))
    serialise = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    if points is None:
        points = deproject_reference(DEPTH_IMAGE / 1000)
    factory = _MessageFactory(store.types, is_ros1, tf_type, points)
    connections = {}
    with _create_writer(path, storage, compression) as writer:
        for stamp in range(START_STAMP, START_STAMP + frames * FRAME_PERIOD, FRAME_PERIOD):
            for topic, content in topics.items():
                message = factory.create_message(content, stamp)
                if message is None:
                    continue
                message_type = message.__msgtype__
                if topic not in connections:
                    is_latched = topic.endswith("tf_static") and not is_ros1
                    options = {"offered_qos_profiles": [STATIC_TF_QOS]} if is_latched else {}
                    connections[topic] = writer.add_connection(
                        topic, message_type, typestore=store, **options
                    )
                writer.write(connections[topic], stamp + _LOG_DELAY, serialise(message, message_type))
    return path


def _create_writer(path, storage, compression):
    if storage == "ros1":
        writer = rosbag1.Writer(path)
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    return writer


class _MessageFactory:
    """Creates the messages of `write_bag`. Fields are positional, since ROS 1 and 2 name some differently."""

    def __init__(self, types, is_ros1, tf_type, points):
        self._types = types
        self._is_ros1 = is_ros1
        self._tf_type = tf_type
        self._points = points

    def create_message(self, content, stamp):
        """Return the message for `content`, a value of `topics`, or None if there is none at `stamp`."""
        if callable(content):
            return self._create_tf_message(content(stamp))
        if not isinstance(content, str):
            return self._create_tf_message(content if stamp == START_STAMP else [])
        if content == "twist":
            return self._create_twist()
        header = self._create_header(stamp, "optical")
        if content == "info":
            return self._create_camera_info(header)
        if content == "cloud":
            return self._create_cloud(header, self._points(stamp) if callable(self._points) else self._points)
        if ";" in content:
            data = np.frombuffer(encode_compressed_depth(content), "u1")
            return self._types["sensor_msgs/msg/CompressedImage"](header, content, data)
        return self._create_image(header, content)

    def _create_header(self, stamp, frame_id):
        time = self._types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
        sequence_fields = [0] if self._is_ros1 else []
        return self._types["std_msgs/msg/Header"](*sequence_fields, time, frame_id)

    def _create_tf_message(self, samples):
        if not samples:
            return None
        return self._types[self._tf_type]([self._create_transform(sample) for sample in samples])

    def _create_transform(self, sample):
        header = self._create_header(sample.nanoseconds, sample.parent_frame)
        translation = self._types["geometry_msgs/msg/Vector3"](*sample.translation)
        rotation = self._types["geometry_msgs/msg/Quaternion"](*sample.rotation)
        transform = self._types["geometry_msgs/msg/Transform"](translation, rotation)
        return self._types["geometry_msgs/msg/TransformStamped"](header, sample.child_frame, transform)

    def _create_twist(self):
        vector_type = self._types["geometry_msgs/msg/Vector3"]
        return self._types["geometry_msgs/msg/Twist"](vector_type(0.5, 0.0, 0.0), vector_type(0.0, 0.0, 0.1))

    def _create_camera_info(self, header):
        d = np.zeros(5)
        k = CAMERA_MATRIX.ravel()
        r = np.eye(3).ravel()
        p = np.hstack([CAMERA_MATRIX, np.zeros((3, 1))]).ravel()
        roi = self._types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
        info_type = self._types["sensor_msgs/msg/CameraInfo"]
        return info_type(header, _IMAGE_HEIGHT, _IMAGE_WIDTH, "", d, k, r, p, 0, 0, roi)

    def _create_cloud(self, header, points):
        height, width, _ = points.shape
        field_type = self._types["sensor_msgs/msg/PointField"]
        fields = [field_type(name, 4 * index, _FLOAT32_DATATYPE, 1) for index, name in enumerate("xyz")]
        point_step = 12
        data = points.astype("f4").view("u1").ravel()
        cloud_type = self._types["sensor_msgs/msg/PointCloud2"]
        return cloud_type(header, height, width, fields, False, point_step, point_step * width, data, True)

    def _create_image(self, header, encoding):
        pixels = (DEPTH_IMAGE / 1000).astype("f4") if encoding == "32FC1" else DEPTH_IMAGE
        data = pixels.view("u1").ravel()
        image_type = self._types["sensor_msgs/msg/Image"]
        return image_type(header, _IMAGE_HEIGHT, _IMAGE_WIDTH, encoding, 0, pixels.strides[0], data)


class SoftwareCamera:
    """An SDK device with depth profiles at 6 and 30 fps. `depth_scale` is in metres per pixel value."""

    def __init__(self, serial="0123", depth_scale=1e-4):
        self._depth_scale = depth_scale
        self._frame_count = 0
        self.device = rs.software_device()
        self.device.register_info(rs.camera_info.serial_number, serial)
        self.sensor = self.device.add_sensor("Depth")
        self.sensor.add_read_only_option(rs.option.depth_units, depth_scale)
        self.profiles = {}
        for fps in (6, 30):
            is_default = fps == 30
            self.profiles[fps] = self.sensor.add_video_stream(_create_depth_stream(fps), is_default)

    def send_frame(self, fps=30):
        """Send `DEPTH_IMAGE` on the profile with this `fps`, stamped 40 ms after the previous frame."""
        self._frame_count += 1
        frame = rs.software_video_frame()
        frame.pixels = DEPTH_IMAGE
        frame.stride = DEPTH_IMAGE.strides[0]
        frame.bpp = DEPTH_IMAGE.itemsize
        frame.depth_units = self._depth_scale
        frame.timestamp = 40.0 * self._frame_count
        frame.frame_number = self._frame_count
        frame.domain = rs.timestamp_domain.hardware_clock
        frame.profile = self.profiles[fps].as_video_stream_profile()
        self.sensor.on_video_frame(frame)


def _create_depth_stream(fps):
    intrinsics = rs.intrinsics()
    intrinsics.width = _IMAGE_WIDTH
    intrinsics.height = _IMAGE_HEIGHT
    intrinsics.fx, intrinsics.fy = CAMERA_MATRIX.diagonal()[:2]
    intrinsics.ppx, intrinsics.ppy = CAMERA_MATRIX[:2, 2]
    stream = rs.video_stream()
    stream.type = rs.stream.depth
    stream.fmt = rs.format.z16
    stream.intrinsics = intrinsics
    stream.uid = fps
    stream.width = _IMAGE_WIDTH
    stream.height = _IMAGE_HEIGHT
    stream.fps = fps
    stream.bpp = DEPTH_IMAGE.itemsize
    return stream


def record_with_sdk(path, frame_count):
    """Record `frame_count` frames of a `SoftwareCamera` with the SDK's recorder, and return `path`."""
    camera = SoftwareCamera()
    queue = rs.frame_queue(1)
    recorder = rs.recorder(str(path), camera.device)
    (sensor,) = recorder.query_sensors()
    sensor.open(next(profile for profile in sensor.get_stream_profiles() if profile.fps() == 30))
    sensor.start(queue)
    for _ in range(frame_count):
        camera.send_frame()
        queue.wait_for_frame()
    sensor.stop()
    sensor.close()
    return path
