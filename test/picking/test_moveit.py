"""The planning scene, GraspPlanning, the robot's masks and the frames of parts, over DDS."""

from contextlib import contextmanager

import numpy as np
import pytest
from conftest import ROOT
from node_fixture import STARTUP_TIMEOUT, start_node_fixture
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String
from std_srvs.srv import Trigger
from table_camera import POSITIONS, TableCamera, run_example

from bhg3d_ros.messages.poses_and_images import decode_pose
from bhg3d_ros.ros.common.rclpy_factory import get_interface_class, get_message_class
from bhg3d_ros.ros.node_process import start_node_process

pytest.importorskip("tf2_ros", reason="needs tf2_ros, which no wheel provides")
pytest.importorskip("moveit_msgs", reason="needs moveit_msgs, which no wheel provides")
from move_group_server import MoveGroupServer

pytestmark = pytest.mark.usefixtures("compiled")
FRAME = "panda_link0"
ARGUMENTS = (
    "--params-file",
    str(ROOT / "examples/panda.yaml"),
    "-p",
    "capture_timeout:=30.0",
    "-p",
    "on_demand:=true",
)


@contextmanager
def start_cell(log_directory, has_move_group=True):
    with start_node_fixture(log_directory, *ARGUMENTS) as node:
        node.move_group = MoveGroupServer(node.node, FRAME) if has_move_group else None
        node.table_camera = TableCamera(node, FRAME)
        node.prefix = f"{node.node.get_namespace()[1:]}_bhg3d_{FRAME}_"
        yield node


def capture_objects(node):
    """Capture, and return the name in MoveIt of each of the table's objects that is there."""
    response = node.call_service(Trigger, "capture")
    assert response.success, response.message
    names = {}
    for name, item in node.move_group.objects.items():
        if not name.endswith(("support_0", "obstacles")):
            position = decode_pose(item.pose)[:3, 3]
            (key,) = (
                key for key, expected in POSITIONS.items() if np.linalg.norm(position - expected) < 0.04
            )
            assert key not in names
            names[key] = name
    return names


def test_capture_sends_one_diff_with_objects_and_support(tmp_path):
    with start_cell(tmp_path) as node:
        names = capture_objects(node)
        move_group = node.move_group
        assert len(move_group.diffs) == 1
        assert sorted(names.values()) == [f"{node.prefix}{index}" for index in (1, 2, 3)]
        hammer = move_group.objects[names["hammer"]]
        handle_pose = decode_pose(hammer.pose) @ decode_pose(
            hammer.subframe_poses[hammer.subframe_names.index("handle")]
        )
        assert np.linalg.norm(handle_pose[:3, 3] - POSITIONS["hammer"]) < 0.05
        row = move_group.matrix.entry_values[move_group.matrix.entry_names.index(f"{node.prefix}support_0")]
        assert list(row.enabled[:2]) == [True, False]  # Only the base may touch the table.

        node.table_camera.names = ("hammer", "ball")
        del move_group.objects[names.pop("can")]  # Another node has removed it too.
        assert capture_objects(node) == names
        node.table_camera.names = ("hammer",)
        assert list(capture_objects(node)) == ["hammer"]

        move_group.frame = "another"
        assert "MoveIt refused" in node.call_service(Trigger, "capture").message


def test_capture_fails_without_move_group(tmp_path):
    with start_cell(tmp_path, has_move_group=False) as node:
        response = node.call_service(Trigger, "capture")
    assert not response.success
    assert "get_planning_scene" in response.message


def test_restart_keeps_unseen_objects_and_replaces_seen_ones(tmp_path):
    with start_cell(tmp_path) as node:
        capture_objects(node)
        node.process.terminate()
        node.process.wait()
        node.wait_until(lambda: not node.node.count_subscribers("depth"), "the node to leave")
        with start_node_process("decomposition_node", "-r", f"__ns:={node.node.get_namespace()}", *ARGUMENTS):
            node.table_camera.azimuth = 180
            node.wait_for_report(state="idle", timeout=STARTUP_TIMEOUT)
            assert capture_objects(node).keys() == POSITIONS.keys()
            node.table_camera.azimuth = 0
            node.table_camera.names = ("can",)
            assert capture_objects(node) == {"can": f"{node.prefix}1"}


def test_moveit_example_attaches_object_which_is_not_added_again(tmp_path):
    pytest.importorskip("bhg3d_interfaces.action._find_grasps")
    with start_cell(tmp_path) as node:
        run_example(node, "moveit_pick.py")
        move_group = node.move_group
        (name,) = move_group.attached_objects
        # The flange is 0.1122 m behind the fingertips, and its z axis is the approach.
        flange = decode_pose(move_group.motions[2].waypoints[0])
        assert (flange @ (0, 0, 0.1122, 1))[2] == pytest.approx(0.008, abs=0.012)
        assert len(move_group.motions) == 7
        assert capture_objects(node).keys() == {"can", "ball"}
        assert name not in move_group.objects

        move_group.attached_objects.clear()
        node.table_camera.azimuth = 180  # The camera does not see that the hammer has gone.
        assert capture_objects(node).keys() == {"can", "ball"}


def test_plan_grasps_takes_name_or_pose_and_gives_postures(tmp_path):
    service_class = get_interface_class("srv", "moveit_msgs/GraspPlanning")
    target = get_message_class("moveit_msgs/CollisionObject")()
    with start_cell(tmp_path) as node:
        names = capture_objects(node)
        target.id = f"{names['hammer']}/handle"
        response = node.call_service(service_class, "plan_grasps", target=target)
        assert response.error_code.val == response.error_code.SUCCESS
        grasp = response.grasps[0]
        assert grasp.allowed_touch_objects == [names["hammer"]]
        assert 0.01 < grasp.pre_grasp_posture.points[0].positions[0] < 0.03
        assert grasp.post_grasp_retreat.direction.vector.z == pytest.approx(1)
        approach = grasp.pre_grasp_approach.direction.vector
        assert decode_pose(grasp.grasp_pose.pose)[:3, 2] == pytest.approx(
            (approach.x, approach.y, approach.z), abs=1e-5
        )

        target.id = "unknown"
        response = node.call_service(service_class, "plan_grasps", target=target)
        assert response.error_code.val == response.error_code.INVALID_OBJECT_NAME
        target.header.frame_id = FRAME
        target.pose.position.y = POSITIONS["can"][1]
        grasps = node.call_service(service_class, "plan_grasps", target=target).grasps
        assert grasps[0].allowed_touch_objects == [names["can"]]


def test_robot_link_is_no_object_and_parts_have_frames(tmp_path):
    import tf2_ros

    description = """<robot name="arm"><link name="ball_link"><collision><origin xyz="0 0.3 0.07"/>
        <geometry><sphere radius="0.07"/></geometry></collision></link></robot>"""
    with start_cell(tmp_path) as node:
        qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        publisher = node.node.create_publisher(String, "robot_description", qos)
        publisher.publish(String(data=description))
        node.wait_until(publisher.get_subscription_count, "the node to subscribe")
        assert node.set_parameter("part_frames", True).successful
        assert "ball" in capture_objects(node)
        node.wait_for_report("no transform to 'optical' from 1 links, such as 'ball_link'")

        buffer = tf2_ros.Buffer()
        listener = tf2_ros.TransformListener(buffer, node.node)
        node.table_camera.link_poses = {"ball_link": np.eye(4)}
        node.wait_until(lambda: "ball_link" in buffer.all_frames_as_string(), "the link's transform")
        assert node.call_service(Trigger, "clear_world").success
        names = capture_objects(node)
        assert names.keys() == {"hammer", "can"}
        frame = (
            f"{node.node.get_namespace()[1:]}/bhg3d/object_{names['hammer'].removeprefix(node.prefix)}_handle"
        )
        node.wait_until(lambda: buffer.can_transform(FRAME, frame, tf2_ros.Time()), frame)
        listener.unregister()
