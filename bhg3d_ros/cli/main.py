"""The bhg3d command: argument parsing and error reporting.

Slow imports such as NumPy and numba are deferred until the arguments are parsed, so `--help` is fast.
"""

import argparse
import atexit
import gc
import math
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from bhg3d_ros.cli.console import guard_standard_streams
from bhg3d_ros.cli.signals import interrupt_on_signals
from bhg3d_ros.core.role_names import ROLES

_EXIT_SUCCESS = 0
_EXIT_ERROR = 1
_EXIT_USAGE_ERROR = 2
_EXIT_INTERRUPTED = 130


class _OneLineErrorParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_EXIT_USAGE_ERROR, f"bhg3d: error: {message}; see '{self.prog} --help'\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, by default `sys.argv[1:]`, and return its exit status."""
    with guard_standard_streams() as stdout, interrupt_on_signals():
        try:
            arguments = create_parser().parse_args(argv)
            atexit.register(gc.freeze)  # Garbage collection of numba's objects at exit would take 0.3 s.
            if arguments.command == "compile":
                from bhg3d_ros.cli.compile import compile_kernels

                compile_kernels()
            else:
                from bhg3d_ros.cli.run import run_command

                run_command(arguments)
            if stdout.error is not None and not isinstance(stdout.error, BrokenPipeError):
                raise OSError(f"standard output: {stdout.error.strerror}; every output file was saved")
        except KeyboardInterrupt:
            print("bhg3d: interrupted", file=sys.stderr)
            return _EXIT_INTERRUPTED
        except (OSError, ValueError, ImportError) as error:
            print("bhg3d: error:", *_describe_error(error).split(), file=sys.stderr)  # Always one line.
            return _EXIT_ERROR
    return _EXIT_SUCCESS


def create_parser() -> argparse.ArgumentParser:
    """Return the parser of `bhg3d` and its subcommands."""
    description = "Split a shape, or the objects in a frame or a recording, into parts."
    parser = _OneLineErrorParser(
        prog="bhg3d", description=description, epilog="Example: bhg3d run mug.ply --picture mug.png"
    )
    subcommands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    run_parser = subcommands.add_parser(
        "run",
        help="print the objects and parts of a file or recording, and save them",
        description=description,
    )
    # Before Python 3.14, argparse parses -1e-3 as an option.
    run_parser._negative_number_matcher = re.compile(r"-\.?\d")
    _add_input_arguments(run_parser)
    _add_sensor_arguments(run_parser)
    _add_grasp_arguments(run_parser)
    _add_output_arguments(run_parser)
    subcommands.add_parser("compile", help="compile and cache the kernels, as the first start otherwise does")
    return parser


def _add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        type=Path,
        metavar="INPUT",
        help="a cloud (PCD, PLY, NPY, XYZ, XYZN, CSV, TXT, ASC, PTS), a mesh (OFF, OBJ, STL), "
        "a 16-bit depth PNG, or a recording (a rosbag2 directory, MCAP, DB3, BAG)",
    )
    parser.add_argument(
        "--as",
        dest="kind",
        choices=("shape", "scene"),
        help="one object in any unit, or a camera's view in metres "
        "(default: recordings, ordered clouds, depth PNGs and RealSense Viewer exports are scenes, "
        "other files shapes)",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="the node's YAML parameter file")
    parser.add_argument(
        "--topic", metavar="NAME", help="the cloud or depth topic, if a recording has several"
    )
    parser.add_argument(
        "--target-frame", metavar="FRAME", help="the frame of the results, from a recording's TF"
    )
    parser.add_argument(
        "--no-world", action="store_true", help="with a target frame, describe each frame alone and fuse none"
    )
    parser.add_argument(
        "--instance-mask",
        type=Path,
        metavar="FILE",
        help="a detector's PNG or NPY for a single scene: an integer for each point, and 0 for nothing",
    )


def _add_sensor_arguments(parser: argparse.ArgumentParser) -> None:
    position_options = parser.add_mutually_exclusive_group()
    position_options.add_argument(
        "--sensor-frame", metavar="FRAME", help="the camera's frame, if a recording's clouds are in another"
    )
    position_options.add_argument(
        "--viewpoint",
        type=_parse_finite_number,
        nargs=3,
        metavar=("X", "Y", "Z"),
        help="the sensor's position in the frame of the points (default: a PCD's VIEWPOINT, or the origin)",
    )
    parser.add_argument(
        "--intrinsics",
        type=_parse_finite_number,
        nargs=4,
        metavar=("FX", "FY", "CX", "CY"),
        help="a depth PNG's focal lengths and principal point, in pixels",
    )
    parser.add_argument(
        "--depth-scale",
        type=_parse_finite_number,
        metavar="METRES",
        help="metres per unit of a depth PNG (default: 0.001)",
    )


def _add_grasp_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--grasps",
        action="store_true",
        help="plan grasps for a scene, and add them to the JSON and the picture",
    )
    parser.add_argument(
        "--gripper",
        metavar="PRESET",
        help="franka_hand, robotiq_2f_85 (the default) or robotiq_2f_140; implies --grasps",
    )
    parser.add_argument("--role", choices=ROLES, help="grasp only the parts with this role; implies --grasps")


def _add_output_arguments(parser: argparse.ArgumentParser) -> None:
    for option, metavar, help_text in (
        ("--json", "FILE", "save every frame's supports, containers, parts, axes, tree and posteriors"),
        ("--ply", "FILE", "save the points with their object and part"),
        ("--picture", "FILE", "draw structure, parts, skeleton, completion and dendrogram"),
        ("--bag", "DIRECTORY", "save a rosbag2 of the node's output topics (scenes only)"),
    ):
        parser.add_argument(option, type=Path, metavar=metavar, help=help_text)
    parser.add_argument("--show", action="store_true", help="open an interactive 3D view")
    parser.add_argument("--force", action="store_true", help="replace outputs that exist")


def _parse_finite_number(text: str) -> float:
    with suppress(ValueError):
        value = float(text)
        if math.isfinite(value):
            return value
    raise argparse.ArgumentTypeError(f"expected a finite number, got {text!r}")


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ImportError):
        return f"a required library is missing: {error}"
    return str(error)


if __name__ == "__main__":
    sys.exit(main())
