"""Fixtures that choose where a test runs: the CPU, the emulator or a real GPU."""

import shutil
import sys

import pytest

EMULATED = pytest.param("emulated", marks=pytest.mark.emulated)
GPU = pytest.param("gpu", marks=pytest.mark.gpu)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    # A `-m` replaces the default of "not slow". Slow tests are still to run only if it names them.
    if config.option.markexpr and "slow" not in config.option.markexpr:
        config.option.markexpr = f"({config.option.markexpr}) and not slow"
    for item in items:
        if "emulator" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.emulated)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from gpuforest.backends.cuda import driver

        if reason := driver.unusable_reason():
            pytest.skip(reason.message)


@pytest.fixture(autouse=True)
def no_earlier_job():
    """What one test found out about GPUs must not decide where the next one's jobs run."""
    if select := sys.modules.get("gpuforest.backends.select"):
        select._history = select.History()


@pytest.fixture
def gpu_always_gains(monkeypatch):
    """Under "auto", every job counts as gaining from a GPU."""
    monkeypatch.setattr("gpuforest.backends.select.LEAST_SPEEDUP", 0)
    monkeypatch.setattr("gpuforest.backends.select.TINY_JOB", 0)


@pytest.fixture
def emulator():
    """Two emulated GPUs stand in for CuPy during the test."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("The emulator needs Linux and g++.")
    from tests.emulator import Emulator, build

    machine = Emulator(sees_races=not build.SANITIZE)
    with machine.installed():
        yield machine


def _device_name(request):
    if request.param == "emulated":
        request.getfixturevalue("emulator")
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture(params=["cpu", EMULATED, GPU])
def device(request):
    """The `device` argument for each back end in turn."""
    return _device_name(request)


@pytest.fixture(params=[EMULATED, GPU])
def cuda(request):
    """The `device` argument for the emulator, then for a real GPU."""
    return _device_name(request)
