"""What the launch files compute, tested without `ros2 launch`."""

import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import rclpy
import yaml
from conftest import ROOT
from rclpy.context import Context
from rclpy.node import Node
from rclpy.qos import ReliabilityPolicy

from bhg3d_ros.ros.camera_names import get_camera_name
from bhg3d_ros.ros.common.result_subscriber import RESULT_TOPICS
from bhg3d_ros.ros.environment import (
    CAMERA_MEMORY_FRACTION,
    MINOR_MEMORY_FRACTION,
    RESULTS_MEMORY_FRACTION,
    get_transport_variables,
    select_profile,
)
from bhg3d_ros.ros.parameter_files import write_parameter_arguments


@pytest.mark.parametrize("node_pattern", ["/**", "/**/bhg3d", "/arm/bhg3d"])
def test_params_file_replaces_defaults_and_overrides_replace_both(tmp_path, node_pattern):
    params_file = tmp_path / "user.yaml"
    params_file.write_text(
        yaml.dump({node_pattern: {"ros__parameters": {"second": "file", "third": "file"}}})
    )
    defaults = dict.fromkeys(("first", "second", "third"), "default")
    overrides = {"first": None, "second": "", "third": "1e3", "fourth": "it's: #y", "fifth": 1e-5}
    arguments = write_parameter_arguments(tmp_path, defaults, str(params_file), overrides)
    context = Context()
    rclpy.init(args=["--ros-args", *arguments], context=context)
    node = Node(
        "bhg3d", namespace="arm", context=context, automatically_declare_parameters_from_overrides=True
    )
    values = [node.get_parameter(name).value for name in overrides]
    node.destroy_node()
    context.shutdown()
    assert values == ["default", "file", "1e3", "it's: #y", 1e-5]


@pytest.mark.parametrize(
    ("namespace", "expected_name"), [("", "camera"), ("/", "camera"), ("/cell/left/", "cell_left_camera")]
)
def test_camera_name_includes_the_namespace(namespace, expected_name):
    assert get_camera_name(namespace) == expected_name


@pytest.mark.parametrize(("free_megabytes", "expected_sizes"), [(64, [32, 8, 2]), (4096, [32, 32, 32])])
def test_segments_fit_the_free_shared_memory(free_megabytes, expected_sizes):
    fractions = (CAMERA_MEMORY_FRACTION, RESULTS_MEMORY_FRACTION, MINOR_MEMORY_FRACTION)
    profiles = [
        ElementTree.parse(select_profile(fraction * (free_megabytes << 20))) for fraction in fractions
    ]
    assert [int(profile.findtext(".//{*}segment_size")) >> 20 for profile in profiles] == expected_sizes


def test_no_profile_is_selected_if_no_segment_fits():
    assert select_profile(1 << 20) is None


def test_get_transport_variables_keeps_user_variables():
    user_variables = {"FASTRTPS_DEFAULT_PROFILES_FILE": "mine.xml", "MALLOC_TRIM_THRESHOLD_": "1"}
    assert list(get_transport_variables(user_variables)) == ["MALLOC_MMAP_THRESHOLD_"]


@pytest.mark.parametrize("policy", [ReliabilityPolicy.RELIABLE, ReliabilityPolicy.BEST_EFFORT])
def test_rviz_layout_has_a_display_with_the_cameras_reliability(policy):
    displays = yaml.safe_load((ROOT / "rviz/bhg3d.rviz").read_text())["Visualization Manager"]["Displays"]
    topics = [display["Topic"] for display in displays if display["Enabled"]]
    names = [topic["Reliability Policy"] for topic in topics if topic["Value"] == "points"]
    assert policy in [ReliabilityPolicy[name.upper().replace(" ", "_")] for name in names]


def test_rviz_layout_shows_every_display_topic():
    displays = yaml.safe_load((ROOT / "rviz/bhg3d.rviz").read_text())["Visualization Manager"]["Displays"]
    assert {display["Topic"]["Value"] for display in displays} >= RESULT_TOPICS.keys()


def test_modules_of_launch_files_do_not_import_numba():
    modules = ["camera_names", "common.constants", "environment", "parameter_files", "playback.topic_plan"]
    if shutil.which("ros2"):
        modules.append("launch_helpers")
    imports = ", ".join(f"bhg3d_ros.ros.{module}" for module in modules)
    code = f"import sys, {imports}; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
