"""grasp_node over DDS, with a camera and a decomposition node in each of two namespaces."""

from contextlib import ExitStack

import numpy as np
import pytest
from conftest import ROOT
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from node_fixture import create_cloud_message, create_header, repeat_periodically
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import PointCloud2
from simulated_frames import CAMERA_POSE, create_slab, render_frame

from benchmarks.harness.node_client import set_parameter
from bhg3d_ros import Pipeline, propose_grasps
from bhg3d_ros.messages.codecs.point_cloud import XYZ_FIELDS, read_records, stack_fields
from bhg3d_ros.messages.grasps import GRASPS_DTYPE
from bhg3d_ros.messages.output_topics import OUTPUT_TOPICS
from bhg3d_ros.messages.tables import QUATERNION_FIELDS
from bhg3d_ros.ros.common.rclpy_factory import build_message, get_message_class
from bhg3d_ros.ros.common.result_subscriber import open_subscriber
from bhg3d_ros.ros.grasp_node import INPUT_TYPES, OUTPUT_TYPES, PARAMETERS
from bhg3d_ros.ros.node_process import start_node_process
from bhg3d_ros.sources.household import make_object
from evaluation.grasp_metrics import HOLDS, evaluate_grasp, sample_dense_surface
from tools.parameter_tables import format_table

TOPICS = {f"grasp/{name}": type_name for name, type_name in OUTPUT_TYPES.items()}
NAMESPACES = ("/left", "/right")
LEFT_SLAB = create_slab((-0.04, -0.12, 0), (0.04, -0.09, 0.05))
RIGHT_SLAB = create_slab((-0.025, 0.06, 0), (0.025, 0.16, 0.07))


class GraspClient:
    """A camera publisher and a subscriber to grasp_node's outputs, in one namespace."""

    def __init__(self, subscriber):
        self.subscriber = subscriber
        self.node = subscriber.node
        self.camera = self.node.create_publisher(PointCloud2, "points", 1)

    def publish_until(self, publish_input, get_result):
        """Call `publish_input` periodically until `get_result` returns a truthy value. Return that value."""
        with repeat_periodically(self.node, 0.5, publish_input):
            publish_input()
            return self.subscriber.wait_until(get_result, "grasps", 120)

    def request_grasps(self, *meshes):
        """Return grasp_node's outputs, by name, for a cloud of `meshes`."""
        points, _ = render_frame(meshes)
        stamps = set()

        def publish_cloud():
            # Every attempt has a new stamp, so that the topics of two results are never mixed.
            message = create_cloud_message(points)
            stamps.add(message.header.stamp.sec)
            self.camera.publish(message)

        def find_outputs():
            frames = self.subscriber.get_complete_frames()
            return next((outputs for stamp, outputs in frames.items() if stamp in stamps), None)

        return self.publish_until(publish_cloud, find_outputs)

    def create_input_publishers(self):
        """Return publishers of grasp_node's inputs, by name, that substitute for a decomposition node's."""
        return {
            name: self.node.create_publisher(get_message_class(type_name), f"bhg3d/{name}", 5)
            for name, type_name in INPUT_TYPES.items()
        }

    def set_parameter(self, name, value):
        return set_parameter(self.subscriber, "grasp", name, value)


@pytest.fixture(scope="module")
def clients(compiled):
    with ExitStack() as stack:
        for namespace in NAMESPACES:
            stack.enter_context(start_node_process("decomposition_node", "-r", f"__ns:={namespace}"))
            stack.enter_context(start_node_process("grasp_node", "-r", f"__ns:={namespace}"))
        yield [
            GraspClient(stack.enter_context(open_subscriber(TOPICS, namespace))) for namespace in NAMESPACES
        ]


def evaluate_best_grasp(outputs, mesh):
    rows = read_records(outputs["grasps"])
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_quat(stack_fields(rows, QUATERNION_FIELDS)[0]).as_matrix()
    pose[:3, 3] = stack_fields(rows, XYZ_FIELDS)[0]
    return evaluate_grasp(CAMERA_POSE @ pose, rows["width"][0], *sample_dense_surface(*mesh))


def encode_inputs(scene, names, frame_id="optical"):
    """Return the messages of `scene` for the outputs in `names`, with a new stamp."""
    header = create_header()
    header.frame_id = frame_id
    outputs = [output for output in OUTPUT_TOPICS if output.name in names]
    return {output.name: output.encode(build_message, header, scene) for output in outputs}


def publish_messages(publishers, messages):
    for name, message in messages.items():
        publishers[name].publish(message)


def test_each_namespace_receives_grasps_of_its_own_object(clients):
    meshes = (LEFT_SLAB, RIGHT_SLAB)
    results = [client.request_grasps(mesh) for client, mesh in zip(clients, meshes, strict=True)]
    for client, other_client, outputs, mesh in zip(clients, clients[::-1], results, meshes, strict=True):
        rows = read_records(outputs["grasps"])
        assert evaluate_best_grasp(outputs, mesh) == HOLDS
        assert outputs["grasps"].header.frame_id == "optical"
        np.testing.assert_allclose([pose.position.x for pose in outputs["poses"].poses], rows["x"], atol=1e-6)
        assert [marker.id for marker in outputs["markers"].markers[1:]] == [rows["part"][0]]
        client.request_grasps(mesh)
        assert outputs["grasps"].header.stamp.sec not in other_client.subscriber.frames


def test_parameters_select_object_part_and_gripper_opening(clients):
    client = clients[0]
    rows = read_records(client.request_grasps(LEFT_SLAB, RIGHT_SLAB)["grasps"])
    assert len(set(rows["object"])) == 2
    for name in ("object", "part"):
        selected_id = int(rows[name][-1])
        assert client.set_parameter(name, selected_id).successful
        assert set(read_records(client.request_grasps(LEFT_SLAB, RIGHT_SLAB)["grasps"])[name]) == {
            selected_id
        }
        client.set_parameter(name, 9999)
        assert client.request_grasps(LEFT_SLAB, RIGHT_SLAB)["grasps"].width == 0
        client.set_parameter(name, 0)
    assert "out of range" in client.set_parameter("gripper.opening", 85.0).reason
    client.set_parameter("gripper.opening", 0.045)
    narrow_outputs = client.request_grasps(LEFT_SLAB, RIGHT_SLAB)
    client.set_parameter("gripper.opening", 0.085)
    assert evaluate_best_grasp(narrow_outputs, LEFT_SLAB) == HOLDS
    assert len(set(read_records(narrow_outputs["grasps"])["object"])) == 1


def test_preset_and_approach_apply_and_diagnostics_say_why_there_is_no_grasp(clients):
    client = clients[0]
    statuses = []
    client.node.create_subscription(
        DiagnosticArray, "/diagnostics", lambda report: statuses.extend(report.status), 50
    )
    wide_slab = create_slab((-0.05, -0.05, 0), (0.05, 0.05, 0.08))
    assert client.request_grasps(wide_slab)["grasps"].width == 0
    status = client.subscriber.wait_until(
        lambda: next(
            (item for item in statuses if item.name == "left/grasp" and "wide" in item.message), None
        ),
        "the reason",
    )
    assert status.level == DiagnosticStatus.WARN
    assert [entry.value for entry in status.values] == ["no grasp", "0", "too wide"]

    assert "must be one of franka_hand" in client.set_parameter("gripper.preset", "panda").reason
    client.set_parameter("gripper.preset", "robotiq_2f_140")
    client.set_parameter("approach_direction", (-CAMERA_POSE[2, :3]).tolist())
    client.set_parameter("approach_angle", 0.1)
    rows = read_records(client.request_grasps(wide_slab)["grasps"])
    client.set_parameter("gripper.preset", "robotiq_2f_85")
    client.set_parameter("approach_direction", [0.0, 0.0, 0.0])
    approaches = Rotation.from_quat(stack_fields(rows, QUATERNION_FIELDS)).as_matrix()[:, :, 0]
    assert rows["width"][0] == pytest.approx(0.11, abs=0.01)
    assert (approaches @ -CAMERA_POSE[2, :3]).min() > np.cos(0.101)


def test_role_parameter_selects_handle_and_diagnostics_report_missing_role(clients):
    client = clients[0]
    texts = []
    client.node.create_subscription(
        DiagnosticArray,
        "/diagnostics",
        lambda report: texts.extend(item.message for item in report.status),
        50,
    )
    hammer = make_object("hammer", np.random.default_rng(0))
    assert "must be one of any, body, handle" in client.set_parameter("role", "grip").reason
    client.set_parameter("role", "handle")
    rows = read_records(client.request_grasps(hammer[:2])["grasps"])
    slab_grasp_count = client.request_grasps(LEFT_SLAB)["grasps"].width
    client.subscriber.wait_until(
        lambda: any("no part has the role 'handle'" in text for text in texts), "why"
    )
    client.set_parameter("role", "any")
    assert slab_grasp_count == 0
    positions = stack_fields(rows, XYZ_FIELDS) @ CAMERA_POSE[:3, :3].T + CAMERA_POSE[:3, 3]
    _, face_indices = KDTree(hammer.vertices[hammer.faces].mean(axis=1)).query(positions)
    assert {hammer.part_names[index] for index in hammer.face_parts[face_indices]} == {"shaft"}


def test_grasp_node_plans_without_support_and_clears_display_on_invalid_frame(clients):
    client = clients[1]
    publishers = client.create_input_publishers()
    points, true_labels = render_frame([RIGHT_SLAB])

    def process_inputs(messages, expected_output):
        stamp = messages["shape"].header.stamp.sec
        client.publish_until(
            lambda: publish_messages(publishers, messages),
            lambda: expected_output in client.subscriber.frames.get(stamp, {}),
        )
        return client.subscriber.frames[stamp]

    masked_scene = Pipeline().process(points[true_labels == 0], sensor_pose=CAMERA_POSE, up=(0, 0, 1))
    outputs = process_inputs(
        encode_inputs(masked_scene, INPUT_TYPES.keys() - {"supports", "support"}), "grasps"
    )
    positions = stack_fields(read_records(outputs["grasps"]), XYZ_FIELDS)
    np.testing.assert_allclose(positions[0], propose_grasps(masked_scene)[0].pose[:3, 3], atol=1e-4)

    scene = Pipeline().process(points)
    malformed_inputs = encode_inputs(scene, INPUT_TYPES)
    malformed_inputs["shape"] = malformed_inputs["obstacles"]
    for messages in (malformed_inputs, encode_inputs(None, {"shape"})):
        outputs = process_inputs(messages, "markers")
        assert len(outputs["markers"].markers) == 1
        assert "grasps" not in outputs

    outputs = process_inputs(encode_inputs(scene, INPUT_TYPES.keys() - {"support", "up"}), "grasps")
    assert evaluate_best_grasp(outputs, RIGHT_SLAB) == HOLDS
    released_inputs = {"parts", "axes", "shape", "obstacles", "viewpoint", "support"}
    outputs = process_inputs(encode_inputs(scene, released_inputs), "grasps")
    assert evaluate_best_grasp(outputs, RIGHT_SLAB) == HOLDS


def test_grasp_node_clears_display_when_frame_id_changes_or_publisher_disappears(compiled):
    scene = Pipeline().process(render_frame([RIGHT_SLAB])[0])
    poses_by_frame = {}
    with start_node_process("grasp_node", "-r", "__ns:=/alone"), open_subscriber({}, "/alone") as subscriber:
        client = GraspClient(subscriber)
        publishers = client.create_input_publishers()

        def store_poses(message):
            poses_by_frame[message.header.frame_id] = message.poses

        def publish_scene(frame_id):
            publish_messages(publishers, encode_inputs(scene, INPUT_TYPES, frame_id))

        client.node.create_subscription(
            get_message_class(OUTPUT_TYPES["poses"]), "grasp/poses", store_poses, 50
        )
        client.publish_until(lambda: publish_scene("old"), lambda: poses_by_frame.get("old"))
        client.publish_until(lambda: publish_scene("new"), lambda: poses_by_frame.get("new"))
        assert not poses_by_frame["old"]
        for publisher in publishers.values():
            client.node.destroy_publisher(publisher)
        subscriber.wait_until(lambda: not poses_by_frame["new"], "the grasps to clear")


def test_grasping_docs_list_every_topic_field_and_parameter():
    page = (ROOT / "docs" / "grasping.md").read_text()
    expected_texts = [format_table(PARAMETERS)]
    expected_texts += [f"| `~/{name}` | {type_name} |" for name, type_name in OUTPUT_TYPES.items()]
    expected_texts += [f"`bhg3d/{name}`" for name in INPUT_TYPES]
    expected_texts.append(f"`{' '.join(GRASPS_DTYPE.names)}`")
    assert [text for text in expected_texts if text not in page] == []
