"""The package as colcon and pip install it."""

import os
import signal
import subprocess
import sys
from zipfile import ZipFile

import pytest
from colcon_workspace import build_sourced_command, build_workspace, copy_checkout
from conftest import ROOT

from bhg3d_ros import Config
from bhg3d_ros.ros.common.result_subscriber import open_subscriber

INDEX_ENTRY = "share/ament_index/resource_index/packages/bhg3d_ros"


def list_checkout_files(*patterns):
    """Return the matching paths, relative to the checkout."""
    paths = [path.relative_to(ROOT) for pattern in patterns for path in ROOT.glob(pattern) if path.is_file()]
    return [str(path) for path in paths if "__pycache__" not in path.parts]


def find_missing_files(modules, prefix):
    """Return what an install lacks. `modules` contains its Python package, and `prefix` contains share/."""
    data_files = list_checkout_files("package.xml", "launch/*", "config/*", "rviz/*")
    expected_paths = [prefix / INDEX_ENTRY, *(prefix / "share/bhg3d_ros" / name for name in data_files)]
    return [
        path
        for path in expected_paths + [modules / name for name in list_checkout_files("bhg3d_ros/**/*")]
        if not path.exists()
    ]


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    return build_workspace(tmp_path_factory.mktemp("workspace"))


def test_colcon_installs_every_file(install):
    (modules,) = install.glob("bhg3d_ros/**/*-packages")
    assert find_missing_files(modules, install / "bhg3d_ros") == []


def test_wheel_contains_every_file(tmp_path):
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", copy_checkout(tmp_path)]
    subprocess.run(command, cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "wheel")
    (prefix,) = tmp_path.glob("wheel/*.data/data")
    assert find_missing_files(tmp_path / "wheel", prefix) == []


@pytest.mark.parametrize("options", [[], ["--symlink-install"]], ids=["copied", "linked"])
def test_system_colcon_writes_virtual_environment_python_into_scripts(tmp_path, options):
    environment = copy_checkout(tmp_path) / ".venv" / os.environ.get("ROS_DISTRO", "wheels")
    (environment / "bin").mkdir(parents=True)
    (environment / "bin/python").symlink_to(sys.executable)
    (environment / "ready").touch()
    command = [os.path.realpath(sys.executable), "-m", "colcon", "build", *options]
    colcon_environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(command, cwd=tmp_path, env=colcon_environment, check=True)
    scripts = (tmp_path / "install/bhg3d_ros/lib/bhg3d_ros").iterdir()
    assert {script.read_text().splitlines()[0] for script in scripts} == {f"#!{environment}/bin/python"}


@pytest.mark.parametrize("node", ["decomposition_node", "source_node", "grasp_node"])
def test_installed_nodes_start(install, node):
    script = install / "bhg3d_ros/lib/bhg3d_ros" / node
    command = build_sourced_command(install, f"{script} --ros-args -r __ns:=/installed")
    with subprocess.Popen(command) as process, open_subscriber({}) as listener:
        try:
            nodes = listener.node.get_node_names_and_namespaces
            listener.wait_until(lambda: "/installed" in dict(nodes()).values(), node)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_default_parameter_file_equals_default_config():
    assert Config.load(ROOT / "config" / "default.yaml") == Config()
