"""What the user is told about a GPU that cannot be used, and what `make` installs for one."""

import importlib.machinery
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuforest.backends.cuda import contexts, driver, probe
from gpuforest.backends.cuda.errors import GpuMemoryError
from tests.emulator.runtime import CudaFailure, Runtime


class Pool(SimpleNamespace):
    def malloc(self, n_bytes): ...


def fail(error):
    raise error


def make_cupy(built=13000, count=1, arch="80", nvrtc=True, status=0, version="14.1.0", trial=None):
    """As much of CuPy as the probe calls. `trial` is what its first kernel raises."""

    gpus = Runtime(arch)
    runtime = SimpleNamespace(
        CUDARuntimeError=CudaFailure,
        getDeviceCount=lambda: fail(CudaFailure(status)) if status else count,
        memGetInfo=lambda: (100, 1000),
        getDevice=gpus.get_device,
        setDevice=gpus.set_device,
        getDeviceProperties=lambda index: {"major": int(arch[:-1]), "minor": int(arch[-1])},
    )
    cuda = SimpleNamespace(
        runtime=runtime,
        driver=SimpleNamespace(
            get_build_version=lambda: built,
            CUDADriverError=CudaFailure,
            ctxGetCurrent=gpus.current_context,
        ),
        nvrtc=SimpleNamespace(
            getVersion=lambda: (13, 0) if nvrtc else fail(RuntimeError("absent"))
        ),
        Device=gpus.device,
        MemoryPool=Pool,
    )
    return SimpleNamespace(
        __spec__=importlib.machinery.ModuleSpec("cupy", None),
        __version__=version,
        arange=lambda size: fail(trial) if trial else SimpleNamespace(get=lambda: None),
        cuda=cuda,
    )


@pytest.fixture
def ask(monkeypatch):
    """Asks `unusable_reason` about a made-up machine."""
    monkeypatch.setattr(contexts, "_process_using_cuda", None)
    monkeypatch.setattr(contexts, "_started", set())
    monkeypatch.setattr(probe, "_usable", set())

    def ask(*, cuda=13000, index=0, packages=None, **machine):
        if packages is None:
            packages = [f"cupy-cuda{machine.get('built', 13000) // 1000}x"]
        monkeypatch.setitem(sys.modules, "cupy", make_cupy(**machine) if packages else None)
        monkeypatch.setattr(probe, "_driver_version", lambda: cuda)
        monkeypatch.setattr(probe, "_installed_packages", lambda: packages)
        return driver.unusable_reason(index)

    return ask


def test_the_made_up_cupy_has_only_names_of_the_real_one():
    def compare(made_up, real):
        for name, value in vars(made_up).items():
            assert hasattr(real, name), name
            if isinstance(value, SimpleNamespace):
                compare(value, getattr(real, name))

    cupy = pytest.importorskip("cupy")
    compare(make_cupy(), cupy)
    assert cupy.cuda.get_allocator().__self__ is cupy.get_default_memory_pool()
    assert len(probe._installed_packages()) == 1


@pytest.mark.parametrize(
    ("machine", "present", "message"),
    [
        ({"cuda": 0}, False, "No NVIDIA driver"),
        ({"cuda": 11080}, True, "CUDA 12 or newer"),
        ({"packages": []}, True, 'Run: pip install "cupy-cuda13x[ctk]"'),
        ({"packages": [], "cuda": 12040}, True, 'Run: pip install "cupy-cuda12x[ctk]"'),
        ({"cuda": 12040}, True, 'pip uninstall cupy-cuda13x && pip install "cupy-cuda12x[ctk]"'),
        ({"status": 100}, False, "CUDA_VISIBLE_DEVICES"),
        ({"status": 3}, True, "spawn"),
        ({"index": 1}, True, "no GPU 1"),
        ({"arch": "70"}, True, "sm_70"),
        ({"nvrtc": False}, True, "NVRTC"),
        ({"cuda": 12040, "built": 12090}, True, "pip uninstall nvidia-cuda-nvrtc"),
        ({"version": "14.0.1"}, True, 'upgrade "cupy-cuda13x[ctk]"'),
        ({"trial": RuntimeError("Failed to find CUDA headers.")}, True, "cupy-cuda13x[ctk]"),
        ({"trial": PermissionError("/.cupy")}, True, "CUPY_CACHE_DIR"),
        ({"trial": MemoryError()}, True, "no free memory"),
    ],
)
def test_an_unusable_gpu_comes_with_its_cause(ask, machine, present, message):
    reason = ask(**machine)
    assert reason.present == present
    assert message in reason.message


@pytest.mark.parametrize("fault", [{"version": "13.6.0"}, {"nvrtc": False}, {"trial": KeyError()}])
def test_no_remedy_puts_a_second_cupy_over_the_first(ask, fault):
    message = ask(built=12090, **fault).message
    assert 'pip install --upgrade "cupy-cuda12x[ctk]"' in message and "13x" not in message
    assert "pip install" not in ask(packages=["cupy"], **fault).message
    both = ask(packages=["cupy-cuda12x", "cupy-cuda13x"], **fault).message
    assert "pip uninstall cupy-cuda12x cupy-cuda13x && pip install" in both


@pytest.mark.parametrize("fault", [{"packages": []}, {"status": 46}, {"trial": MemoryError()}])
def test_a_failure_is_forgotten_once_it_is_mended(ask, fault):
    assert ask(**fault) is not None
    assert ask() is None


def test_a_forked_child_does_not_inherit_a_usable_gpu(ask, monkeypatch):
    assert ask(built=12090) is None
    child = os.getpid() + 1
    monkeypatch.setattr(contexts, "os", SimpleNamespace(getpid=lambda: child))
    assert "forked" in driver.unusable_reason().message


@pytest.fixture
def gpus(ask):
    """The CUDA runtime of a machine with two GPUs, on which nothing has started yet."""
    assert "no GPU 2" in ask(count=2, index=2).message
    return sys.modules["cupy"].cuda.Device.__self__


def test_the_second_gpu_is_used_without_a_context_on_the_first(gpus):
    gpus.full = {0}
    assert driver.unusable_reason(1) is None
    with contexts.CurrentGpu(1):
        assert gpus.get_device() == 1
    assert gpus.contexts == {1} and driver.started_gpus() == [1]
    assert "GPU 0 has no free memory" in driver.unusable_reason(0).message


def test_a_gpu_that_the_user_works_on_is_current_again_after_a_call(gpus):
    gpus.set_device(0)
    assert driver.unusable_reason(1) is None
    assert gpus.get_device() == 0


def test_a_new_thread_goes_back_to_a_gpu_that_has_a_context(gpus):
    def current_after_a_call():
        with contexts.CurrentGpu(1):
            pass
        return gpus.get_device()

    assert driver.unusable_reason(0) is None
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(current_after_a_call).result() == 0


@pytest.mark.parametrize(
    "error", [MemoryError("of the pool"), CudaFailure(2)], ids=["pool", "CUDA"]
)
def test_every_shortage_on_a_gpu_is_one_kind_of_error(gpus, error):
    with pytest.raises(GpuMemoryError, match="GPU 1 is out of memory"), contexts.CurrentGpu(1):
        raise error


@pytest.mark.parametrize(("limit", "expected"), [(0, 120), (80, 30), (None, 1000)])
def test_free_memory_counts_the_pool_that_is_in_use(ask, limit, expected):
    """With no limit to give, the allocator is a plain function, as RMM's is."""
    ask()
    pool = Pool(free_bytes=lambda: 20, used_bytes=lambda: 50, get_limit=lambda: limit)
    sys.modules["cupy"].cuda.get_allocator = lambda: fail if limit is None else pool.malloc
    assert driver.free_bytes(0) == expected


@pytest.mark.skipif(not shutil.which("make") or os.name != "posix", reason="It needs make.")
@pytest.mark.parametrize(
    ("banner", "installed", "extras"),
    [
        ("NVIDIA-SMI 550.54  Driver Version: 550.54  CUDA Version: 12.4", None, "test,cuda12"),
        (
            "NVIDIA-SMI 610.43  KMD Version: 610.43  CUDA UMD Version: 13.3",
            None,
            "test,cuda13,nvrtc",
        ),
        ("NVIDIA-SMI 580.82  Driver Version: 580.82  CUDA Version: 13.0", 12, "test,cuda12"),
        ("NVIDIA-SMI 470.82  Driver Version: 470.82  CUDA Version: 11.4", None, "test,nvrtc"),
        ("NVIDIA-SMI has failed", None, "test,nvrtc"),
    ],
)
def test_make_installs_the_cupy_that_suits_the_machine(tmp_path, banner, installed, extras):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(Path(__file__).parents[3] / name, tmp_path)
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '| {banner} |'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    if installed:
        packages = tmp_path / ".venv/lib/python3.12/site-packages"
        (packages / f"cupy_cuda{installed}x-14.1.0.dist-info").mkdir(parents=True)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    plan = subprocess.check_output(["make", "--dry-run", "test"], cwd=tmp_path, env=path, text=True)
    assert f'".[{extras}]"' in plan
