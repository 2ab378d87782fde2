"""The volumes of a URDF's links, and their effect as masks."""

import numpy as np
import pytest
import trimesh

from bhg3d_ros import Pipeline
from bhg3d_ros.core.geometry.polytopes import find_enclosed_points
from bhg3d_ros.core.sensing.frame import ConvexMask
from bhg3d_ros.ros.picking.robot_description import read_link_volumes
from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.simulation.mesh_primitives import revolve_profile


def format_description(geometry, tag="collision", origin='<origin xyz="1 0 0" rpy="0 1.5707963 0"/>'):
    link = f'<link name="arm"><{tag}>{origin}<geometry>{geometry}</geometry></{tag}></link>'
    return f'\n<?xml version="1.0" encoding="utf-8"?><robot name="r"><link name="base"/>{link}</robot>'


@pytest.mark.parametrize("tag", ["collision", "visual"])
@pytest.mark.parametrize(
    ("geometry", "expected_extents"),
    [
        ('<box size="0.1 0.2 0.4"/>', (0.2, 0.1, 0.05)),
        ('<cylinder radius="0.05" length="0.4"/>', (0.2, 0.05, 0.05)),
        ('<sphere radius="0.1"/>', (0.1, 0.1, 0.1)),
        ('<mesh filename="file://{directory}/link 1.stl" scale="0.001 0.001 0.001"/>', (0.2, 0.1, 0.05)),
        ('<mesh filename="package://arm/link.dae"/>', (0.2, 0.1, 0.05)),
    ],
)
def test_volume_has_extents_of_shape_at_its_origin(tmp_path, monkeypatch, tag, geometry, expected_extents):
    mesh = trimesh.creation.box((100, 200, 400))
    mesh.export(tmp_path / "link 1.stl")
    for path in ("share/arm/package.xml", "share/ament_index/resource_index/packages/arm"):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).touch()
    text = mesh.export(file_type="dae").replace(b"<up_axis>", b'<unit name="mm" meter="0.001"/><up_axis>')
    (tmp_path / "share/arm/link.dae").write_bytes(text)
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))

    (volume,), problems = read_link_volumes(format_description(geometry.format(directory=tmp_path), tag))
    assert (volume.link, problems) == ("arm", [])
    offsets = np.vstack([np.diag(expected_extents), -np.diag(expected_extents)])
    assert find_enclosed_points([volume.planes], (1, 0, 0) + 0.98 * offsets).all()
    assert not find_enclosed_points([volume.planes], (1, 0, 0) + 1.02 * offsets).any()


@pytest.mark.parametrize("url", ["package://absent/a.stl", "file:///absent.stl", "ftp:a.stl"])
def test_unreadable_mesh_is_reported_with_its_link(url):
    volumes, (problem,) = read_link_volumes(format_description(f'<mesh filename="{url}"/>'))
    assert volumes == []
    assert "link 'arm'" in problem


def test_invalid_description_raises_value_error():
    with pytest.raises(ValueError, match="not a valid URDF"):
        read_link_volumes("<robot")


def test_masked_link_is_neither_object_nor_obstacle():
    (volume,), _ = read_link_volumes(format_description('<cylinder radius="0.04" length="0.22"/>', origin=""))
    can = revolve_profile([(0.03, 0), (0.03, 0.1)])
    pose = orbit(0.55, 40, 0)
    points = render([can, can.transform_mesh((0, 0.1, 0))], pose, np.random.default_rng(0)).points
    scene = Pipeline().process(points, sensor_pose=pose, masks=[ConvexMask(volume.planes, np.eye(4))])
    (item,) = scene.objects
    assert item.points[:, 1].mean() == pytest.approx(0.1, abs=0.01)
    assert np.linalg.norm(scene.obstacles[:, :2], axis=1).min() > 0.035
