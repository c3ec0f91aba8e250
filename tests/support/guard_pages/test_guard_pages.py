"""Each kind of planted fault stops a run under guard pages."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("g++"), reason="Guard pages need Linux and g++."
)

PLANTED = """
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from gpuforest.core.intrinsics import pointer_to

@numba.njit
def read_byte(address):
    return pointer_to(address, np.uint8)[0]

@numba.njit
def from_numba(size):
    return np.ones(size, np.uint8)

def from_numpy(size):
    return np.ones(size, np.uint8)

def from_a_thread(size):
    return ThreadPoolExecutor().submit(from_numpy, size).result()

def test_planted():
    array = {allocate}(13)
    last = array.ctypes.data + 12
    print("The last byte is", read_byte(last), flush=True)
    {fault}
"""
FAULTS = {
    "past a NumPy array": ("from_numpy", "read_byte(last + 1)"),
    "past a NumPy array of another thread": ("from_a_thread", "read_byte(last + 1)"),
    "past a Numba array": ("from_numba", "read_byte(last + 1)"),
    "in a freed array": ("from_numba", "del array; read_byte(last)"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_read_stops_the_run(name, tmp_path):
    (allocate, fault), path = FAULTS[name], tmp_path / "test_planted.py"
    path.write_text(PLANTED.format(allocate=allocate, fault=fault))
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "tests.support.guard_pages",
        "--capture=no",
        path,
    ]
    run = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert "The last byte is 1" in run.stdout, run.stdout + run.stderr
    assert run.returncode == -signal.SIGSEGV
    assert "in test_planted" in run.stderr
