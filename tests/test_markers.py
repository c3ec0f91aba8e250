"""Slow tests run only when they are asked for by name."""

import subprocess
import sys
from pathlib import Path

import pytest

SAMPLE = """
import pytest

@pytest.mark.gpu
def test_quick(): ...

@pytest.mark.gpu
@pytest.mark.slow
def test_long(): ...
"""


@pytest.mark.parametrize(("marks", "expected"), [("gpu", "quick"), ("gpu and slow", "long")])
def test_choosing_a_marker_does_not_bring_in_the_slow_tests(tmp_path, marks, expected):
    (tmp_path / "conftest.py").write_text((Path(__file__).parent / "conftest.py").read_text())
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", marks]
    listed = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert [line for line in listed.splitlines() if line.startswith("test_sample.py::")] == [
        f"test_sample.py::test_{expected}"
    ]
