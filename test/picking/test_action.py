"""The action `~/find_grasps` and its clients, over DDS."""

import os
import subprocess
import sys

import numpy as np
import pytest
from action_msgs.msg import GoalStatus
from conftest import ROOT
from geometry_msgs.msg import Point, PointStamped, Vector3, Vector3Stamped
from node_fixture import create_cloud_message, start_node_fixture
from PIL import Image
from rclpy.action import ActionClient
from std_msgs.msg import Header
from table_camera import CAMERA_POSE, POSITIONS, TableCamera, run_example

from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.role_names import ROLES
from bhg3d_ros.messages.codecs.message_types import stamp_to_nanoseconds
from bhg3d_ros.messages.poses_and_images import decode_pose
from bhg3d_ros.picking.pick_planning import Outcome
from bhg3d_ros.ros.common.rclpy_factory import get_interface_class, get_message_class
from bhg3d_ros.sources.simulated import SimulatedSource

try:
    FindGrasps = get_interface_class("action", "bhg3d_interfaces/FindGrasps")
except ImportError:
    pytest.skip("needs bhg3d_interfaces, which `make test` builds and sources", allow_module_level=True)
Result = FindGrasps.Result


@pytest.fixture(scope="module")
def node(compiled, tmp_path_factory):
    with start_node_fixture(tmp_path_factory.mktemp("action"), "-p", "capture_timeout:=60.0") as node:
        node.table_camera = TableCamera(node)
        node.client = ActionClient(node.node, FindGrasps, "bhg3d/find_grasps")
        node.wait_until(node.client.server_is_ready, "the action")
        yield node


def send_goal(node, **fields):
    return node.wait_until(node.client.send_goal_async(FindGrasps.Goal(**fields)).result, "acceptance")


def wait_for_result(node, handle, expected_status=GoalStatus.STATUS_SUCCEEDED):
    response = node.wait_until(handle.get_result_async().result, "a result")
    assert response.status == expected_status, response.result.message
    return response.result


def find_grasps(node, **fields):
    return wait_for_result(node, send_goal(node, **fields))


def create_point(name):
    x, y, z = transform_points(np.array(POSITIONS[name]), np.linalg.inv(CAMERA_POSE)).tolist()
    return PointStamped(header=Header(frame_id="optical"), point=Point(x=x, y=y, z=z))


def decode_world_pose(message):
    return CAMERA_POSE @ decode_pose(message.pose)


def test_constants_cover_every_outcome_and_role():
    assert len({getattr(Result, outcome.name) for outcome in Outcome}) == len(Outcome)
    assert [getattr(get_message_class("bhg3d_interfaces/Part"), role.upper()) for role in ROLES] == [*ROLES]


def test_role_gives_ranked_motions_on_handle_from_new_frame(node):
    request_stamp = node.node.get_clock().now().nanoseconds
    result = find_grasps(node, role="handle", gripper="franka_hand")
    assert result.outcome == Result.FOUND
    assert stamp_to_nanoseconds(result.header.stamp) > request_stamp
    assert decode_world_pose(result.object)[:2, 3] == pytest.approx(POSITIONS["hammer"][:2], abs=0.03)
    handle_ids = {part.id for part in result.object.parts if part.role == "handle"}
    assert {grasp.part_id for grasp in result.grasps} <= handle_ids
    scores = [grasp.score for grasp in result.grasps]
    assert scores == sorted(scores, reverse=True)
    grasp = result.grasps[0]
    pre_grasp, pose, retreat = map(decode_world_pose, (grasp.pre_grasp, grasp.pose, grasp.retreat))
    assert (pose - pre_grasp)[:3, 3] == pytest.approx(0.1 * pose[:3, 0])
    assert (retreat - pose)[:3, 3] == pytest.approx((0, 0, 0.1), abs=0.002)
    assert result.collision_object == result.next_view.header.frame_id == ""


def test_point_id_and_approach_select_grasps(node):
    x, y, z = (-CAMERA_POSE[2, :3]).tolist()
    result = find_grasps(node, point=create_point("can"))
    assert decode_world_pose(result.object)[:3, 3] == pytest.approx(POSITIONS["can"], abs=0.01)
    assert (result.object.size.x, result.object.size.z) == pytest.approx((0.05, 0.08), abs=0.015)
    approach = Vector3Stamped(vector=Vector3(x=x, y=y, z=z))
    grasps = find_grasps(node, object_id=result.object.id, approach=approach, approach_angle=0.2).grasps
    assert {grasp.object_id for grasp in grasps} == {result.object.id}
    assert max(decode_world_pose(grasp.pose)[2, 0] for grasp in grasps) <= -np.cos(0.2)


@pytest.mark.parametrize(
    ("fields", "expected_outcome", "expected_text"),
    [
        ({"object_id": 999}, "NOTHING_THERE", "the id 999"),
        ({"container": 0}, "NOTHING_THERE", "0 found"),
        ({"detection": 4}, "NOTHING_THERE", "mask value 4"),
        ({"point": create_point("can"), "role": "handle"}, "NO_SUCH_ROLE", "'handle'"),
        ({"point": PointStamped(point=create_point("ball").point)}, "TOO_WIDE", "too wide"),
    ],
)
def test_goal_without_grasp_gives_reason_and_view(node, fields, expected_outcome, expected_text):
    result = find_grasps(node, **fields)
    assert (result.outcome, result.grasps) == (getattr(Result, expected_outcome), [])
    assert expected_text in result.message
    assert result.next_view.header.frame_id == "optical"
    assert decode_world_pose(result.next_view)[2, 3] > 0.05


@pytest.mark.parametrize(
    ("fields", "expected_outcome", "expected_text"),
    [
        ({"role": "spout"}, "INVALID_GOAL", "unknown role 'spout'"),
        ({"gripper": "claw"}, "INVALID_GOAL", "unknown gripper preset 'claw'"),
        ({"timeout": -1.0}, "INVALID_GOAL", "timeout"),
        ({"point": PointStamped(point=Point(x=np.nan))}, "INVALID_GOAL", "finite"),
        ({"point": PointStamped(header=Header(frame_id="elsewhere"))}, "FAILED", "'elsewhere'"),
    ],
)
def test_bad_goal_is_aborted_with_cause(node, fields, expected_outcome, expected_text):
    result = wait_for_result(node, send_goal(node, **fields), GoalStatus.STATUS_ABORTED)
    assert result.outcome == getattr(Result, expected_outcome)
    assert expected_text in result.message


def test_goal_without_frames_times_out_or_is_cancelled(node):
    node.table_camera.timer.cancel()
    try:
        cancelled_handle = send_goal(node)
        result = wait_for_result(node, send_goal(node, timeout=0.3), GoalStatus.STATUS_ABORTED)
        assert result.outcome == Result.TIMED_OUT
        cancelled_handle.cancel_goal_async()
        result = wait_for_result(node, cancelled_handle, GoalStatus.STATUS_CANCELED)
        assert result.outcome == Result.CANCELLED
    finally:
        node.table_camera.timer.reset()
    assert find_grasps(node).outcome == Result.FOUND


@pytest.mark.parametrize(
    ("topic", "type_name"),
    [("object_array", "bhg3d_interfaces/ObjectArray"), ("detections", "vision_msgs/Detection3DArray")],
)
def test_optional_topic_gives_box_of_each_object(node, topic, type_name):
    pytest.importorskip(type_name.partition("/")[0])
    messages = []
    subscription = node.node.create_subscription(
        get_message_class(type_name), f"bhg3d/{topic}", messages.append, 1
    )
    message = node.wait_until(lambda: messages, topic)[0]
    node.node.destroy_subscription(subscription)
    poses = (
        [item.pose for item in message.objects]
        if topic == "object_array"
        else [item.bbox.center for item in message.detections]
    )
    positions = sorted((CAMERA_POSE @ decode_pose(pose))[1, 3] for pose in poses)
    assert positions == pytest.approx([y for _, y, _ in POSITIONS.values()], abs=0.03)


def test_pick_by_handle_example_prints_poses_in_20_lines(node):
    assert len((ROOT / "examples/pick_by_handle.py").read_text().splitlines()) <= 20
    assert run_example(node, "pick_by_handle.py").count("PoseStamped") == 3


def test_demo_clears_tote_with_example_client(compiled, tmp_path):
    command = [sys.executable, "-m", "demo", tmp_path / "pick.gif", "--objects", "2"]
    assert (
        "picked 2 of 2"
        in subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    )
    assert Image.open(tmp_path / "pick.gif").n_frames > 10


def test_node_runs_without_interfaces(compiled, tmp_path, monkeypatch):
    paths = os.environ["PYTHONPATH"].split(os.pathsep)
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(path for path in paths if "bhg3d_interfaces" not in path)
    )
    with start_node_fixture(tmp_path) as node:
        node.connect_camera()
        points = next(iter(SimulatedSource(["can"]))).points[::2, ::2]
        assert node.process_message(create_cloud_message(points))["segments"].width > 0
        assert not node.node.count_publishers(f"{node.node.get_namespace()}/bhg3d/object_array")
