"""Imports follow the layer order, only `ros/` imports ROS, and no import has a side effect."""

import ast
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest
from conftest import ROOT

# Lowest first. A module belongs to its longest prefix here, and imports from that layer and earlier ones.
LAYERS = (
    ("bhg3d_ros.array_types", "bhg3d_ros.config", "bhg3d_ros.limits", "bhg3d_ros.core"),
    ("bhg3d_ros.core.numerics",),
    ("bhg3d_ros.core.geometry",),
    ("bhg3d_ros.core.sensing",),
    ("bhg3d_ros.core.fitting",),
    ("bhg3d_ros.core.grouping",),
    ("bhg3d_ros.core.completion",),
    ("bhg3d_ros.core.parts",),
    ("bhg3d_ros.scene.workspace",),
    ("bhg3d_ros.scene.supports",),
    ("bhg3d_ros.scene.segmentation",),
    ("bhg3d_ros.scene.tracking",),
    ("bhg3d_ros.scene.reuse",),
    ("bhg3d_ros.scene",),
    ("bhg3d_ros.pipeline",),
    ("bhg3d_ros.world",),
    ("bhg3d_ros.grasping", "bhg3d_ros.grasping.collisions", "bhg3d_ros.grasping.scoring"),
    ("bhg3d_ros.picking",),
    ("bhg3d_ros",),
    ("bhg3d_ros.messages.codecs",),
    ("bhg3d_ros.messages",),
    ("bhg3d_ros.messages.optional",),
    ("bhg3d_ros.sources.formats",),
    ("bhg3d_ros.sources.bags",),
    ("bhg3d_ros.sources.simulation",),
    ("bhg3d_ros.sources",),
    ("bhg3d_ros.ros.common",),
    ("bhg3d_ros.ros.decomposition", "bhg3d_ros.ros.playback"),
    ("bhg3d_ros.ros.picking",),
    ("bhg3d_ros.ros",),
    ("bhg3d_ros.cli.export",),
    ("bhg3d_ros.cli.plotting",),
    ("bhg3d_ros.cli",),
    ("evaluation",),
    ("evaluation.workcells",),
    ("evaluation.clutter_removal", "evaluation.roles"),
    (
        "training",
        "training.networks",
        "training.workcells",
        "training.segmentation",
        "training.shapes",
        "training.grasping",
        "training.parts",
        "training.role_data",
    ),
    ("benchmarks.harness",),
    ("benchmarks", "demo", "tools"),
)
LAYER_INDICES = {prefix: index for index, prefixes in enumerate(LAYERS) for prefix in prefixes}
ROS_MODULE = re.compile(
    r"(rcl|rmw|tf2|ament|launch|ros2|rosidl|rosbag2|message_filters).*|.*_(msgs|srvs|interfaces).*"
)
MODULE_PATHS = sorted(
    path.relative_to(ROOT)
    for name in LAYER_INDICES
    if "." not in name
    for path in (ROOT / name).rglob("*.py")
)
IMPORT_SCRIPT = """
import importlib, os, signal, sys, threading
import matplotlib, numba, numpy

def capture_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    plot_settings = dict.copy(matplotlib.rcParams)
    return dict(os.environ), handlers, threading.active_count(), numpy.geterr(), plot_settings

expected_state = capture_state()
for name in sys.argv[1:]:
    importlib.import_module(name)
    assert capture_state() == expected_state, name
"""


def find_layer_index(name):
    """Return the layer of the dotted `name`, or None if it is outside the project."""
    prefixes = [prefix for prefix in LAYER_INDICES if f"{name}.".startswith(f"{prefix}.")]
    return LAYER_INDICES[max(prefixes, key=len)] if prefixes else None


def iterate_imported_names(source, package):
    """Yield the dotted name of all that `source` imports, within functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def get_module_name(path):
    return ".".join(path.with_suffix("").parts).removesuffix(".__init__")


def is_import_allowed(importer, name):
    layer_index = find_layer_index(name)
    if layer_index is not None:
        return layer_index <= find_layer_index(importer)
    may_import_ros = importer.startswith("bhg3d_ros.ros.") or not importer.startswith("bhg3d_ros")
    return may_import_ros or not ROS_MODULE.fullmatch(name.partition(".")[0])


def find_forbidden_imports(path, source):
    """`path` is relative to the repository's root."""
    names = iterate_imported_names(source, ".".join(path.parent.parts))
    return [f"{path}: {name}" for name in names if not is_import_allowed(get_module_name(path), name)]


def test_imports_follow_layer_order():
    assert MODULE_PATHS
    assert [
        line for path in MODULE_PATHS for line in find_forbidden_imports(path, (ROOT / path).read_text())
    ] == []


def test_every_package_has_a_layer():
    packages = {get_module_name(path) for path in MODULE_PATHS if path.name == "__init__.py"}
    assert packages - LAYER_INDICES.keys() == {"benchmarks.fuzz"}


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("bhg3d_ros/core/fitting/tube.py", "from bhg3d_ros.scene.result import Scene"),
        ("bhg3d_ros/core/fitting/tube.py", "from ..grouping import hierarchy"),
        ("bhg3d_ros/scene/result.py", "from bhg3d_ros import Pipeline"),
        ("bhg3d_ros/pipeline.py", "def load_codec():\n    import bhg3d_ros.messages.codecs.point_cloud"),
        ("bhg3d_ros/ros/common/node_runner.py", "from bhg3d_ros import cli"),
        ("bhg3d_ros/messages/tables.py", "from sensor_msgs.msg import PointCloud2"),
        ("bhg3d_ros/cli/run.py", "import rclpy"),
        ("bhg3d_ros/sources/files.py", "from evaluation import recorded_frames"),
        ("training/objects.py", "from benchmarks.scene import main"),
        ("evaluation/shape_datasets.py", "import training.merge"),
    ],
)
def test_find_forbidden_imports_reports_violation(path, source):
    assert len(find_forbidden_imports(Path(path), source)) == 1


def test_importing_package_modules_changes_no_process_state(monkeypatch):
    # An earlier test's import of threadpoolctl sets this, which would hide the same effect in the child.
    monkeypatch.delenv("KMP_DUPLICATE_LIB_OK", raising=False)
    # launch_helpers needs `launch`, which no wheel provides.
    paths = [path for path in MODULE_PATHS if path.parts[0] == "bhg3d_ros" and path.stem != "launch_helpers"]
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT, *map(get_module_name, paths)], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    "name",
    ["config", "core.sensing.frame", "grasping.gripper", "ros.environment", "cli.main"],
)
def test_module_without_kernels_does_not_import_numba(name):
    script = f"import sys, bhg3d_ros.{name}; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
