"""`bhg3d run` on files and recordings: its outputs, errors, imports and documentation."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
from bag_writers import FRAME_PERIOD, START_STAMP, write_bag
from conftest import ROOT
from matplotlib.image import imread
from rosbags.highlevel import AnyReader
from scipy.interpolate import BSpline

from bhg3d_ros import Pipeline, decompose
from bhg3d_ros.cli.main import create_parser, main
from bhg3d_ros.core.geometry.mesh_sampling import sample_mesh_uniformly
from bhg3d_ros.messages.codecs.colours import assign_part_colours, unpack_colours
from bhg3d_ros.messages.codecs.message_types import stamp_to_nanoseconds
from bhg3d_ros.messages.codecs.point_cloud import read_records
from bhg3d_ros.messages.output_topics import OUTPUT_TOPICS
from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulated import SimulatedSource


@pytest.fixture(scope="module")
def hammer_points():
    """(N, 3) the whole surface of a hammer."""
    rng = np.random.default_rng(0)
    return sample_mesh_uniformly(*make_object("hammer", rng)[:2], rng, 3000)[0]


@pytest.fixture(scope="module")
def scene_points():
    """(H, W, 3) a camera's view of a mug and a hammer."""
    return np.ascontiguousarray(next(iter(SimulatedSource(("mug", "hammer")))).points[::2, ::2])


@pytest.fixture(autouse=True)
def prepare_directory(tmp_path, monkeypatch, hammer_points, scene_points):
    monkeypatch.chdir(tmp_path)
    np.save("hammer.npy", hammer_points)
    np.save("scene.npy", scene_points)


def run_command(line):
    """Return the exit status of `bhg3d run` with the arguments in `line`."""
    return main(["run", *line.split()])


def read_json(path):
    return json.loads(Path(path).read_text())


def read_ply_vertices(path):
    return trimesh.load(path, process=False).metadata["_ply_raw"]["vertex"]["data"]


def read_directory():
    """Return the bytes of each file under the working directory, and False for each directory."""
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_shape_outputs_match_decompose(hammer_points, capsys):
    assert run_command("hammer.npy --json out/a.json --ply a.ply --picture a.png") == 0
    expected = decompose(hammer_points)
    expected_part_ids = [part.id for part in expected.parts]

    output = capsys.readouterr().out
    assert "taken as a shape" in output
    assert f"object 1: {len(expected.parts)} parts" in output

    vertices = read_ply_vertices("a.ply")
    np.testing.assert_array_equal(vertices["part"], expected.labels)
    np.testing.assert_array_equal(vertices["x"], hammer_points[:, 0])

    document = read_json("out/a.json")
    (frame,) = document["frames"]
    (item,) = frame["objects"]
    assert document["format_version"] == 1
    assert (frame["stamp"], frame["frame_id"]) == (None, None)
    assert len(item["tree"]) == len(expected.tree)
    assert sum(hypothesis["posterior"] for hypothesis in item["hypotheses"]) == pytest.approx(1)
    assert item["hypotheses"][item["level"]]["parts"] == expected_part_ids
    for part, expected_part in zip(item["parts"], expected.parts, strict=True):
        spline = BSpline(*(part["spline"][key] for key in ("knots", "control", "degree")))
        np.testing.assert_allclose(part["axis"], expected_part.axis, atol=1e-9)
        np.testing.assert_allclose(spline(np.linspace(0, 1, 25)), expected_part.axis, atol=1e-9)

    pixels = imread("a.png")[..., :3]
    for colour in assign_part_colours(expected_part_ids).values():
        assert (np.abs(pixels - unpack_colours(colour)).max(axis=2) < 0.02).sum() > 100


def test_ordered_cloud_is_scene_by_default(scene_points, capsys):
    assert run_command("scene.npy --ply a.ply --picture a.pdf") == 0
    assert "taken as a scene" in capsys.readouterr().out
    expected_scene = Pipeline().process(scene_points)
    vertices = read_ply_vertices("a.ply")
    assert set(vertices["object"]) == {-1, 1, 2}
    np.testing.assert_array_equal(vertices["part"], expected_scene.part_labels.flat[vertices["index"]])
    np.testing.assert_array_equal(vertices["z"], scene_points[..., 2].flat[vertices["index"]])


def test_scene_uses_viewpoint_of_pcd_file(scene_points):
    points = scene_points[scene_points[..., 2] > 0] + np.float32([5, 0, 0])
    header = (
        f"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH {len(points)}\nPOINTS {len(points)}\n"
        "VIEWPOINT 5 0 0 1 0 0 0\nDATA binary\n"
    )
    Path("a.pcd").write_bytes(header.encode() + points.tobytes())
    assert run_command("a.pcd --as scene --json a.json") == 0
    (frame,) = read_json("a.json")["frames"]
    assert [round(item["parts"][0]["axis"][0][0]) for item in frame["objects"]] == [5, 5]


def test_json_and_bag_contain_every_frame_of_recording(scene_points):
    write_bag(Path("in"), {"/points": "cloud"}, points=scene_points)
    assert run_command("in --bag out --json a.json") == 0
    assert run_command("in --bag out --force") == 0
    frames = read_json("a.json")["frames"]
    assert [[item["id"] for item in frame["objects"]] for frame in frames] == [[1, 2]] * 3
    with AnyReader([Path("out")]) as bag:
        message_counts = {name: topic.msgcount for name, topic in bag.topics.items()}
        entries = bag.messages(bag.topics["/bhg3d/segments"].connections)
        clouds = [bag.deserialize(data, connection.msgtype) for connection, _, data in entries]
    assert message_counts == {f"/bhg3d/{topic.name}": 3 for topic in OUTPUT_TOPICS}
    for index, (cloud, frame) in enumerate(zip(clouds, frames, strict=True)):
        assert stamp_to_nanoseconds(cloud.header.stamp) == START_STAMP + index * FRAME_PERIOD
        assert cloud.header.frame_id == "optical"
        expected_part_ids = {part["id"] for item in frame["objects"] for part in item["parts"]}
        assert set(read_records(cloud)["part"]) == expected_part_ids


def test_rclpy_deserializes_markers_of_output_bag():
    serialization = pytest.importorskip("rclpy.serialization")
    from visualization_msgs.msg import MarkerArray

    assert run_command("scene.npy --bag out") == 0
    with AnyReader([Path("out")]) as bag:
        ((_, _, data),) = bag.messages(bag.topics["/bhg3d/skeleton"].connections)
    markers = serialization.deserialize_message(bytes(data), MarkerArray).markers
    assert {"axes", "labels"} <= {marker.ns for marker in markers}
    assert all(marker.pose.orientation.w == 1 for marker in markers)


def test_config_that_crops_every_object_is_named_in_summary(capsys):
    Path("a.yaml").write_text("/**:\n  ros__parameters:\n    crop.max_range: 0.2\n")
    assert run_command("scene.npy --config a.yaml --json a.json --ply a.ply --picture a.png --bag out") == 0
    assert "crop.max_range is 0.2 m" in capsys.readouterr().out
    assert set(read_ply_vertices("a.ply")["object"]) == {-1}


@pytest.fixture
def invalid_inputs(prepare_directory, hammer_points, scene_points, monkeypatch):
    """Create the files that the error cases name, and unset the display."""
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    np.save("millimetres.npy", 1000 * scene_points)
    np.save("three_points.npy", hammer_points[:3])
    write_bag(Path("in"), {"/points": "cloud"})
    Path("truncated.npy").write_bytes(Path("hammer.npy").read_bytes()[:999])
    Path("a.yaml").write_text("/**:\n  ros__parameters:\n    crop.max_rnge: 1.0\n")
    Path("link").symlink_to("hammer.npy")
    Path("notes").mkdir()
    Path("notes/thesis.tex").write_text("unrelated content")


@pytest.mark.usefixtures("invalid_inputs")
@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        ("missing.ply", "missing.ply: No such file"),
        ("truncated.npy --json a.json", "truncated.npy: cannot be read"),
        ("three_points.npy", "three_points.npy: a shape needs 8"),
        ("millimetres.npy --json a.json --bag out", "millimetres.npy: the points seem to be in millimetres"),
        ("in --topic /wrong", "/points"),
        ("scene.npy --topic /points", "--topic is for recordings"),
        ("scene.npy --target-frame base", "--target-frame is for recordings"),
        ("in --target-frame base --json a.json", "from 'optical' to 'base'"),
        ("in --intrinsics 50 50 32 24", "--intrinsics is for depth PNGs"),
        ("scene.npy --depth-scale 0.0001", "needs --intrinsics"),
        ("scene.npy --config a.yaml", "the nearest is 'crop.max_range'"),
        ("scene.npy --picture a.txt", "a.txt: --picture must end in"),
        ("scene.npy --show", "--show needs a display"),
        ("hammer.npy --bag out", "--bag needs a scene"),
        ("hammer.npy --json a.yaml", "a.yaml exists; pass --force"),
        ("hammer.npy --json a.yaml/b.json", "cannot write in"),
        ("hammer.npy --json same --ply ./same", "must not be the same path as --ply"),
        ("hammer.npy --ply hammer.npy --force", "would overwrite the input"),
        ("hammer.npy --ply link --force", "would overwrite the input"),
        ("in --bag in --force", "would overwrite the input"),
        ("in --json in/metadata.yaml --force", "would overwrite the input"),
        ("in/in.db3 --bag in --force", "would overwrite the input"),
        ("scene.npy --bag notes --force", "not a directory that contains only a bag"),
    ],
)
def test_error_prints_one_line_and_changes_no_file(capfd, line, expected_error):
    expected_contents = read_directory()
    assert run_command(line) == 1
    (error,) = capfd.readouterr().err.splitlines()
    assert expected_error in error
    assert read_directory() == expected_contents


@pytest.mark.parametrize(
    ("line", "excluded_modules"),
    [("--help", {"numpy", "yaml", "tqdm"}), ("run {}", {"rclpy", "open3d", "matplotlib"})],
)
def test_main_does_not_import_unused_libraries(tmp_path, line, excluded_modules):
    arguments = line.format(tmp_path / "hammer.npy").split()
    command = [sys.executable, "-X", "importtime", "-m", "bhg3d_ros.cli.main", *arguments]
    import_log = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr
    imported_modules = {entry.rpartition("|")[2].strip() for entry in import_log.splitlines()}
    assert "argparse" in imported_modules
    assert not excluded_modules & imported_modules


def test_documentation_names_every_option_and_json_key():
    page = (ROOT / "docs/command.md").read_text()
    assert run_command("scene.npy --json a.json") == 0
    keys = set()
    json.loads(Path("a.json").read_text(), object_hook=keys.update)
    options = vars(create_parser().parse_args(["run", "x"])).keys() - {"command", "input", "kind"}
    assert [key for key in keys if "." not in key and f"`{key}`" not in page] == []
    assert [option for option in options if f"`--{option.replace('_', '-')}" not in page] == []


def test_compile_reports_success_or_unwritable_cache(compiled, capsys, monkeypatch):
    assert main(["compile"]) == 0
    assert "the kernels are compiled" in capsys.readouterr().out
    monkeypatch.setattr("bhg3d_ros.cli.compile.is_cache_writable", lambda: False)
    assert main(["compile"]) == 1
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err
