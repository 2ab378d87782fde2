"""The frame ids of the output topics, and which lazy results each topic computes."""

from unittest.mock import patch

import pytest

from bhg3d_ros import Pipeline
from bhg3d_ros.core.parts import part_tree, shape_model
from bhg3d_ros.core.sensing.point_cell_map import PointCellMap
from bhg3d_ros.messages.output_topics import OUTPUT_TOPICS, encode_output
from bhg3d_ros.ros.common.rclpy_factory import build_message
from bhg3d_ros.ros.common.result_subscriber import get_header
from bhg3d_ros.ros.decomposition.node_status import StatusMonitor
from bhg3d_ros.scene import result
from bhg3d_ros.scene.warm_up_cloud import create_warm_up_cloud
from bhg3d_ros.sources.simulated import SimulatedSource

LAZY_RESULTS_BY_TOPIC = {
    "completion": {"completions"},
    "shape": {"completions"},
    "obstacles": {"obstacles"},
    "object_image": {"labels"},
    "part_image": {"labels"},
}


def spy_on(owner, name):
    """Return a patch that records the calls of the function `name` of `owner`, and still executes them."""
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


@pytest.mark.parametrize("topic", OUTPUT_TOPICS, ids=lambda topic: topic.name)
def test_encode_fits_no_part_and_computes_only_lazy_results_of_topic(topic):
    header = build_message("std_msgs/Header")
    with (
        spy_on(part_tree, "fit_part") as fit_spy,
        spy_on(shape_model, "complete_surface") as completion_spy,
        spy_on(PointCellMap, "expand_labels") as label_spy,
        spy_on(result, "find_obstacles") as obstacle_spy,
    ):
        scene = Pipeline().process(create_warm_up_cloud())
        process_fit_count = fit_spy.call_count
        topic.encode(build_message, header, scene)
        StatusMonitor(on_demand=False).record_result(header.stamp, scene, {})
    assert scene.objects
    assert process_fit_count == sum(len(item.decomposition.parts) for item in scene.objects)
    assert fit_spy.call_count == process_fit_count
    lazy_spies = {"completions": completion_spy, "labels": label_spy, "obstacles": obstacle_spy}
    computed_results = {name for name, spy in lazy_spies.items() if spy.called}
    assert computed_results == LAZY_RESULTS_BY_TOPIC.get(topic.name, set())


def test_encode_output_uses_sensor_frame_only_for_label_images():
    scene = Pipeline().process(next(iter(SimulatedSource(["mug"]))).points)
    header = build_message("std_msgs/Header", frame_id="base")
    messages = {
        topic.name: encode_output(topic, build_message, header, scene, "optical") for topic in OUTPUT_TOPICS
    }
    frame_ids = {name: get_header(message).frame_id for name, message in messages.items()}
    assert frame_ids == dict.fromkeys(messages, "base") | {"object_image": "optical", "part_image": "optical"}
