"""`bhg3d run` as a process: signals, failing standard streams, and failing writes."""

import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from bag_writers import write_bag
from conftest import ROOT

from bhg3d_ros.cli.main import main
from bhg3d_ros.cli.signals import interrupt_on_signals
from bhg3d_ros.sources.simulated import SimulatedSource

COMMAND = [sys.executable, "-m", "bhg3d_ros.cli.main", "run"]
FRAME_COUNT = 40


@pytest.fixture(scope="module")
def points():
    return np.ascontiguousarray(next(iter(SimulatedSource(("mug", "hammer")))).points[::2, ::2])


@pytest.fixture(autouse=True)
def prepare_directory(tmp_path, monkeypatch, points, compiled):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    np.save("scene.npy", points)


def read_directory():
    """Return the bytes of each file under the working directory, and False for each directory."""
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def run_with_signal(signal_number, disposition):
    """Send the signal after the first frame of the bag "in". Return the exit status and stderr."""
    with subprocess.Popen(
        [*COMMAND, "in", "--force", "--json", "out.json", "--bag", "out"],
        preexec_fn=partial(signal.signal, signal_number, disposition),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        next(line for line in process.stdout if line.startswith(b"frame 1"))
        process.send_signal(signal_number)
        errors = process.communicate()[1]
    return process.returncode, errors


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_signal_leaves_no_temporary_files(points, signal_number):
    write_bag(Path("in"), {"/points": "cloud"}, frames=FRAME_COUNT, points=points, compression="FILE")
    Path("out.json").write_text("earlier")
    expected_contents = read_directory()
    assert run_with_signal(signal_number, signal.SIG_DFL) == (130, b"bhg3d: interrupted\n")
    assert read_directory() == expected_contents


def test_ignored_sighup_stays_ignored(points):
    write_bag(Path("in"), {"/points": "cloud"}, frames=FRAME_COUNT, points=points)
    assert run_with_signal(signal.SIGHUP, signal.SIG_IGN) == (0, b"")
    assert len(json.loads(Path("out.json").read_text())["frames"]) == FRAME_COUNT


def test_second_signal_does_not_abort_cleanup():
    completed_steps = []
    with pytest.raises(KeyboardInterrupt), interrupt_on_signals():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            completed_steps.append("cleanup")
    assert completed_steps == ["cleanup"]


def break_pipe(*descriptors):
    """Redirect `descriptors` to a pipe that has no reader."""
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    for descriptor in descriptors:
        os.dup2(write_descriptor, descriptor)


@pytest.mark.parametrize(
    ("break_streams", "expected_status", "expected_errors"),
    [
        (partial(break_pipe, 1), 0, ""),
        (partial(break_pipe, 1, 2), 0, ""),
        (partial(os.closerange, 1, 3), 0, ""),
        (
            lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 1),
            1,
            "bhg3d: error: standard output: No space left on device; every output file was saved\n",
        ),
    ],
    ids=["broken_stdout", "both_broken", "both_closed", "full_stdout"],
)
def test_failing_standard_stream_loses_no_output(points, break_streams, expected_status, expected_errors):
    write_bag(Path("in"), {"/points": "cloud"}, points=points)
    command = [*COMMAND, "in", "--json", "out.json", "--ply", "out.ply"]
    process = subprocess.run(command, preexec_fn=break_streams, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, process.stderr) == (expected_status, expected_errors)
    assert len(json.loads(Path("out.json").read_text())["frames"]) == 3
    assert Path("out.ply").read_bytes().startswith(b"ply")


@contextmanager
def limit_file_size(byte_count):
    """Make every write past `byte_count` bytes fail, as on a full disk."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@pytest.mark.parametrize("size_fraction", [0.0, 0.999])
@pytest.mark.parametrize(
    "output",
    ["--json a.json", "--ply a.ply", "--picture a.png", "--picture a.pdf", "--picture a.jpg", "--bag a"],
)
def test_failed_write_names_output_and_keeps_earlier_one(capsys, output, size_fraction):
    option, name = output.split()
    arguments = ["run", "scene.npy", option, name, "--force"]
    assert main(arguments) == 0
    expected_contents = read_directory()
    output_size = Path("a/a.mcap" if option == "--bag" else name).stat().st_size
    with limit_file_size(int(size_fraction * output_size)):
        status = main(arguments)
    assert (status, capsys.readouterr().err) == (1, f"bhg3d: error: {name}: cannot write: File too large\n")
    assert read_directory() == expected_contents


def test_picture_needs_no_writable_home(monkeypatch):
    Path("home").touch()  # No directory can be created under a file, even by root.
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    for name in ("MPLCONFIGDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    process = subprocess.run([*COMMAND, "scene.npy", "--picture", "a.png"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["a.png", "home", "scene.npy"]
