"""The process-wide settings of the nodes, each checked in a new interpreter."""

import os
import subprocess
import sys

from conftest import ROOT

PRINT_THREAD_COUNTS = """
import numpy
from threadpoolctl import ThreadpoolController
from bhg3d_ros.ros.common.node_runner import limit_openblas_threads

def print_thread_counts():
    libraries = ThreadpoolController().select(internal_api="openblas").info()
    print({library["num_threads"] for library in libraries})

print_thread_counts()
limit_openblas_threads()
import scipy.linalg  # SciPy's wheels load a second copy of OpenBLAS.
print_thread_counts()
"""


def run_python(code, **variables):
    """Return the lines that `code` prints, with OPENBLAS_NUM_THREADS set only if it is in `variables`."""
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=ROOT, env=environment | variables, text=True).splitlines()


def test_limit_openblas_threads_applies_to_libraries_loaded_before_and_after():
    _, counts_after = run_python(PRINT_THREAD_COUNTS)
    assert counts_after == "{1}"


def test_limit_openblas_threads_keeps_user_setting():
    counts_before, counts_after = run_python(PRINT_THREAD_COUNTS, OPENBLAS_NUM_THREADS="2")
    assert counts_after == counts_before


def test_importing_node_runner_does_not_set_openblas_variable():
    code = "import os, bhg3d_ros.ros.common.node_runner; print('OPENBLAS_NUM_THREADS' in os.environ)"
    assert run_python(code) == ["False"]
