"""Hand-written XYZ, PCD, PLY, OFF, OBJ and STL files: valid syntax variants, and specific corruptions."""

import numpy as np
import pytest

from bhg3d_ros.sources.files import read_file

POINTS = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
# The OBJ vertices of two triangles, at z = 0 and z = 5.
LOWER_VERTICES = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"
UPPER_VERTICES = "v 0 0 5\nv 1 0 5\nv 0 1 5\n"
VERTEX_ROWS = (LOWER_VERTICES + UPPER_VERTICES).replace("v ", "")
PLY_VERTEX_HEADER = (
    "ply\nformat ascii 1.0\nelement vertex 6\nproperty float x\nproperty float y\nproperty float z\n"
)
PLY_FACE_HEADER = "element face 2\nproperty list uchar int vertex_indices\nend_header\n"
PCD_HEADER = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 6\nHEIGHT 1\nPOINTS 6\nDATA ascii"
PCD_TEXT = f"{PCD_HEADER}\n{VERTEX_ROWS}"
STL_SOLID_TEMPLATE = "solid a\nfacet normal 0 0 1\nouter loop\n{}endloop\nendfacet\nendsolid a\n"
STL_TEXT = "".join(
    STL_SOLID_TEMPLATE.format(vertices.replace("v", "vertex"))
    for vertices in (LOWER_VERTICES, UPPER_VERTICES)
)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1 2 3\n\n4\t5  6 \n",
        "2\n1, 2, 3\n4, 5, 6\n",
        "A scan\nid;Z (m);Y (m);X (m)\n0;3;2;1\n;;;\n1;6;5;4\n",
        ",x,y,z\n0,1,2,3\n1,4,5,6\n",
        "//X Y Z R G B\n1 2 3 255 0 0\n4 5 6 0 9 0\n",
    ],
)
def test_read_file_reads_xyz_variants(tmp_path, text):
    (tmp_path / "a.xyz").write_text(text, "utf-8")
    cloud = read_file(tmp_path / "a.xyz")
    assert cloud.points.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert cloud.normals is None


def test_read_file_reads_ordered_pcd_with_colours_and_viewpoint(tmp_path):
    header = "FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F U\nCOUNT 1 1 1 1\nWIDTH 3\nHEIGHT 2\n"
    rows = "".join(f"{index} 0 1 {0x102030}\n" for index in range(6))
    (tmp_path / "a.pcd").write_text(f"{header}VIEWPOINT 1 2 3 1 0 0 0\nPOINTS 6\nDATA ascii\n{rows}")
    cloud = read_file(tmp_path / "a.pcd")
    assert cloud.points[..., 0].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (cloud.colours == (16, 32, 48)).all()
    assert cloud.viewpoint.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.obj", "mtllib missing.mtl\n{v}vt 0 0\nusemtl a\nf 1/1 2/1 3/1 4/1\no b\nusemtl b\nf 2 5 3\n"),
        ("a.off", "OFF5 2 0\n# a comment\n{rows}4 0 1 2 3\n3 1 4 2 255 0 0\n"),
        ("a.ply", "{ply}{rows}4 0 1 2 3\n3 1 4 2\n"),
    ],
)
def test_read_file_samples_mesh_with_quads_and_triangles(tmp_path, name, text):
    rows = ["0 0 0\n", "1 0 0\n", "1 1 0\n", "0 1 0\n", "2 0 0\n"]
    ply_header = "ply\nformat ascii 1.0\nelement vertex 5\n" + "".join(
        f"property float {axis}\n" for axis in "xyz"
    )
    ply_header += "element face 2\nproperty list uchar int vertex_index\nend_header\n"
    (tmp_path / name).write_text(text.format(v="v " + "v ".join(rows), rows="".join(rows), ply=ply_header))
    cloud = read_file(tmp_path / name)
    assert (cloud.points[:, 0] > 1).mean() == pytest.approx(1 / 3, abs=0.02)
    np.testing.assert_allclose(cloud.normals[:, 2], 1)


def test_read_file_reads_pcl_ply_with_camera_element(tmp_path):
    header = "ply\nformat binary_little_endian 1.0\nelement vertex 60\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz")
    header += "element face 0\nelement camera 1\nproperty float view_px\nproperty float view_py\nend_header\n"
    (tmp_path / "a.ply").write_bytes(header.encode() + POINTS.tobytes() + bytes(8))
    np.testing.assert_array_equal(read_file(tmp_path / "a.ply").points, POINTS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("relative.obj", f"{LOWER_VERTICES}f -3 -2 -1\n{UPPER_VERTICES}f -3 -2 -1"),
        ("tabs.obj", LOWER_VERTICES.replace(" ", "\t") + f"{UPPER_VERTICES}f 1 2 3\nf\t4 5 6\n"),
        ("indented.obj", f"{LOWER_VERTICES}{UPPER_VERTICES}f 1 2 3 # a\nf 4 \\\n5 6\n".replace("v", "  v")),
        ("forms.obj", f"{LOWER_VERTICES}{UPPER_VERTICES}vn 0 0 1\nf 1 2 3\nf 1 2\nf 4//1 5//1 6//1"),
        ("blank.ply", f"{PLY_VERTEX_HEADER}{PLY_FACE_HEADER}\n{VERTEX_ROWS}\n3 0 1 2\n3.0 3.0 4.0 5.0"),
        (
            "flagged.ply",
            PLY_VERTEX_HEADER
            + PLY_FACE_HEADER.replace("2\n", "2\nproperty int flag\n")
            + f"{VERTEX_ROWS}7 3 0 1 2\n7 3 3 4 5\n",
        ),
        ("two.stl", STL_TEXT.replace("facet", "FACET").replace("normal 0", "normal -1.#IND")),
    ],
)
def test_read_file_samples_both_triangles_of_mesh_variants(tmp_path, capfd, name, text):
    (tmp_path / name).write_text(text)
    heights = read_file(tmp_path / name).points[:, 2].round(6)
    assert set(heights) == {0, 5}
    assert heights.mean() == pytest.approx(2.5, abs=0.1)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "text", "expected_cause"),
    [
        ("zero.obj", f"{LOWER_VERTICES}{UPPER_VERTICES}f 0 2 3\n", "vertex index is out of range"),
        ("half.obj", f"{LOWER_VERTICES}{UPPER_VERTICES}f 1.5 2 3\n", "not an integer"),
        ("face.obj", f"{LOWER_VERTICES}{UPPER_VERTICES}f 1 2 3\nf 4 5", "truncated"),
        (
            "corner.obj",
            f"{LOWER_VERTICES}{UPPER_VERTICES}f 1/1/1 2/1/1 3/1/1\nf 4/1/1 5/1/1 6/1/",
            "truncated",
        ),
        ("vertex.obj", f"{LOWER_VERTICES}f 1 2 3\nv 0 0", "truncated"),
        ("far.obj", f"v 1e17 1e17 0\nv {10**17 + 64} 1e17 0\nv 1e17 {10**17 + 64} 0\nf 1 2 3\n", "too small"),
        ("face.off", f"OFF\n6 2 0\n{VERTEX_ROWS}3 0 1 2\n3 3 4", "truncated"),
        ("corners.off", f"OFF\n6 1 0\n{VERTEX_ROWS}4000000000 0 1 2\n", "declares 4000000000 corners"),
        ("face.ply", f"{PLY_VERTEX_HEADER}{PLY_FACE_HEADER}{VERTEX_ROWS}3 0 1 2\n3 3 4", "truncated"),
        ("row.ply", f"{PLY_VERTEX_HEADER}end_header\n{VERTEX_ROWS[:-3]}", "truncated"),
        ("type.ply", f"{PLY_VERTEX_HEADER}property real w\nend_header\n{VERTEX_ROWS}", "'property real w'"),
        ("two.stl", STL_TEXT[:-50], "truncated"),
        ("nan.pcd", f"VIEWPOINT nan 0 0 1 0 0 0\n{PCD_TEXT}", "VIEWPOINT is not finite"),
        ("short.pcd", f"VIEWPOINT 0\n{PCD_TEXT}", "viewpoint line is missing or malformed$"),
    ],
)
def test_read_file_names_cause_of_corruption(tmp_path, name, text, expected_cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}: .*{expected_cause}"):
        read_file(tmp_path / name)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize(("length_type", "length_dtype"), [("uchar", "u1"), ("int", "i4")])
def test_read_file_samples_binary_ply_with_mixed_face_sizes(tmp_path, byte_order, length_type, length_dtype):
    faces = [(0, 1, 2, 3), (1, 4, 2), (0, 3, 5, 6, 7)]  # As many bytes as three quads.
    vertices = [(0, 0), (1, 0), (1, 1), (0, 1), (2, 0), (-1, 1), (-2, 0.5), (-1, 0)]
    encoding = "binary_little_endian" if byte_order == "<" else "binary_big_endian"
    header = PLY_VERTEX_HEADER.replace("ascii", encoding).replace("6", "8")
    header += f"element face 3\nproperty short flag\nproperty list {length_type} int vertex_indices\n"
    header += "property list uchar float texcoord\nend_header\n"
    content = header.encode() + np.pad(vertices, ((0, 0), (0, 1))).astype(f"{byte_order}f4").tobytes()
    for face in faces:
        content += b"\7\7" + np.array(len(face), byte_order + length_dtype).tobytes()
        content += np.array(face, f"{byte_order}i4").tobytes() + bytes([2 * len(face)]) + bytes(8 * len(face))
    path = tmp_path / "a.ply"
    path.write_bytes(content)
    x = read_file(path).points[:, 0]
    assert [(x < 0).mean(), (x > 1).mean()] == pytest.approx([1.5 / 3, 0.5 / 3], abs=0.02)
    for byte_count in range(len(header), len(content)):
        path.write_bytes(content[:byte_count])
        with pytest.raises(ValueError, match="header declares"):
            read_file(path)


@pytest.mark.parametrize("number_format", ["%.6f", "%.18e"])
@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("a.xyz", ""),
        ("a.ply", PLY_VERTEX_HEADER.replace("6", "60") + "end_header"),
        ("a.pcd", PCD_HEADER.replace("6", "60")),
    ],
)
def test_read_file_distinguishes_truncated_last_row_from_missing_newline(
    tmp_path, number_format, name, header
):
    path = tmp_path / name
    np.savetxt(path, POINTS, number_format, header=header, comments="")
    content = path.read_bytes()[:-1]
    path.write_bytes(content)
    np.testing.assert_allclose(read_file(path).points, POINTS, atol=1e-6)
    for byte_count in range(content.rindex(b"\n") + 2, len(content)):
        path.write_bytes(content[:byte_count])
        with pytest.raises(ValueError, match=path.name):
            read_file(path)


@pytest.mark.parametrize("last_row", ["0.25 0.25 0.5", "1 2 3"])
@pytest.mark.parametrize("preceding_row", ["0.25 0.25 0.75\n", "0.250 0.250 0.750\n"])
def test_read_file_accepts_short_last_number_that_is_not_truncated(tmp_path, preceding_row, last_row):
    (tmp_path / "a.xyz").write_text(50 * preceding_row + last_row)
    assert read_file(tmp_path / "a.xyz").points[-1].tolist() == list(map(float, last_row.split()))


@pytest.mark.parametrize(
    ("keyword", "vertex_suffix"),
    [("OFF", ""), ("COFF", " 9 8 7 255"), ("NOFF", " 0 0 1"), ("CNOFF", " 0 0 1 0.5 0.5 0.5 1.0")],
)
def test_read_file_reads_off_variants_with_and_without_faces(tmp_path, keyword, vertex_suffix):
    path = tmp_path / "a.off"
    vertex_rows = VERTEX_ROWS.replace("\n", f"{vertex_suffix}\n")
    path.write_text(f"{keyword}\n6 2 0\n{vertex_rows}3 0 1 2 0.5 0.25 0.75 1.0\n3 3 4 5 255 0 0\n")
    assert set(read_file(path).points[:, 2].round(6)) == {0, 5}
    path.write_text(f"{keyword}\n6 0 0\n{vertex_rows}")
    cloud = read_file(path)
    np.testing.assert_array_equal(cloud.points, np.loadtxt(VERTEX_ROWS.splitlines()))
    np.testing.assert_array_equal(cloud.normals, [[0, 0, 1]] * 6 if "N" in keyword else None)


@pytest.mark.parametrize("normal_count", [0, 1, 6])
def test_read_file_returns_vertices_of_obj_without_faces(tmp_path, normal_count):
    (tmp_path / "a.obj").write_text(
        LOWER_VERTICES + UPPER_VERTICES + normal_count * "vn 0 1 0\n" + "p 1 2 3\n"
    )
    cloud = read_file(tmp_path / "a.obj")
    np.testing.assert_array_equal(cloud.points, np.loadtxt(VERTEX_ROWS.splitlines()))
    np.testing.assert_array_equal(cloud.normals, [[0, 1, 0]] * 6 if normal_count == 6 else None)


@pytest.mark.parametrize(("last_z", "is_camera_view"), [(-6, True), (6, False)])
def test_read_file_joins_split_ply_vertex_lines(tmp_path, last_z, is_camera_view):
    header = PLY_VERTEX_HEADER.replace(
        "element vertex 6", "comment pointcloud saved from Realsense Viewer\nelement vertex 2"
    )
    header += "".join(f"property float32 {name}\n" for name in ("nx", "ny", "nz"))
    header += "".join(f"property uchar {name}\n" for name in ("red", "green", "blue"))
    body = f"1 2 -3 \n0 0 1 \n10 20 30 \n4 5 {last_z} \n0 1 0 \n40 50 60 \n3 0 1 1 \n3 1 0 0 \n"
    (tmp_path / "a.ply").write_text(header + PLY_FACE_HEADER + body)
    cloud = read_file(tmp_path / "a.ply")
    assert cloud.points.tolist() == [[1, 2, -3], [4, 5, last_z]]
    assert cloud.normals.tolist() == [[0, 0, 1], [0, 1, 0]]
    assert cloud.colours.tolist() == [[10, 20, 30], [40, 50, 60]]
    assert cloud.is_camera_view == is_camera_view
