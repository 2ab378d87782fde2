"""Kernels run with a damaged, read-only or unwritable disk cache."""

import subprocess
import sys

import pytest
from conftest import ROOT

KERNEL_MODULE_SOURCE = """
from bhg3d_ros.core.numerics.jit import kernel

@kernel
def add_one(value):
    return value + 1
"""
RUNNER_SCRIPT = """
import sample_kernel
from bhg3d_ros.core.numerics.jit import report_compile_progress

with report_compile_progress(print):
    assert sample_kernel.add_one(1) == 2
"""
# File permissions do not apply to root, so the directory probe is made to fail as on a read-only file system.
READ_ONLY_PRELUDE = """
import os, tempfile

def raise_read_only_error(*_, **__):
    raise OSError(30, "Read-only file system")

tempfile.TemporaryFile = raise_read_only_error
os.access = lambda *_, **__: False
"""
FULL_DISK_PRELUDE = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16))
"""


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    """Return a function that runs the kernel in a new process, and returns what that process printed."""
    (tmp_path / "sample_kernel.py").write_text(KERNEL_MODULE_SOURCE)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")

    def run_script(prelude=""):
        command = [sys.executable, "-B", "-c", prelude + RUNNER_SCRIPT]
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    return run_script


def truncate_content(content):
    return content[: len(content) // 2]


def zero_machine_code(content):
    start = len(content) // 4
    return content[:start] + bytes(64) + content[start + 64 :]


@pytest.mark.parametrize(
    ("pattern", "corrupt_content"),
    [("*.nbi", truncate_content), ("*.nbc", truncate_content), ("*.nbc", zero_machine_code)],
)
def test_kernel_replaces_damaged_cache_file(run_kernel, tmp_path, pattern, corrupt_content):
    run_kernel()
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(corrupt_content(path.read_bytes()))
    assert "compiling" in run_kernel()
    assert run_kernel() == ""


def test_kernel_loads_read_only_cache_and_reports_missing_one(run_kernel):
    assert "until NUMBA_CACHE_DIR names a writable directory" in run_kernel(READ_ONLY_PRELUDE)
    run_kernel()
    assert run_kernel(READ_ONLY_PRELUDE) == ""


def test_kernel_runs_on_full_disk(run_kernel):
    assert "compiling" in run_kernel(FULL_DISK_PRELUDE)
