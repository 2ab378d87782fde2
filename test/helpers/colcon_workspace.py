"""A colcon workspace that contains a copy of the checkout."""

import shutil
import subprocess
import sys

from conftest import ROOT


def copy_checkout(workspace_directory):
    """Copy the sources, without build outputs, into `workspace_directory`/src. Return the copy's path."""
    ignore = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "install", "log")
    return shutil.copytree(ROOT, workspace_directory / "src" / "bhg3d_ros", ignore=ignore)


def build_workspace(workspace_directory):
    """Return the install prefix of a colcon build in `workspace_directory`."""
    copy_checkout(workspace_directory)
    subprocess.run([sys.executable, "-m", "colcon", "build"], cwd=workspace_directory, check=True)
    return workspace_directory / "install"


def build_sourced_command(install_prefix, command):
    """Return arguments that run the shell `command` outside the checkout, with `install_prefix` sourced."""
    return ["bash", "-c", f"source {install_prefix}/setup.bash && cd / && exec {command}"]
