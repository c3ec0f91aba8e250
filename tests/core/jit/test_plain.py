"""A version of Numba that has not been tested gets plain `njit`, and gives the same bits."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpuforest.core import jit

ROOT = Path(__file__).parents[3]
WITH_UNTESTED_NUMBA = """
import sys
import numba
import pytest

numba.__version__ = "0.999.0"
status = pytest.main(sys.argv[1:])
assert "gpuforest.core.jit.plain" in sys.modules and "gpuforest.core.jit.hooks" not in sys.modules
sys.exit(status)
"""


@pytest.mark.parametrize(
    ("version", "is_tested"),
    [("0.68.0", True), ("0.68.12", True), ("0.680.0", False), ("0.68.0rc1", False), ("1", False)],
)
def test_only_the_final_versions_of_a_listed_release_count_as_tested(version, is_tested):
    assert jit.is_tested(version) == is_tested


@pytest.mark.slow
def test_the_pinned_results_are_the_same_without_the_hooks():
    (pinned,) = (ROOT / "tests").rglob("test_pinned.py")
    arguments = [pinned, "-q", "-m", "not emulated and not gpu", "-p", "no:cacheprovider"]
    subprocess.run([sys.executable, "-c", WITH_UNTESTED_NUMBA, *arguments], cwd=ROOT, check=True)
