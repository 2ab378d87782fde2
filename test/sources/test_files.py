"""Cloud, mesh and depth image files written by other libraries, both complete and truncated."""

import numpy as np
import pyrealsense2 as rs
import pytest
import trimesh
from bag_writers import CAMERA_MATRIX, DEPTH_IMAGE, SoftwareCamera, deproject_reference
from PIL import Image
from pypcd4 import Encoding, PointCloud

from bhg3d_ros import Pipeline
from bhg3d_ros.sources.files import read_file

POINTS = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
BOX = trimesh.creation.box((1.0, 2.0, 3.0))
EXPECTED_CAUSES = {
    "ascii_empty.pcd": "empty",
    "ascii_invalid_header.pcd": "no DATA line",
    "ascii_with_empty_points.pcd": "no points",
    "brisk_descriptors_gt.pcd": "expected the fields x, y and z",
}
CLOUD_WRITERS = {
    "ascii.pcd": lambda path: PointCloud.from_xyz_points(POINTS).save(path, Encoding.ASCII),
    "binary.pcd": lambda path: PointCloud.from_xyz_points(POINTS).save(path, Encoding.BINARY),
    "binary.ply": lambda path: trimesh.PointCloud(POINTS).export(path),
    "ascii.ply": lambda path: trimesh.PointCloud(POINTS).export(path, encoding="ascii"),
    "binary.npy": lambda path: np.save(path, POINTS),
    "ascii.xyz": lambda path: np.savetxt(path, POINTS),
}
MESH_WRITERS = {
    **dict.fromkeys(("binary.ply", "binary.stl", "ascii.off", "ascii.obj"), BOX.export),
    "ascii.ply": lambda path: BOX.export(path, encoding="ascii"),
    "ascii.stl": lambda path: BOX.export(path, "stl_ascii"),
}

FILE_WRITERS = [*CLOUD_WRITERS.items(), *MESH_WRITERS.items()]


def create_windows_copy(path):
    """Return a copy of `path` with an upper-case name, and with CRLF line endings if it is text."""
    copy_path = path.with_name(f"MY {path.name.upper()}")
    copy_path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n" if "ascii" in path.name else b"\n"))
    return copy_path


@pytest.mark.parametrize("name", CLOUD_WRITERS)
def test_read_file_returns_stored_points_for_each_format(tmp_path, name):
    CLOUD_WRITERS[name](tmp_path / name)
    for path in (tmp_path / name, create_windows_copy(tmp_path / name)):
        cloud = read_file(path)
        np.testing.assert_allclose(cloud.points, POINTS, atol=1e-6)
        assert cloud.normals is None
        assert cloud.viewpoint is None


@pytest.mark.parametrize("name", MESH_WRITERS)
def test_read_file_samples_meshes_by_area_deterministically(tmp_path, name):
    MESH_WRITERS[name](tmp_path / name)
    points, normals = read_file(tmp_path / name)[:2]
    np.testing.assert_allclose((points * normals).sum(axis=1), np.abs(normals) @ (0.5, 1.0, 1.5))
    np.testing.assert_allclose(np.abs(normals).mean(axis=0), np.array([6, 3, 2]) / 11, atol=0.02)
    np.testing.assert_array_equal(read_file(create_windows_copy(tmp_path / name)).points, points)


@pytest.mark.parametrize(
    ("name", "write"), [(name, write) for name, write in FILE_WRITERS if not name.endswith((".xyz", ".obj"))]
)
def test_read_file_rejects_file_truncated_at_any_offset(tmp_path, capfd, name, write):
    path = tmp_path / name
    write(path)
    content = path.read_bytes()
    for byte_count in np.linspace(0, len(content) - 40, 60).astype(int):
        path.write_bytes(content[:byte_count])
        with pytest.raises(ValueError, match=rf"^.*{name}: .+$"):
            read_file(path)
    assert capfd.readouterr() == ("", "")


def test_read_file_rejects_pickled_npy(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(ValueError, match=r"a\.npy.*real numbers; got object"):
        read_file(tmp_path / "a.npy")


def test_read_file_matches_open3d_on_real_files(data):
    open3d = pytest.importorskip("open3d")
    for path in sorted((data / "formats").glob("*/*.p[cl][dy]")):
        if path.name in EXPECTED_CAUSES:
            with pytest.raises(ValueError, match=f"{path.name}.*{EXPECTED_CAUSES[path.name]}"):
                read_file(path)
        elif b"element face" in path.read_bytes()[:1000]:
            ray_caster = open3d.t.geometry.RaycastingScene()
            ray_caster.add_triangles(open3d.t.io.read_triangle_mesh(str(path)))
            points = read_file(path).points.astype(np.float32)
            assert ray_caster.compute_distance(points).numpy().max() < 1e-4 * np.ptp(points), path
        else:
            reference = open3d.io.read_point_cloud(str(path))
            expected_arrays = (reference.points, reference.normals, 255 * np.array(reference.colors))
            for actual, expected in zip(read_file(path), expected_arrays, strict=False):
                actual = np.empty((0, 3)) if actual is None else actual.reshape(-1, 3)
                np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-7, err_msg=path.name)


def test_read_file_validates_decompressed_size_of_pcd(tmp_path):
    path = tmp_path / "a.pcd"
    PointCloud.from_xyz_points(POINTS.round()).save(path, Encoding.BINARY_COMPRESSED)
    np.testing.assert_array_equal(read_file(path).points, POINTS.round())
    path.write_bytes(path.read_bytes().replace(b"POINTS 60", b"POINTS 50"))
    with pytest.raises(ValueError, match="declares 600 bytes after decompression; got 720"):
        read_file(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    ("name", "write"), [(name, write) for name, write in FILE_WRITERS if "ascii" in name]
)
def test_read_file_decodes_unicode_encodings(tmp_path, encoding, name, write):
    path = tmp_path / name
    write(path)
    expected_points = read_file(path).points
    path.write_text(path.read_text(), encoding, newline="\r\n")
    np.testing.assert_array_equal(read_file(path).points, expected_points)


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize("has_normals", [True, False])
def test_read_file_returns_vertices_of_realsense_sdk_export(tmp_path, is_binary, has_normals):
    exporter = rs.save_to_ply(str(tmp_path / "a.ply"))
    exporter.set_option(rs.save_to_ply.option_ply_binary, is_binary)
    exporter.set_option(rs.save_to_ply.option_ply_normals, has_normals)
    camera = SoftwareCamera()
    queue = rs.frame_queue(1)
    camera.sensor.open(camera.profiles[30])
    camera.sensor.start(queue)
    camera.send_frame()
    exporter.process(queue.wait_for_frame())
    camera.sensor.stop()
    camera.sensor.close()
    cloud = read_file(tmp_path / "a.ply")
    expected_points = deproject_reference(DEPTH_IMAGE * 1e-4).reshape(-1, 3) * (1, -1, -1)
    np.testing.assert_allclose(cloud.points, expected_points, atol=1e-6)
    assert cloud.is_camera_view
    assert (cloud.normals is not None) == has_normals


@pytest.mark.parametrize(
    ("name", "point_count"), [("viewer_mesh_of_scene.ply", 8417), ("viewer_ascii_split_rows.ply", 3767)]
)
def test_process_finds_three_objects_in_viewer_export(data, name, point_count):
    cloud = read_file(data / "failing" / name)
    assert cloud.is_camera_view
    assert cloud.points.shape == (point_count, 3)
    assert len(Pipeline().process(cloud.points).objects) == 3


INTRINSICS = (CAMERA_MATRIX[0, 0], CAMERA_MATRIX[1, 1], CAMERA_MATRIX[0, 2], CAMERA_MATRIX[1, 2])


@pytest.mark.parametrize(("options", "depth_scale"), [({}, 1e-3), ({"depth_scale": 2e-4}, 2e-4)])
def test_read_file_deprojects_depth_png(tmp_path, options, depth_scale):
    depth = 70 * DEPTH_IMAGE * (DEPTH_IMAGE > 450)  # Includes values above the int16 range.
    Image.fromarray(depth).save(tmp_path / "a.png")
    cloud = read_file(tmp_path / "a.png", intrinsics=INTRINSICS, **options)
    np.testing.assert_allclose(cloud.points, deproject_reference(depth * depth_scale), rtol=1e-6, atol=1e-9)
    assert cloud.is_camera_view


@pytest.mark.parametrize(
    ("name", "options", "expected_cause"),
    [
        ("depth.png", {}, "--intrinsics FX FY CX CY"),
        ("depth.png", {"intrinsics": (0, 50, 31, 23)}, "FX and FY above 0"),
        ("depth.png", {"intrinsics": (50, 50, np.nan, 23)}, "must be finite"),
        ("depth.png", {"intrinsics": INTRINSICS, "depth_scale": -1}, "depth scale .* got -1"),
        ("colour.png", {"intrinsics": INTRINSICS}, "'RGB'; expected 16-bit"),
        ("a.npy", {"intrinsics": INTRINSICS}, "only to a depth PNG"),
        ("a.npy", {"depth_scale": 1.0}, "only to a depth PNG"),
    ],
)
def test_read_file_rejects_invalid_depth_options(tmp_path, name, options, expected_cause):
    Image.fromarray(DEPTH_IMAGE).save(tmp_path / "depth.png")
    Image.new("RGB", (8, 8)).save(tmp_path / "colour.png")
    np.save(tmp_path / "a.npy", POINTS)
    with pytest.raises(ValueError, match=f"{name}: .*{expected_cause}"):
        read_file(tmp_path / name, **options)
