"""The launch files, under the real `ros2 launch`."""

import os
import runpy
import shlex
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import pytest
from bag_writers import write_bag
from colcon_workspace import build_sourced_command, build_workspace
from conftest import ROOT
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from robot_bag import assert_capture_is_in_base_frame, write_robot_bag

from benchmarks.harness.node_client import NodeClient, call_service
from bhg3d_ros.ros.common.rclpy_factory import get_message_class
from bhg3d_ros.ros.common.result_subscriber import RESULT_TOPICS, open_subscriber
from bhg3d_ros.scene.warm_up_cloud import create_warm_up_cloud

pytestmark = pytest.mark.skipif(not shutil.which("ros2"), reason="needs ros2 launch, which no wheel provides")

ON_DEMAND_IN_BASE = """
/**/bhg3d:
  ros__parameters: {target_frame: base, on_demand: true, capture_timeout: 60.0}
"""


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    return build_workspace(tmp_path_factory.mktemp("workspace"))


@pytest.fixture(scope="module")
def warm_install(install, compiled):
    """The install prefix, with the checkout's kernel cache, which colcon does not install."""
    (package,) = install.glob("**/*-packages/bhg3d_ros")
    for cache in (ROOT / "bhg3d_ros").rglob("__pycache__"):
        shutil.copytree(cache, package / cache.relative_to(ROOT / "bhg3d_ros"), dirs_exist_ok=True)
    return install


def build_launch_command(install, name, *arguments):
    """Return the command that runs the launch file `name`, in a namespace of the same name."""
    command = ["ros2", "launch", "bhg3d_ros", f"{name}.launch.py", "rviz:=false", f"namespace:={name}"]
    return build_sourced_command(install, shlex.join([*command, *arguments]))


def receive_segments(namespace, *commands):
    """Return a `segments` message published while `commands` run. Each must exit with status 0 on SIGINT."""
    processes = [subprocess.Popen(command, start_new_session=True) for command in commands]
    try:
        with open_subscriber(RESULT_TOPICS, namespace) as subscriber:

            def get_frames():
                assert all(process.poll() is None for process in processes), "a process exited early"
                return subscriber.get_complete_frames()

            frames = subscriber.wait_until(get_frames, "a result", 600)
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)
    assert [process.wait(30) for process in processes] == [0] * len(processes)
    return next(iter(frames.values()))["segments"]


@pytest.mark.parametrize("name", ["demo", "decompose"])
def test_launch_file_publishes_segments_for_camera_topic(warm_install, name):
    commands = [build_launch_command(warm_install, name, f"points:=/{name}/eye")]
    if name == "decompose":
        source = warm_install / "bhg3d_ros/lib/bhg3d_ros/source_node"
        commands += [build_sourced_command(warm_install, f"{source} --ros-args -r points:=/{name}/eye")]
    assert receive_segments(name, *commands).width > 0


@pytest.mark.parametrize("storage", ["ros1", "sqlite3", "mcap"])
def test_bag_launch_selects_only_cloud_topic(warm_install, tmp_path, storage):
    bag = write_bag(
        tmp_path / "a.bag", {"/eye": "cloud"}, storage=storage, points=create_warm_up_cloud()[None]
    )
    bag = bag.rename(tmp_path / "it's: #1.bag")
    arguments = [f"bag:={bag}", "rate:=0.5", "loop:=true", "bag_play:=true"]
    segments = receive_segments("bag", build_launch_command(warm_install, "bag", *arguments))
    assert segments.width > 0
    assert segments.header.frame_id == "optical"


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["bag", "bag:=gone.bag"], "No such file"),
        (["demo", "params_file:=missing.yaml"], "params_file 'missing.yaml' is not a file"),
        (["demo", "moveit:=true"], "moveit requires a fixed target_frame"),
        (["demo", "workcell:=drawer"], "table, tote, shelf"),
        (["realsense", "driver:=false", "serial:=0189"], "no RealSense"),
    ],
)
def test_launch_with_missing_input_exits_and_reports_cause(install, arguments, expected_text):
    result = subprocess.run(
        build_launch_command(install, *arguments), capture_output=True, text=True, timeout=120
    )
    assert expected_text in result.stdout + result.stderr


@contextmanager
def run_launch(install, directory, name, parameters, *arguments):
    """Yield the decomposition node of a running launch file, whose params_file holds `parameters`."""
    params_file = directory / "parameters.yaml"
    params_file.write_text(parameters)
    command = build_launch_command(install, name, f"params_file:={params_file}", *arguments)
    with (
        subprocess.Popen(command, start_new_session=True) as process,
        open_subscriber({}, name) as subscriber,
    ):
        try:
            yield NodeClient(process, subscriber)
        finally:
            os.killpg(process.pid, signal.SIGINT)
    assert process.returncode == 0


def test_launch_argument_names_instance_mask_topic(warm_install, tmp_path):
    with run_launch(
        warm_install, tmp_path, "decompose", ON_DEMAND_IN_BASE, "instance_mask:=/sam/mask"
    ) as node:
        node.wait_until(lambda: node.node.count_subscribers("/sam/mask"), "the subscription", 600)


def get_parameters(node, node_name, *names):
    """Return the values of the parameters `names`, once `node_name` has declared them."""

    def query_values():
        service = f"{node_name}/get_parameters"
        response = call_service(node.listener, GetParameters, service, names=list(names))
        return [parameter_value_to_python(value) for value in response.values]

    return node.wait_until(query_values, f"the parameters of {node_name}")


@pytest.mark.parametrize("loop", ["true", "false"])
def test_bag_launch_captures_in_target_frame_and_plays_no_command(warm_install, tmp_path, loop):
    pytest.importorskip("tf2_ros", reason="needs tf2_ros, which no wheel provides")
    bag = write_robot_bag(tmp_path / "bag")
    with run_launch(warm_install, tmp_path, "bag", ON_DEMAND_IN_BASE, f"bag:={bag}", f"loop:={loop}") as node:
        node.wait_for_report(state="idle", timeout=600)
        node.wait_until(lambda: int(node.wait_for_report()["received"]) > 6, "more frames than the bag holds")
        for _ in range(2):
            assert_capture_is_in_base_frame(node)
        counts = [node.node.count_publishers(topic) for topic in ("/tf", "/tf_static", "/clock", "/cmd_vel")]
        assert counts == [1, 1, 1, 0]


def test_bag_launch_uses_private_topics_beside_a_live_robot(warm_install, tmp_path):
    pytest.importorskip("tf2_ros", reason="needs tf2_ros, which no wheel provides")
    bag = write_robot_bag(tmp_path / "bag")
    with open_subscriber({}, "robot") as robot:
        robot.node.create_publisher(get_message_class("tf2_msgs/TFMessage"), "/tf", 1)
        robot.node.create_publisher(get_message_class("rosgraph_msgs/Clock"), "/clock", 1)
        with run_launch(warm_install, tmp_path, "bag", ON_DEMAND_IN_BASE, f"bag:={bag}") as node:
            node.wait_for_report(state="idle", timeout=600)
            assert_capture_is_in_base_frame(node)
            counts = [node.node.count_publishers(topic) for topic in ("/tf", "/tf_static", "/clock")]
            assert counts == [1, 0, 1]


@pytest.mark.parametrize(
    ("arguments", "expected_sim_time", "expected_source_values"),
    [
        ([], False, [0.5, True, False, "/b"]),
        (["use_sim_time:=true", "rate:=2", "loop:=false", "topic:=/a"], True, [2.0, False, False, "/a"]),
    ],
)
def test_only_explicit_arguments_override_params_file(
    warm_install, tmp_path, arguments, expected_sim_time, expected_source_values
):
    parameters = """
/**/bhg3d:
  ros__parameters: {use_sim_time: false}
/bag/source:
  ros__parameters: {speed: 0.5, loop: true, hold: false, topic: /b}
"""
    bag = write_bag(tmp_path / "bag", {"/a": "cloud", "/b": "cloud"})
    with run_launch(warm_install, tmp_path, "bag", parameters, f"bag:={bag}", *arguments) as node:
        node.wait_until(lambda: node.node.count_publishers("/bag/points"), "the player", 600)
        assert get_parameters(node, "bhg3d", "use_sim_time") == [expected_sim_time]
        assert get_parameters(node, "source", "speed", "loop", "hold", "topic") == expected_source_values


@pytest.mark.parametrize(
    ("package", "arguments"), [("rviz2", ["demo", "rviz:=true"]), ("realsense2_camera", ["realsense"])]
)
def test_launch_starts_no_process_if_a_package_is_missing(install, package, arguments):
    from ament_index_python.packages import get_packages_with_prefixes

    if package in get_packages_with_prefixes():
        pytest.skip("the optional package is installed")
    result = subprocess.run(
        build_launch_command(install, *arguments), capture_output=True, text=True, timeout=120
    )
    output = result.stdout + result.stderr
    assert result.returncode == 1
    assert f"install the package {package}" in output
    assert "process started" not in output


def test_demo_launch_fits_in_64_mb_of_shared_memory(warm_install, tmp_path):
    mount_command = "mount -t tmpfs -o size=64m tmpfs /dev/shm"
    if subprocess.run(["sh", "-c", f"unshare -m {mount_command}"], capture_output=True).returncode:
        pytest.skip("needs the privilege to create a mount namespace")
    command = ["unshare", "-m", "sh", "-c", f'{mount_command} && exec "$@"', "sh"]
    command += build_launch_command(warm_install, "demo", "grasps:=true")
    environment = {name: value for name, value in os.environ.items() if "PROFILES_FILE" not in name}
    log_path = tmp_path / "log"
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True) as process,
        open_subscriber({}) as subscriber,
    ):
        try:
            subscriber.wait_until(
                lambda: all(text in log_path.read_text() for text in ("listening on", "publishing")),
                "the nodes",
                600,
            )
            segments = Path(f"/proc/{process.pid}/root/dev/shm").iterdir()
            sizes = sorted(path.stat().st_size >> 20 for path in segments)
        finally:
            os.killpg(process.pid, signal.SIGINT)
    assert sizes[-3:] == pytest.approx([2, 8, 32], rel=0.1)  # Fast DDS adds its bookkeeping.
    assert "Failed to create segment" not in log_path.read_text()


@pytest.mark.parametrize(
    ("configurations", "expected_name"),
    [
        ({}, "camera"),
        ({"namespace": "left"}, "left_camera"),
        ({"namespace": "left", "ros_namespace": "/cell"}, "cell_left_camera"),
        ({"namespace": "left", "camera_name": "wrist"}, "wrist"),
    ],
)
def test_realsense_launch_gives_driver_and_rviz_the_same_unique_frames(
    install, monkeypatch, configurations, expected_name
):
    from bhg3d_ros.ros import launch_helpers
    from launch import LaunchContext

    monkeypatch.setenv("AMENT_PREFIX_PATH", str(install / "bhg3d_ros"), prepend=os.pathsep)
    description = runpy.run_path(ROOT / "launch/realsense.launch.py")["generate_launch_description"]()
    context = LaunchContext()
    context.launch_configurations.update(configurations, rviz="true")
    # The actions are created and not executed, so the driver and RViz need not be installed.
    with (
        patch.object(launch_helpers, "find_executable"),
        patch.object(launch_helpers, "Node", wraps=launch_helpers.Node) as node_class,
    ):
        for action in description.entities:
            action.execute(context)
    options = {call.kwargs["package"]: call.kwargs for call in node_class.call_args_list}
    assert options["realsense2_camera"]["parameters"][0]["camera_name"].value == expected_name
    assert options["rviz2"]["arguments"][-2:] == ["-f", f"{expected_name}_depth_optical_frame"]
