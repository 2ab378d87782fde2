"""Deprojection of depth images, checked against forward models of the camera."""

from array import array

import numpy as np
import pytest
from bag_writers import CAMERA_MATRIX, DEPTH_IMAGE, deproject_reference, encode_compressed_depth
from node_fixture import create_camera_info, create_depth_message

from bhg3d_ros import Pipeline
from bhg3d_ros.messages.codecs.calibration import compute_rays
from bhg3d_ros.messages.codecs.compressed_depth import read_compressed_depth
from bhg3d_ros.messages.codecs.depth_image import is_rectified_topic, read_depth
from bhg3d_ros.messages.codecs.point_cloud import MalformedCloudError
from bhg3d_ros.ros.common.rclpy_factory import build_message
from bhg3d_ros.sources.recordings import open_recording

RECTIFIED_MATRIX = np.array([[45.0, 0, 30.0], [0, 48.0, 24.0], [0, 0, 1]])
PIXEL_COORDINATES = np.dstack(np.indices(DEPTH_IMAGE.shape)[::-1])
DISTORTIONS = [
    ("plumb_bob", (-0.32, 0.1, 0, 0, 0)),
    ("plumb_bob", (0.12, -0.2, 0.004, -0.009, 0.08)),
    ("plumb_bob", (0, 0, 0.02, 0.01)),
    ("rational_polynomial", (5.1, 3.3, 0.002, -0.001, 0.17, 5.4, 5.0, 0.9)),
    ("equidistant", (-0.01, 0.04, -0.04, 0.007, 0)),
]


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "<f4", ">f4"])
@pytest.mark.parametrize("padding", [0, 3])
def test_read_depth_decodes_any_dtype_and_row_padding(dtype, padding):
    depth_metres = DEPTH_IMAGE / 1000
    is_integer = "u" in dtype
    pixels = (DEPTH_IMAGE if is_integer else depth_metres).astype(dtype)
    pixels[0, :4] = 0 if is_integer else (np.nan, np.inf, -np.inf, -1)
    depth_metres[0, :4] = 0
    points = read_depth(
        create_depth_message(pixels, padding), create_camera_info(CAMERA_MATRIX, DEPTH_IMAGE.shape)
    )
    np.testing.assert_allclose(points, deproject_reference(depth_metres), atol=1e-6)


def test_read_depth_applies_binning_and_region_and_prefers_p_to_k():
    info = create_camera_info(2 * CAMERA_MATRIX, DEPTH_IMAGE.shape)
    info.p = np.hstack([CAMERA_MATRIX, np.zeros((3, 1))]).ravel()
    info.binning_x = 2
    info.binning_y = 2
    info.roi = build_message("sensor_msgs/RegionOfInterest", x_offset=10, y_offset=4, width=20, height=30)
    region = np.s_[4:34:2, 10:30:2]
    points = read_depth(create_depth_message(DEPTH_IMAGE[region]), info)
    np.testing.assert_allclose(points, deproject_reference(DEPTH_IMAGE / 1000)[region], atol=1e-6)


@pytest.mark.parametrize(
    ("message_name", "attribute", "value", "expected_error"),
    [
        ("image", "encoding", "rgb8", "'rgb8'; expected 16UC1"),
        ("image", "data", array("B", bytes(10)), "10 bytes"),
        ("image", "step", 64, "step 64"),
        ("image", "height", 0, "height 0"),
        ("info", "width", 640, "64x48.*640x48"),
        ("info", "k", np.zeros(9), "not calibrated"),
        ("info", "k", np.eye(3).ravel() * 1e-300, "no pinhole camera"),
    ],
)
def test_read_depth_error_gives_invalid_value(message_name, attribute, value, expected_error):
    image = create_depth_message(DEPTH_IMAGE)
    info = create_camera_info(CAMERA_MATRIX, DEPTH_IMAGE.shape)
    setattr(image if message_name == "image" else info, attribute, value)
    with pytest.raises(MalformedCloudError, match=expected_error):
        read_depth(image, info)


def project_points(points, model, coefficients):
    """Return the (..., 2) pixel coordinates of `points`, by OpenCV's documented forward models."""
    x, y = np.moveaxis(points[..., :2].astype(float) / points[..., 2:], -1, 0)
    r = np.hypot(x, y)
    if model == "equidistant":
        theta = np.arctan(r)
        k1, k2, k3, k4 = coefficients[:4]
        distorted_theta = theta + k1 * theta**3 + k2 * theta**5 + k3 * theta**7 + k4 * theta**9
        distorted = distorted_theta * np.exp(1j * np.arctan2(y, x))
    else:
        k1, k2, p1, p2, k3, k4, k5, k6 = [*coefficients, 0, 0, 0, 0][:8]
        gain = (1 + k1 * r**2 + k2 * r**4 + k3 * r**6) / (1 + k4 * r**2 + k5 * r**4 + k6 * r**6)
        z = x + 1j * y
        distorted = gain * z + 2 * r**2 * (p2 + 1j * p1) + z**2 * (p2 - 1j * p1)
    (fx, _, cx), (_, fy, cy), _ = CAMERA_MATRIX
    return np.stack([fx * distorted.real + cx, fy * distorted.imag + cy], axis=-1)


def create_distorted_info(model, coefficients):
    """Return a CameraInfo whose P differs from K, as after a calibration."""
    info = create_camera_info(CAMERA_MATRIX, DEPTH_IMAGE.shape)
    info.p = np.hstack([RECTIFIED_MATRIX, np.zeros((3, 1))]).ravel()
    info.distortion_model = model
    info.d = array("d", coefficients)
    return info


@pytest.mark.parametrize(("model", "coefficients"), DISTORTIONS)
@pytest.mark.parametrize("pixels", [DEPTH_IMAGE, (DEPTH_IMAGE / 1000).astype("f4")], ids=["16UC1", "32FC1"])
def test_read_depth_inverts_distortion(model, coefficients, pixels):
    points = read_depth(create_depth_message(pixels), create_distorted_info(model, coefficients))
    np.testing.assert_allclose(project_points(points, model, coefficients), PIXEL_COORDINATES, atol=1e-3)
    np.testing.assert_allclose(points[..., 2], DEPTH_IMAGE / 1000, atol=1e-6)


@pytest.mark.parametrize(("model", "coefficients"), DISTORTIONS)
def test_read_depth_inverts_distortion_in_binned_region(model, coefficients):
    info = create_distorted_info(model, coefficients)
    info.binning_x = 2
    info.binning_y = 3
    info.roi = build_message("sensor_msgs/RegionOfInterest", x_offset=10, y_offset=4, width=20, height=30)
    region = np.s_[4:34:3, 10:30:2]
    points = read_depth(create_depth_message(DEPTH_IMAGE[region]), info)
    np.testing.assert_allclose(
        project_points(points, model, coefficients), PIXEL_COORDINATES[region], atol=1e-3
    )


@pytest.mark.parametrize("is_rectified", [False, True])
def test_readers_use_p_if_rectified_and_otherwise_k_and_d(is_rectified):
    info = create_distorted_info(*DISTORTIONS[0])
    data = array("B", encode_compressed_depth("16UC1"))
    compressed_image = build_message("sensor_msgs/CompressedImage", format="16UC1", data=data)
    for points in (
        read_depth(create_depth_message(DEPTH_IMAGE), info, is_rectified=is_rectified),
        read_compressed_depth(compressed_image, info, is_rectified=is_rectified),
    ):
        if is_rectified:
            np.testing.assert_allclose(
                points, deproject_reference(DEPTH_IMAGE / 1000, RECTIFIED_MATRIX), atol=1e-6
            )
        else:
            np.testing.assert_allclose(project_points(points, *DISTORTIONS[0]), PIXEL_COORDINATES, atol=1e-3)


def test_read_depth_returns_holes_past_distortion_fold():
    # r - 0.5 r^3 + 0.1 r^5 has a local maximum of 0.6 at r = 1, and exceeds it again from r = 1.6.
    coefficients = (-0.5, 0.1, 0, 0, 0)
    points = read_depth(create_depth_message(DEPTH_IMAGE), create_distorted_info("plumb_bob", coefficients))
    is_invertible = np.linalg.norm(deproject_reference(np.ones(DEPTH_IMAGE.shape))[..., :2], axis=-1) < 0.6
    np.testing.assert_array_equal(points.any(axis=-1), is_invertible)
    projected = project_points(points[is_invertible], "plumb_bob", coefficients)
    np.testing.assert_allclose(projected, PIXEL_COORDINATES[is_invertible], atol=1e-3)


def test_read_depth_computes_rays_once_per_calibration():
    compute_rays.cache_clear()
    for distortion in 3 * DISTORTIONS[:2]:
        read_depth(create_depth_message(DEPTH_IMAGE), create_distorted_info(*distortion))
    assert compute_rays.cache_info().misses == 2


@pytest.mark.parametrize(
    ("model", "coefficients", "expected_error"),
    [
        ("double_sphere", (0.1, 0.5), "unknown distortion_model 'double_sphere'"),
        ("plumb_bob", (np.nan, 0, 0, 0, 0), "nan.*finite"),
        ("equidistant", (0.1, 0, 0, 0, 0.1), "at most 4"),
    ],
)
def test_read_depth_rejects_invalid_distortion_only_if_nonzero(model, coefficients, expected_error):
    with pytest.raises(MalformedCloudError, match=expected_error):
        read_depth(create_depth_message(DEPTH_IMAGE), create_distorted_info(model, coefficients))
    points = read_depth(
        create_depth_message(DEPTH_IMAGE), create_distorted_info(model, [0] * len(coefficients))
    )
    np.testing.assert_allclose(points, deproject_reference(DEPTH_IMAGE / 1000, RECTIFIED_MATRIX), atol=1e-6)


def test_unrectified_recording_gives_true_object_positions(data):
    frame = next(iter(open_recording(data / "failing" / "unrectified_depth.mcap")))
    scene = Pipeline().process(frame.points)
    parts = [part for item in scene.objects for part in item.decomposition.parts]
    centres = np.array([part.axis.mean(axis=0) for part in parts])
    for expected_centre in [(-0.330, -0.014, 0.686), (0.300, 0.091, 0.621)]:
        assert np.linalg.norm(centres - expected_centre, axis=1).min() < 0.005


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("/camera/camera/depth/image_rect_raw", True),
        ("/camera/depth_registered/image_rect/compressedDepth", True),
        ("/kinect2/sd/image_depth_rect", True),
        ("/camera/rectified/depth", True),
        ("/camera/aligned_depth_to_color/image_raw", False),
        ("/rect/depth/image_raw/compressedDepth", False),
        ("/direct/depth_unrectified", False),
        ("/depth", False),
    ],
)
def test_is_rectified_topic_follows_ros_naming(topic, expected):
    assert is_rectified_topic(topic) == expected
