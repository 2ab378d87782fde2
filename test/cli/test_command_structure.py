"""`bhg3d run` with supports, containers and --instance-mask."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from bag_writers import write_bag
from matplotlib.image import imread
from PIL import Image
from rosbags.highlevel import AnyReader
from three_object_scene import render_objects
from tote_scene import CONTAINERS, DETECTIONS, SUPPORTS, create_tote_scene, remove_objects

from bhg3d_ros import Pipeline
from bhg3d_ros.cli.main import main
from bhg3d_ros.messages.codecs.colours import unpack_colours
from bhg3d_ros.messages.containers import CONTAINER_COLOUR, read_containers
from bhg3d_ros.messages.supports import SUPPORT_COLOUR, read_supports


@pytest.fixture(scope="module")
def view():
    return render_objects()


@pytest.fixture(scope="module")
def scene():
    return create_tote_scene()


@pytest.fixture(autouse=True)
def prepare_directory(tmp_path, monkeypatch, view):
    monkeypatch.chdir(tmp_path)
    np.save("scene.npy", view.points)
    np.save("mask.npy", np.maximum(view.objects + 1, 0))


def run_with_scene(scene, options):
    with patch.object(Pipeline, "process_frame", return_value=scene):
        assert main(["run", "scene.npy", *options.split()]) == 0


def read_frame():
    return json.loads(Path("a.json").read_text())["frames"][0]


def count_pixels(colour):
    return (np.abs(imread("a.png")[..., :3] - unpack_colours(colour)).max(axis=2) < 0.02).sum()


def test_every_output_has_supports_and_containers(scene, capsys):
    run_with_scene(scene, "--json a.json --bag bag --picture a.png")
    frame = read_frame()
    expected_ids = [[], [item.id for item in scene.objects[:2]]]
    assert frame["support"] == {"point": [0, 0, 0], "normal": [0, 0, 1]}
    np.testing.assert_allclose([item["outline"] for item in frame["supports"]], [s.outline for s in SUPPORTS])
    np.testing.assert_allclose(frame["containers"][1]["pose"], CONTAINERS[1].pose)
    assert frame["containers"][1]["size"] == [0.4, 0.25, 0.14]
    assert [item["object_ids"] for item in frame["containers"]] == expected_ids
    assert [item["object_count"] for item in frame["containers"]] == [0, 2]
    assert [item["support"] for item in frame["objects"]] == [1, 0, None]
    assert [item["container"] for item in frame["objects"]] == [1, 1, None]
    assert tuple(item["detection"] for item in frame["objects"]) == DETECTIONS

    output = capsys.readouterr().out
    assert "support 0: at (0.000, 0.000, 0.000) m, normal (0.000, 0.000, 1.000)\n" in output
    assert "container 1 holds 2 objects: 0.400 x 0.250 x 0.140 m at (0.000, 0.100, 0.070) m\n" in output
    assert ", on support 1, in container 1, detection -7\n" in output

    with AnyReader([Path("bag")]) as bag:
        messages = {entry.topic: bag.deserialize(data, entry.msgtype) for entry, _, data in bag.messages()}
    np.testing.assert_allclose(read_supports(messages["/bhg3d/supports"])[1].outline, SUPPORTS[1].outline)
    containers = read_containers(messages["/bhg3d/containers"], messages["/bhg3d/objects"])
    assert [list(item.object_ids) for item in containers] == expected_ids
    assert min(count_pixels(SUPPORT_COLOUR), count_pixels(CONTAINER_COLOUR)) > 200


def test_empty_tote_is_printed_and_drawn(scene, capsys):
    run_with_scene(remove_objects(scene, containers=CONTAINERS[:1]), "--picture a.png")
    output = capsys.readouterr().out
    assert "container 0 is empty" in output
    assert "no objects: only 1 container can be seen" in output
    assert count_pixels(CONTAINER_COLOUR) > 200


@pytest.mark.parametrize(
    ("mode", "expected_values"),
    [("npy", [1, 2, 3]), ("L", [1, 2, 3]), ("P", [1, 2, 3]), ("I;16", [300, 600, 900]), ("1", [1, 1, 1])],
)
def test_instance_mask_gives_detections(mode, expected_values):
    mask = np.load("mask.npy").astype(np.uint8)
    image = Image.fromarray({"I;16": 300 * mask.astype(np.uint16), "1": mask > 0}.get(mode, mask))
    if mode == "P":
        image.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0, 255])
    image.save("mask.png")
    mask_name = "mask.npy" if mode == "npy" else "mask.png"
    assert main(["run", "scene.npy", "--instance-mask", mask_name, "--json", "a.json"]) == 0
    assert sorted(item["detection"] for item in read_frame()["objects"]) == expected_values


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("scene.npy --instance-mask gone.png", "gone.png: No such file"),
        ("scene.npy --instance-mask mask.jpg", "mask.jpg: expected an instance mask ending in .png or .npy"),
        ("scene.npy --instance-mask colour.png", "'RGB'; expected grey values or palette indices"),
        ("scene.npy --instance-mask truncated.npy", "truncated.npy: cannot be read as an instance mask"),
        ("scene.npy --instance-mask small.npy", "(480, 848); got (2, 3)"),
        ("scene.npy --instance-mask mask.npy --as shape", "--instance-mask needs a scene"),
        ("bag --instance-mask mask.npy", "--instance-mask is for one frame, and this has 3"),
        ("scene.npy --instance-mask mask.npy --json mask.npy --force", "mask.npy"),
    ],
)
def test_bad_instance_mask_is_one_line_error(line, expected_text, capsys):
    for name in ("colour.png", "mask.jpg"):
        Image.new("RGB", (3, 2)).save(name)
    np.save("small.npy", np.zeros((2, 3), int))
    Path("truncated.npy").write_bytes(Path("mask.npy").read_bytes()[:200])
    write_bag(Path("bag"), {"/points": "cloud"})
    assert main(["run", *line.split()]) == 1
    (error_line,) = capsys.readouterr().err.splitlines()
    assert expected_text in error_line
