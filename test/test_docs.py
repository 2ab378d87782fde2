"""The manual agrees with the code."""

import re

import pytest
from conftest import ROOT

from bhg3d_ros.messages.containers import CONTAINERS_DTYPE, OBJECTS_DTYPE
from bhg3d_ros.messages.optional.typed_objects import OPTIONAL_TOPICS
from bhg3d_ros.messages.output_topics import OUTPUT_TOPICS
from bhg3d_ros.messages.surface_clouds import COMPLETION_DTYPE, OBSTACLES_DTYPE, SEGMENTS_DTYPE, SHAPE_DTYPE
from bhg3d_ros.messages.tables import AXES_DTYPE, PARTS_DTYPE
from bhg3d_ros.ros.decomposition.node_status import State
from tools.parameter_tables import PAGE_PATH, replace_parameter_tables

PAGE_PATHS = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def read_anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_ros_reference_lists_every_parameter():
    page = PAGE_PATH.read_text()
    assert page == replace_parameter_tables(page), "run `make docs`"


def test_ros_reference_lists_every_topic_field_and_state():
    dtypes = (SEGMENTS_DTYPE, COMPLETION_DTYPE, SHAPE_DTYPE, OBSTACLES_DTYPE, PARTS_DTYPE, AXES_DTYPE)
    dtypes += (OBJECTS_DTYPE, CONTAINERS_DTYPE)
    names = [f"~/{output.name}" for output in (*OUTPUT_TOPICS, *OPTIONAL_TOPICS)] + [
        state.value for state in State
    ]
    names += [" ".join(dtype.names) for dtype in dtypes]
    names += [
        "~/capture",
        "~/clear_world",
        "~/next_view",
        "/clicked_point",
        "robot_description",
        "instance_mask",
    ]
    assert [name for name in names if f"`{name}`" not in PAGE_PATH.read_text()] == []


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_links_and_module_names_exist(page_path):
    page = page_path.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page):
        target_path = page_path.parent / target if target else page_path
        assert target_path.exists(), target
        assert not anchor or anchor in read_anchors(target_path), f"{target}#{anchor}"
    module_paths = [f"/{path.relative_to(ROOT)}" for path in ROOT.glob("[a-z]*/**/*.py")]
    for name in re.findall(r"`([\w/]+\.py)`", page):
        assert name == "setup.py" or any(path.endswith(f"/{name}") for path in module_paths), name
