"""`bhg3d run` on the development data's difficult inputs, and with --viewpoint and --intrinsics."""

import json
from pathlib import Path

import numpy as np
import pytest
import trimesh
from bag_writers import write_bag
from PIL import Image

from bhg3d_ros.cli.export.run_report import RunReport
from bhg3d_ros.cli.main import create_parser, main
from bhg3d_ros.sources.simulated import SimulatedSource


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(path, options=""):
    """Return the JSON document of a successful run on `path`."""
    assert main(["run", str(path), *options.split(), "--json", "out.json", "--force"]) == 0
    return json.loads(Path("out.json").read_text())


def get_objects(document):
    return document["frames"][-1]["objects"]


def compute_extent(item):
    """Return the largest distance between two axis samples of the object."""
    samples = np.vstack([part["axis"] for part in item["parts"]])
    return np.linalg.norm(samples[:, None] - samples, axis=-1).max()


def compute_longest_axis_centre(item):
    """Return the mean sample of the object's axis whose ends are farthest apart."""
    axes = [np.array(part["axis"]) for part in item["parts"]]
    return max(axes, key=lambda axis: np.linalg.norm(axis[-1] - axis[0])).mean(axis=0)


def load_points(path):
    """Return the points of an NPZ file that holds either `points`, or `depth` and the camera matrix `K`."""
    arrays = np.load(path)
    if "points" in arrays:
        return arrays["points"]
    rows, columns = np.indices(arrays["depth"].shape)
    rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(arrays["K"]).T
    return rays * arrays["depth"][..., None]


def test_viewer_mesh_is_scene_by_default(data):
    document = run_command(data / "failing/viewer_mesh_of_scene.ply")
    assert (document["kind"], len(get_objects(document))) == ("scene", 3)


def test_viewer_ascii_export_gives_every_point(data, capsys):
    document = run_command(data / "failing/viewer_ascii_split_rows.ply", "--as scene")
    assert len(get_objects(document)) == 3
    assert "3767 points" in capsys.readouterr().out


@pytest.mark.parametrize(
    "name",
    [
        "name_column_refused.xyz",
        "csv_extension_refused.csv",
        "txt_extension_refused.txt",
        "pts_extension_refused.pts",
        "id_column_read_as_x.xyz",
    ],
)
def test_text_file_of_can_gives_object_of_its_length(data, name):
    (item,) = get_objects(run_command(data / "failing" / name))
    assert compute_extent(item) == pytest.approx(0.12, abs=0.015)


def test_zero_rows_are_holes_in_every_output(data, capsys):
    path = data / "failing/zero_rows_become_a_part.npy"
    (item,) = get_objects(run_command(path, "--ply out.ply --picture out.png"))
    measured_indices = np.flatnonzero(np.load(path).any(axis=1))
    vertices = trimesh.load("out.ply", process=False).metadata["_ply_raw"]["vertex"]["data"]
    np.testing.assert_array_equal(vertices["index"], measured_indices)
    assert compute_extent(item) == pytest.approx(0.12, abs=0.02)
    lines = capsys.readouterr().out.splitlines()
    hole_count = len(np.load(path)) - len(measured_indices)
    assert f"{len(measured_indices)} points and {hole_count} holes" in lines[0]
    part_rows = [line.split() for line in lines if "solid" in line or "hollow" in line]
    assert sum(int(row[1]) for row in part_rows) == len(vertices)


def test_unrectified_depth_gives_true_positions(data):
    objects = get_objects(run_command(data / "failing/unrectified_depth.mcap"))
    centres = np.array([np.vstack([part["axis"] for part in item["parts"]]).mean(axis=0) for item in objects])
    for expected_centre in ((-0.330, -0.014, 0.686), (0.300, 0.091, 0.621)):
        assert np.linalg.norm(centres - expected_centre, axis=1).min() < 0.008


def test_cloud_in_robot_frame_needs_viewpoint(data, capsys):
    np.save("robot.npy", load_points(data / "failing/cloud_in_robot_frame.npz"))
    assert main(["run", "robot.npy", "--as", "scene"]) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert error.startswith("bhg3d: error: robot.npy: ")
    assert "--viewpoint X Y Z" in error
    (frame,) = run_command("robot.npy", "--as scene --viewpoint -1e-4 0.076 0.464")["frames"]
    assert (len(frame["objects"]), frame["viewpoint"]) == (3, [-1e-4, 0.076, 0.464])
    assert frame["support"]["point"][2] == pytest.approx(0, abs=0.003)


def test_close_range_recording_reports_min_range_and_warns_once(data, capsys):
    points = load_points(data / "failing/close_range_lost.npz").reshape(1, -1, 3)
    write_bag(Path("in"), {"/points": "cloud"}, points=points)
    document = run_command("in")
    output, errors = capsys.readouterr()
    assert all("crop.min_range" in frame["warnings"][0] for frame in document["frames"])
    assert errors.count("bhg3d: warning:") == len(document["warnings"]) == 1
    assert "crop.min_range" in output
    assert "crop.max_range" not in output


def test_add_warning_prints_each_kind_once(capsys):
    texts = ["object 1 is cut by crop.min_range, 0.1 m", "object 12 is cut by crop.max_range, 1.5 m"]
    report = RunReport()
    for text in (*texts, "object 7 is cut by crop.max_range, 1.5 m"):
        report.add_warning(text)
    assert capsys.readouterr().err.splitlines() == [f"bhg3d: warning: {text}" for text in texts]


def test_viewpoint_applies_to_shape(data):
    document = run_command(data / "failing/csv_extension_refused.csv", "--viewpoint -1 -.5 2")
    assert (document["kind"], document["frames"][0]["viewpoint"]) == ("shape", [-1, -0.5, 2])


@pytest.mark.parametrize("options", ["--viewpoint 0 nan 0", "--viewpoint 0 0 1 --sensor-frame camera"])
def test_invalid_viewpoint_is_usage_error(options, capsys):
    with pytest.raises(SystemExit, match="2"):
        create_parser().parse_args(["run", "a.npy", *options.split()])
    assert "--viewpoint" in capsys.readouterr().err


def test_depth_png_uses_intrinsics_and_depth_scale():
    points = next(iter(SimulatedSource(("mug", "hammer")))).points
    is_measured = (points[..., 2] > 0) & (points[..., 2] < 6)
    rows, columns = np.nonzero(is_measured)
    x, y, z = points[is_measured].T.astype(float)
    fx, cx = np.polyfit(x / z, columns, 1)
    fy, cy = np.polyfit(y / z, rows, 1)
    Image.fromarray(np.rint(np.where(is_measured, points[..., 2], 0) * 1e4).astype("u2")).save("depth.png")
    np.save("points.npy", points)
    (frame,) = run_command("depth.png", f"--intrinsics {fx} {fy} {cx} {cy} --depth-scale 1e-4")["frames"]
    (expected_frame,) = run_command("points.npy")["frames"]
    assert len(frame["objects"]) == 2
    for item, expected_item in zip(frame["objects"], expected_frame["objects"], strict=True):
        offset = compute_longest_axis_centre(item) - compute_longest_axis_centre(expected_item)
        assert np.linalg.norm(offset) < 0.01
