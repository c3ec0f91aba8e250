"""Whether a GPU can be used, and if not, why and what to do. Reached through `driver`."""

import ctypes
import importlib
import importlib.metadata
import importlib.util
import os
import re
import sys
from types import ModuleType
from typing import NamedTuple

from gpuforest.backends.cuda import contexts

OLDEST_ARCHITECTURE = 75
OLDEST_CUPY = (14, 1)  # Before it, a sort that runs out of memory goes on, and returns garbage.

_INITIALIZATION_ERROR, _NO_DEVICE = 3, 100  # CUDA status codes
_PACKAGES = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")  # All install `cupy`.
_FORKED = (
    "This process was forked from one that had used CUDA, and CUDA does not survive a fork. "
    'Start workers with the "spawn" method, or use device="cpu".'
)

_usable: set[int] = set()  # A failure is not remembered: its cause may have been mended since.


class Unusable(NamedTuple):
    """Why a device cannot be used."""

    present: bool  # Whether a GPU seems to be there.
    message: str  # The cause and the remedy.


class Card(NamedTuple):
    """What the speed of a GPU is estimated from."""

    n_multiprocessors: int
    has_fast_float64: bool  # As an A100 or H100 has. Most other cards do it at a 32nd of the rate.


def current_index() -> int:
    """Return the GPU that is current in this thread, which is 0 until CUDA has started."""
    if (cupy := sys.modules.get("cupy")) is None:
        return 0
    contexts.note_start()
    try:
        return cupy.cuda.runtime.getDevice()
    except cupy.cuda.runtime.CUDARuntimeError:  # `unusable_reason` tells why.
        return 0


def card(index: int) -> Card | None:
    """Return GPU `index`'s number of multiprocessors and whether its float64 is fast.

    Return None if CuPy cannot see it. No context is started.
    """
    if contexts.is_forked() or _examine_software():
        return None
    import cupy

    contexts.note_start()
    runtime = cupy.cuda.runtime
    try:
        count = runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, index)
        ratio = runtime.deviceGetAttribute(
            runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio, index
        )
    except runtime.CUDARuntimeError:
        return None
    return Card(count, has_fast_float64=ratio <= 4)


def unusable_reason(index: int = 0) -> Unusable | None:
    """Say why GPU `index` cannot run the kernels, or return None if it can."""
    if contexts.is_forked():
        return Unusable(True, _FORKED)
    if index in _usable:
        return None
    reason = _examine_software() or _examine_device(index)
    if reason is None:
        _usable.add(index)
    return reason


def _installed_packages() -> list[str]:
    """Return the names of the CuPy distributions that are installed."""
    return [name for name in _PACKAGES if any(importlib.metadata.distributions(name=name))]


def _install_command() -> str:
    """Return a shell command that installs a complete, recent CuPy for this driver.

    The command never leaves one CuPy distribution beside another.
    """
    installed, newest = _installed_packages(), min(_driver_version() // 1000, 13)
    if installed == ["cupy"]:  # From conda or from source, where pip's wheels do not belong.
        return "conda install -c conda-forge 'cupy>={}.{}'".format(*OLDEST_CUPY)
    suitable = [f"cupy-cuda{major}x" for major in range(12, newest + 1)]
    if len(installed) == 1 and installed[0] in suitable:
        return f'pip install --upgrade "{installed[0]}[ctk]"'
    removal = f"pip uninstall {' '.join(installed)} && " if installed else ""
    return f'{removal}pip install "{suitable[-1]}[ctk]"'


def _needs_install(problem: str, error: object = "") -> Unusable:
    """Return an `Unusable` that states the problem, the command to install CuPy, and the error."""
    return Unusable(True, f"{problem} Run: {_install_command()}\n{error}".rstrip())


def _examine_software() -> Unusable | None:
    """Return what is wrong with the NVIDIA driver or with CuPy, or None if nothing is."""
    driver_major = _driver_version() // 1000
    if driver_major == 0:
        return Unusable(
            False,
            "No NVIDIA driver was found. On a machine with an NVIDIA GPU, install the driver "
            '(in a container, pass the GPU in); otherwise use device="cpu".',
        )
    if driver_major < 12:
        return Unusable(
            True, f"The NVIDIA driver supports CUDA {driver_major}. Update it to CUDA 12 or newer."
        )
    importlib.invalidate_caches()  # CuPy may have been installed since the last look.
    if importlib.util.find_spec("cupy") is None:
        is_visible = os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
        return _needs_install("CuPy is not installed.")._replace(present=is_visible)
    try:
        import cupy
    except ImportError as error:
        return _needs_install("CuPy does not load.", error)
    if (cupy_major := cupy.cuda.driver.get_build_version() // 1000) > driver_major:
        return _needs_install(
            f"CuPy is built for CUDA {cupy_major}, but the driver for {driver_major}."
        )
    if tuple(map(int, re.findall(r"\d+", cupy.__version__)[:2])) < OLDEST_CUPY:
        oldest = "{}.{}".format(*OLDEST_CUPY)
        return _needs_install(
            f"CuPy {cupy.__version__} is older than {oldest}.", "Then restart Python."
        )
    return None


def _examine_device(index: int) -> Unusable | None:
    """Start CUDA on GPU `index`, and return why it cannot run kernels, or None if it can."""
    import cupy

    contexts.note_start()
    try:
        return _examine_card(cupy, index) or _examine_compiler(cupy, index)
    except MemoryError:
        return Unusable(True, f"GPU {index} has no free memory. Check nvidia-smi.")
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            return Unusable(
                False, 'CUDA sees no GPU. Check CUDA_VISIBLE_DEVICES, or use device="cpu".'
            )
        if error.status == _INITIALIZATION_ERROR:
            return Unusable(True, f"CUDA did not start ({error}). The usual cause: {_FORKED}")
        return Unusable(True, f"CUDA did not start on GPU {index} ({error}). Check nvidia-smi.")


def _examine_card(cupy: ModuleType, index: int) -> Unusable | None:
    """Return an `Unusable` if GPU `index` does not exist or is too old, and otherwise None."""
    n_devices = cupy.cuda.runtime.getDeviceCount()
    if not 0 <= index < n_devices:
        return Unusable(
            n_devices > 0,
            f"There is no GPU {index}: CUDA sees {n_devices}, numbered from 0. "
            "Choose one of those, or check CUDA_VISIBLE_DEVICES.",
        )
    # CuPy's Device.compute_capability would select GPU 0 when it is done: see contexts.py.
    properties = cupy.cuda.runtime.getDeviceProperties(index)
    architecture = 10 * properties["major"] + properties["minor"]
    if architecture < OLDEST_ARCHITECTURE:
        return Unusable(
            True,
            f"GPU {index} is sm_{architecture}; the kernels need sm_{OLDEST_ARCHITECTURE} "
            '(a T4 or RTX 20 series) or newer. Use a newer card, or device="cpu".',
        )
    return None


def _examine_compiler(cupy: ModuleType, index: int) -> Unusable | None:
    """Compile and run a tiny kernel on GPU `index`. Return why that fails, or else None."""
    try:
        nvrtc_major = cupy.cuda.nvrtc.getVersion()[0]
    except (ImportError, OSError, RuntimeError) as error:
        return _needs_install("NVRTC, the CUDA compiler, does not load.", error)
    if nvrtc_major > _driver_version() // 1000:  # CuPy takes the newest that is installed
        return Unusable(
            True,
            f"CuPy has loaded NVRTC {nvrtc_major}, whose kernels this driver cannot run. "
            f"Run: pip uninstall nvidia-cuda-nvrtc && {_install_command()}",
        )
    with contexts.CurrentGpu(index):
        cupy.cuda.runtime.memGetInfo()  # needs a context, which a busy or broken card refuses
        try:
            cupy.arange(2).get()  # compiles a kernel against CUDA's headers, caches it and runs it
        except (MemoryError, cupy.cuda.runtime.CUDARuntimeError):
            raise
        except OSError as error:
            return Unusable(
                True,
                f"CuPy cannot keep its compiled kernels ({error}). "
                "Set CUPY_CACHE_DIR to a directory that can be written.",
            )
        except Exception as error:  # CuPy's compile errors have no narrower base class
            return _needs_install(
                f"CuPy cannot compile and run a kernel on GPU {index}. CUDA's headers may be "
                "missing, or NVRTC older than the card.",
                error,
            )
    return None


def _driver_version() -> int:
    """Return the newest CUDA that the driver supports, as 1000 * major + 10 * minor; 0 if none.

    Asking the library itself spares a machine with no GPU the import of CuPy.
    """
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    version = ctypes.c_int(0)
    library.cuDriverGetVersion(ctypes.byref(version))
    return version.value


def describe() -> list[str]:
    """Return lines of text that name the driver, CuPy, NVRTC and each device."""

    def dotted(version: int) -> str:
        """Return a CUDA version number such as 12040 as text such as "12.4"."""
        return f"{version // 1000}.{version % 1000 // 10}"

    version = _driver_version()
    lines = [f"NVIDIA driver: for CUDA {dotted(version)}" if version else "NVIDIA driver: none"]
    try:
        import cupy
    except ImportError:
        return [*lines, "CuPy: not available"]
    built_for = dotted(cupy.cuda.driver.get_build_version())
    lines.append(f"CuPy: {cupy.__version__}, for CUDA {built_for}")
    try:
        lines.append("NVRTC: {}.{}".format(*cupy.cuda.nvrtc.getVersion()))
    except (ImportError, OSError, RuntimeError):
        lines.append("NVRTC: not available")
    contexts.note_start()
    try:
        for index in range(cupy.cuda.runtime.getDeviceCount()):
            card = cupy.cuda.runtime.getDeviceProperties(index)
            lines.append(
                f"cuda:{index}: {card['name'].decode()}, sm_{card['major']}{card['minor']}, "
                f"{card['totalGlobalMem'] / 2**30:.1f} GiB"
            )
    except cupy.cuda.runtime.CUDARuntimeError as error:
        lines.append(f"Devices: none that CUDA can list ({error})")
    return lines
