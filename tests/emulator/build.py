"""Compile the scheduler and the kernels with g++, keeping the results on disk by content."""

import ctypes
import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from gpuforest.backends.cuda.runtime.signature import kernel_names

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / "build" / "emulator"
SANITIZE = os.environ.get("GPUFOREST_SANITIZE") == "1"

FLAGS = ["-std=c++17", "-fPIC", "-fno-exceptions", "-U_FORTIFY_SOURCE", f"-I{HERE}"]
FLAGS += ["-gdwarf-4", "-g1"]  # addr2line takes the wrong file name from DWARF 5
if SANITIZE:
    FLAGS += ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]

KERNEL_FLAGS = [
    *("-O1", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fno-gnu-unique"),
    *("-ffunction-sections", "-fdata-sections", "-fno-semantic-interposition"),
    "-fno-thread-jumps",  # It copies calls and loses their lines, which would look like divergence.
    *("-include", "cuda.h", "-Werror=return-type"),
]
if not SANITIZE:
    KERNEL_FLAGS += ["-fsanitize=bounds-strict,alignment", "-fsanitize-undefined-trap-on-error"]

# A call at each access to memory, for races.cpp. AddressSanitizer allows no such thing beside it.
RACE_FLAGS = [
    "-fsanitize=thread",
    "--param=tsan-distinguish-volatile=1",
    "--param=tsan-instrument-func-entry-exit=0",
]


class Span(ctypes.Structure):
    _fields_ = (("start", ctypes.c_void_p), ("size", ctypes.c_size_t))


# Pairs of return addresses from which threads met; see `twins` in scheduler.cpp.
Twins = ctypes.c_void_p * 2 * 64


class Kernel(NamedTuple):
    path: Path
    base: int  # where the library is loaded
    entry: int
    shared: ctypes.Array  # a Span for each __shared__ variable

    def locate(self, instruction):
        """The source lines of an instruction, innermost first."""
        return _source_lines(self.path, instruction - self.base)


@functools.cache
def _source_lines(path, offset):
    lines = _run("addr2line", "-ise", path, hex(offset))
    return ", from ".join(line.split()[0] for line in lines.splitlines())


def _run(*command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


@functools.cache
def _toolchain():
    headers = [path.read_text() for path in sorted(HERE.glob("*.h"))]
    return _run("g++", "--version"), _run("g++", "-dumpmachine"), headers


def _make(suffix, arguments, text):
    """Run g++ on a text, unless its output is there. A rename publishes it to other workers."""
    key = hashlib.sha256(repr((_toolchain(), FLAGS, arguments, text)).encode()).hexdigest()
    path = CACHE / f"{key[:32]}{suffix}"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            _run("g++", *FLAGS, *arguments, "-o", f"{scratch}/output", text=text)
            os.replace(f"{scratch}/output", path)
    return path


@functools.cache
def scheduler():
    text = "".join((HERE / name).read_text() for name in ("scheduler.cpp", "races.cpp"))
    path = _make(".so", ["-O2", "-shared", "-xc++", "-"], text)
    # PyDLL keeps the GIL, which is the only lock on the scheduler's state.
    library = ctypes.PyDLL(str(path), mode=ctypes.RTLD_GLOBAL)
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    library.emu_allocate.argtypes = [ctypes.c_size_t, integer]
    library.emu_allocate.restype = pointer
    library.emu_free.argtypes = [pointer]
    library.emu_launch.argtypes = [
        *(pointer, pointer, integer, pointer, integer),
        *(ctypes.c_uint, ctypes.c_uint, ctypes.c_uint, integer, ctypes.c_uint64, pointer),
        Twins,
    ]
    library.emu_launch.restype = ctypes.c_char_p
    return library


@functools.cache
def _object_file(source, sees_races):
    entries = "".join(
        f'extern "C" void enter_{name}(const emu::Argument* a) {{ emu::call({name}, a); }}\n'
        for name in _compiled_kernels(source)
    )
    text = f'{source}#line 1 "entries"\n{entries}'
    return _make(".o", [*KERNEL_FLAGS, *RACE_FLAGS * sees_races, "-c", "-xc++", "-"], text)


def _compiled_kernels(source):
    """The kernels that survive this variant's #if."""
    code = _make(".ii", ["-E", "-fdirectives-only", "-xc++", "-"], source).read_text()
    return dict.fromkeys(kernel_names(code))


@functools.cache
def kernel(source, name, sees_races):
    """Load one kernel. It is linked alone, so that only its own shared variables remain."""
    scheduler()
    compiled = _object_file(source, sees_races)
    link = ["-shared", str(compiled), "-Wl,--gc-sections,--version-script=/dev/stdin"]
    path = _make(".so", link, f"{{ global: enter_{name}; local: *; }};")
    entry = ctypes.cast(ctypes.PyDLL(str(path))[f"enter_{name}"], ctypes.c_void_p).value
    symbols = [line.split() for line in _run("nm", "-S", "--defined-only", path).splitlines()]
    base = entry - next(int(row[0], 16) for row in symbols if row[-1] == f"enter_{name}")
    shared = [
        Span(base + int(row[0], 16), int(row[1], 16))
        for row in symbols
        if row[-2] in "bB" and row[-1].startswith(("_ZZ", "_ZL"))  # zero-filled C++ statics
    ]
    return Kernel(path, base, entry, (Span * len(shared))(*shared))
