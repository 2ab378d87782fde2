import os
import sys
from glob import glob
from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

NAME = "bhg3d_ros"
MANIFEST = ElementTree.parse("package.xml")
ROS_PROGRAMS = ("decomposition_node", "source_node", "grasp_node", "await_node", "describe_recording")
# Libraries that are imported on use are asked for only where they have wheels.
BAGS = ("lz4", "mcap>=1.2.1", "rosbags>=0.11", "zstandard")
LINUX_PC = "sys_platform == 'linux' and platform_machine == 'x86_64'"

# Scripts name the Python that installed them. A plain `colcon build` runs the system's, which lacks numba.
ENVIRONMENT = Path(__file__).resolve().parent / ".venv" / os.environ.get("ROS_DISTRO", "wheels")
IS_VIRTUAL = (Path(sys.executable).parents[1] / "pyvenv.cfg").exists()  # colcon overwrites sys.prefix.
if (ENVIRONMENT / "ready").exists() and not IS_VIRTUAL:
    sys.executable = str(ENVIRONMENT / "bin" / "python")

setup(
    name=NAME,
    **{key: MANIFEST.findtext(key) for key in ("version", "description", "maintainer", "license")},
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={NAME: ["*/*.npz", "*/*.xml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", [*glob("config/*.yaml"), f"{NAME}/ros/fastdds.xml"]),
        (f"share/{NAME}/rviz", glob("rviz/*.rviz")),
    ],
    python_requires=">=3.10",
    install_requires=[
        *("matplotlib>=3.8", "numpy>=1.26", "pyyaml", "scipy>=1.11.1", "tqdm"),
        "numba>=0.60,<0.69",  # numba_internals.py uses interfaces that may change with any release.
        *("pillow", "pydantic", "pypcd4"),
        *("pycollada", "trimesh>=4.6", "urdfdom-py"),  # For a robot's description and its meshes.
        "threadpoolctl>=3.5",  # Earlier releases do not detect the OpenBLAS of NumPy 2.
        *(f"{name}; platform_machine in 'x86_64 aarch64 arm64 AMD64'" for name in BAGS),
        *(f"{name}; {LINUX_PC} and python_version < '3.15'" for name in ("open3d-cpu", "pyrealsense2")),
    ],
    extras_require={
        "dev": [
            *("colcon-bash", "colcon-core", "colcon-package-selection", "colcon-ros"),
            *(
                "coverage>=7.6.1",
                "hypothesis",
                "mypy",
                "opencv-python-headless",
                "psutil",
                "pybullet",
                "pytest>=7",
                "ruff",
            ),
            "types-PyYAML",
        ],
        "training": ["opencv-python-headless", "pybullet", "torch"],
    },
    entry_points={
        "console_scripts": [
            f"bhg3d = {NAME}.cli.main:main",
            *(f"{name} = {NAME}.ros.{name}:main" for name in ROS_PROGRAMS),
        ]
    },
    zip_safe=False,
)
