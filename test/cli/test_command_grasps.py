"""`bhg3d run` with --grasps and --gripper."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib import rc_context
from matplotlib.image import imread
from simulated_frames import create_slab, render_frame
from three_object_scene import render_objects

from bhg3d_ros import Gripper, Pipeline, propose_grasps
from bhg3d_ros.cli.main import main
from bhg3d_ros.messages.codecs.colours import unpack_colours
from bhg3d_ros.messages.grasps import BEST_GRASP_COLOUR


@pytest.fixture(scope="module")
def points():
    block = create_slab((-0.02, -0.14, 0), (0.02, -0.1, 0.06))
    return render_frame([block, create_slab((-0.06, 0.03, 0), (0.06, 0.15, 0.1))])[0]


@pytest.fixture(autouse=True)
def prepare_directory(tmp_path, monkeypatch, points):
    monkeypatch.chdir(tmp_path)
    np.save("scene.npy", points)


def run_to_json(options):
    assert main(["run", "scene.npy", "--json", "out.json", "--force", *options.split()]) == 0
    return json.loads(Path("out.json").read_text())


def test_grasps_are_in_json_summary_and_picture(points, capsys):
    document = run_to_json("--grasps --picture out.png")
    (frame,) = document["frames"]
    expected_grasps = propose_grasps(Pipeline().process(points))
    assert document["gripper"]["palm_width"] == Gripper().palm_width
    for name in ("pose", "width", "score", "object", "part"):
        actual_values = [grasp[name] for grasp in frame["grasps"]]
        np.testing.assert_allclose(actual_values, [getattr(grasp, name) for grasp in expected_grasps])
    (rejection,) = expected_grasps.rejections
    assert frame["rejections"] == [{"object": 1, "part": rejection.part, "reason": "too wide"}]
    assert f"no grasp: part {rejection.part} of object 1 is too wide" in capsys.readouterr().out
    colour_errors = abs(imread("out.png")[..., :3] - unpack_colours(BEST_GRASP_COLOUR)).max(axis=2)
    assert np.count_nonzero(colour_errors < 0.01) > 500


def test_gripper_comes_from_option_and_parameter_file():
    Path("hand.yaml").write_text("grasp: {ros__parameters: {gripper: {preset: franka_hand, approach: 0.05}}}")
    document = run_to_json("--config hand.yaml")
    assert "gripper" not in document and "grasps" not in document["frames"][0]
    gripper = run_to_json("--config hand.yaml --grasps")["gripper"]
    assert (gripper["opening"], gripper["approach"]) == (0.08, 0.05)
    document = run_to_json("--config hand.yaml --gripper robotiq_2f_140")
    assert (document["gripper"]["opening"], document["gripper"]["approach"]) == (0.14, 0.05)
    assert {grasp["object"] for grasp in document["frames"][0]["grasps"]} == {1, 2}


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ("--gripper panda", "unknown gripper preset 'panda'"),
        ("--grasps --as shape", "--grasps needs a scene"),
    ],
)
def test_invalid_grasp_options_are_one_line_errors(options, expected_error, capsys):
    assert main(["run", "scene.npy", *options.split()]) == 1
    assert expected_error in capsys.readouterr().err


def test_role_option_selects_grasps_and_roles_are_in_json_summary_and_picture(capsys):
    np.save("scene.npy", render_objects().points)
    with rc_context({"svg.fonttype": "none"}):
        (frame,) = run_to_json("--role container --picture out.svg")["frames"]
    parts = {part["role"]: part for item in frame["objects"] for part in item["parts"]}
    assert {grasp["part"] for grasp in frame["grasps"]} == {parts["container"]["id"]}
    expected_label = f"handle {parts['handle']['role_probability']:.2f}"
    assert expected_label in capsys.readouterr().out
    assert expected_label in Path("out.svg").read_text()


def test_role_option_reports_missing_or_unknown_role(capsys):
    assert run_to_json("--role handle")["frames"][0]["grasps"] == []
    assert "no part has the role 'handle'; the roles found are body" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["run", "scene.npy", "--role", "grip"])
    assert "invalid choice: 'grip'" in capsys.readouterr().err
