"""Clouds as text tables: delimiters, headings, index columns and invalid rows."""

import numpy as np
import pytest

from bhg3d_ros.sources.files import read_file

RNG = np.random.default_rng(0)
POINTS = RNG.uniform(-0.1, 0.1, (200, 3)).round(5)
NORMALS = POINTS / np.linalg.norm(POINTS, axis=1, keepdims=True)
INDEX = np.arange(len(POINTS))
INTENSITY = RNG.uniform(0, 1, len(POINTS))
MILLIMETRES = np.rint(1000 * POINTS)


def format_rows(row_format, points=POINTS):
    """Return one line for each of `points`. `row_format` may use i, x, y, z, nx, ny and nz."""
    return "".join(
        row_format.format(i=index, x=x, y=y, z=z, nx=nx, ny=ny, nz=nz) + "\n"
        for index, ((x, y, z), (nx, ny, nz)) in enumerate(zip(points, NORMALS, strict=True))
    )


def read_text(tmp_path, text, extension="csv", encoding="utf-8"):
    path = tmp_path / f"a.{extension}"
    path.write_text(text, encoding)
    return read_file(path)


def read_columns(tmp_path, *columns):
    np.savetxt(tmp_path / "a.xyz", np.column_stack(columns), "%.10g")
    return read_file(tmp_path / "a.xyz")


@pytest.mark.parametrize("extension", ["xyz", "xyzn", "csv", "txt", "asc", "pts"])
def test_read_file_reads_points_and_normals_for_each_extension(tmp_path, extension):
    cloud = read_text(tmp_path, format_rows("{x} {y} {z} {nx} {ny} {nz}"), extension)
    np.testing.assert_array_equal(cloud.points, POINTS)
    np.testing.assert_array_equal(cloud.normals, NORMALS)
    assert not cloud.is_camera_view


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize(
    ("heading", "row_format"),
    [
        ("Point ID,X,Y,Z", "{i},{x},{y},{z}"),
        ("Point ID X Y Z", "{i} {x} {y} {z}"),
        ("Point ID\tX\tY\tZ", "Point {i}\t{x}\t{y}\t{z}"),
        ("id,x_m,y_m,z_m", "{i},{x},{y},{z}"),
        ("index,Z [mm],Y [mm],X [mm]", "{i},{z},{y},{x}"),
        ("No. X [mm] Y [mm] Z [mm]", "{i} {x} {y} {z}"),
        ("//X Y Z", "{x} {y} {z}"),
        ("//X,Y,Z,Scalar field\n200", "{x},{y},{z},{i}"),
        ("# t x y z", "{i}.5 {x} {y} {z}"),
        ("Columns: z y x", "{z} {y} {x}"),
        (
            "%time,orientation.x,orientation.y,orientation.z,position.x,position.y,position.z",
            "{i},1,2,3,{x},{y},{z}",
        ),
        ('"","Points:X","Points:Y","Points:Z"', '"{i}","{x}","{y}","{z}"'),
        ("frame,PosX,PosY,PosZ", "7,{x},{y},{z}"),
        ("name,x,y,z", '"corner, {i}",{x},{y},{z}'),
        ("x,y,z,note", "{x},{y},{z},"),
        ("Scan 3\nOrigin,1,2,3,4\n\nid,x,y,z\n,m,m,m", "{i},{x},{y},{z}"),
        ("sep=;\nx;y;z;", "{x};{y};{z};"),
        ("2024 scan of part 3", "{x} {y} {z} left edge"),
        ("0,1,2", "{x},{y},{z}"),
        ("", "P{i} {x} {y} {z}"),
        ("", "{x} {y} {z}\t255\t0\t0"),
        ("", "{x} | {y} | {z} # comment"),
    ],
)
def test_read_file_selects_coordinate_columns(tmp_path, heading, row_format, scale):
    cloud = read_text(tmp_path, f"{heading}\n{format_rows(row_format, scale * POINTS)}")
    np.testing.assert_array_equal(cloud.points, scale * POINTS)
    assert cloud.normals is None


@pytest.mark.parametrize("names", ["nx,ny,nz", "normal_x,normal_y,normal_z", "a,b,c"])
def test_read_file_selects_normal_columns(tmp_path, names):
    cloud = read_text(tmp_path, f"{names},x,y,z\n" + format_rows("{nx},{ny},{nz},{x},{y},{z}"))
    np.testing.assert_array_equal(cloud.points, POINTS)
    np.testing.assert_array_equal(cloud.normals, NORMALS)


@pytest.mark.parametrize("row_format", ["{x};{y};{z}", "{x} {y} {z}", "{x}\t{y}\t{z}", '"{x}","{y}","{z}"'])
@pytest.mark.parametrize(
    "points", [POINTS, (1000 * POINTS + 300.001).round(3)], ids=["metres", "millimetres"]
)
def test_read_file_converts_decimal_commas(tmp_path, row_format, points):
    cloud = read_text(tmp_path, format_rows(row_format, points).replace(".", ","))
    np.testing.assert_array_equal(cloud.points, points)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_read_file_decodes_spreadsheet_exports(tmp_path, encoding, newline):
    text = "Größe\tZ (µm)\tY (µm)\tX (µm)\n" + format_rows("é{i}\t{z}\t{y}\t{x}")
    cloud = read_text(tmp_path, text.replace("\n", newline), "txt", encoding)
    np.testing.assert_array_equal(cloud.points, POINTS)


@pytest.mark.parametrize("index", [INDEX, INDEX + 1, 1000 + 7 * INDEX])
@pytest.mark.parametrize("has_normals", [False, True])
def test_read_file_drops_unnamed_index_column(tmp_path, index, has_normals):
    cloud = read_columns(tmp_path, index, POINTS, NORMALS[:, : 3 * has_normals])
    np.testing.assert_array_equal(cloud.points, POINTS)
    assert (cloud.normals is not None) == has_normals


@pytest.mark.parametrize(
    "columns",
    [
        (INDEX, MILLIMETRES),
        (RNG.permutation(INDEX), POINTS),
        (INDEX // 100, POINTS),
        (INDEX // 20, INDEX % 20, POINTS),
    ],
    ids=["index of the coordinates' range", "shuffled index", "label", "pixel coordinates"],
)
def test_read_file_rejects_ambiguous_first_column(tmp_path, columns):
    with pytest.raises(ValueError, match=r"first column .* add a heading"):
        read_columns(tmp_path, *columns)


@pytest.mark.parametrize(
    "columns",
    [
        (INDEX, POINTS[:, 1:]),
        (INDEX, POINTS[:, 1:], NORMALS),
        (MILLIMETRES, INTENSITY),
        (MILLIMETRES, RNG.integers(0, 256, POINTS.shape)),
        (MILLIMETRES[:, 0], 1000 * POINTS[:, 1:], INTENSITY),
        (INDEX // 20, INDEX % 20, POINTS[:, 2], INTENSITY),
    ],
    ids=["three columns", "normals", "intensity", "colours", "only x is integer", "height map"],
)
def test_read_file_keeps_integer_x_column(tmp_path, columns):
    np.testing.assert_allclose(read_columns(tmp_path, *columns).points, np.column_stack(columns)[:, :3])


def test_read_file_joins_pts_blocks_and_validates_counts(tmp_path):
    block = format_rows("{i} {y} {z} -1024 120 130 140")
    cloud = read_text(tmp_path, f"200\n{block}0\n200\n{block}", "pts")
    np.testing.assert_array_equal(cloud.points, np.tile(np.column_stack([INDEX, POINTS[:, 1:]]), (2, 1)))
    with pytest.raises(ValueError, match="declares 201 points; got 200"):
        read_text(tmp_path, f"200\n{block}201\n{block}", "pts")


ROWS = format_rows("{x},{y},{z}")


@pytest.mark.parametrize(
    ("text", "expected_cause"),
    [
        (f"x,y,z\n\nn/a,1,2\n{ROWS}", "line 3 is 'n/a,1,2'.*write nan"),
        (f"{ROWS}1,,2\n{ROWS}", "line 201 is '1,,2'.*write nan"),
        (f"{ROWS}#DIV/0!,1,2\n{ROWS}", "line 201 .*write nan"),
        (f"{ROWS}1,2\n{ROWS}", "line 201 .*expected 3 columns, got 2"),
        (f"{ROWS}1,5,2,3\n", "line 201 .*expected 3 columns, got 4"),
        (format_rows("(0.{i}),{y},{z},1"), "line 1 .*plain numbers"),
        ("name,x,y,z\n" + format_rows("P{i},{x},{y},{z}") + "Total,1,2,3\n", "line 202 .*summary row"),
        (f"id,x,y\n{ROWS}", "line 1 .*no column is named z"),
        (f"id,x,y,z\n{ROWS}", "line 1 .*names 4 columns, but the rows have 3"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 1 .*names 3 columns, but the rows have 6"),
        ("x1,y1,z1,x2,y2,z2\n1,2,3,4,5,6\n", "line 1 .*'x1' or 'x2'"),
        ("12;-345;1,234\n13;-340;1,250\n", "line 1 .*'1,234' could be a decimal mark or a thousands"),
        ("12.5;3.5;1,234.5\n", "line 1 .*thousands"),
        ("x,y,z\n", "no rows of numbers"),
        ("1 2\n3 4\n", "at least 3 columns"),
    ],
    ids=lambda value: value[:24],
)
def test_read_file_names_invalid_line(tmp_path, text, expected_cause):
    with pytest.raises(ValueError, match=expected_cause):
        read_text(tmp_path, text)


@pytest.mark.parametrize(
    "name",
    [
        "id_column_read_as_x.xyz",
        "name_column_refused.xyz",
        "csv_extension_refused.csv",
        "txt_extension_refused.txt",
        "pts_extension_refused.pts",
    ],
)
def test_read_file_reads_can_samples(data, name):
    points = read_file(data / "failing" / name).points
    assert points.shape == (1500, 3) and points[0].tolist() == [-0.01914, -0.02304, 0.11424]
    assert np.ptp(points[:, 2]) == pytest.approx(0.12)
