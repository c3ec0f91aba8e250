"""A pytest plugin under which a read or write past the end of an array stops the process.

The CPU's loops use raw pointers, which nothing else checks. `pytest -p tests.support.guard_pages`
puts every array of NumPy and of Numba, in any thread, right before a page that cannot be touched:
see allocator.cpp. pytest then prints the Python stack of the fault. It needs Linux and g++.
"""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

from llvmlite import binding
from numba.core.registry import cpu_target
from numba.core.runtime import _nrt_python, rtsys
from numpy._core import _multiarray_umath

GET_HANDLER = 305  # The position of PyDataMem_GetHandler in the table of NumPy's C API.


def compile_allocator():
    """Return allocator.cpp as a loaded library."""
    with tempfile.TemporaryDirectory() as folder:
        source, path = Path(__file__).with_name("allocator.cpp"), Path(folder, "allocator.so")
        command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", source, "-o", path]
        subprocess.run(command, check=True)
        return ctypes.CDLL(path)


def numpy_handler():
    """Return the address of the handler that NumPy allocates with.

    It is changed in place, since one that is set through NumPy's API would serve only one thread.
    """
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address_in = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    api = ctypes.cast(
        address_in(_multiarray_umath._ARRAY_API, None), ctypes.POINTER(ctypes.c_void_p)
    )
    get_handler = ctypes.PYFUNCTYPE(ctypes.py_object)(api[GET_HANDLER])
    return address_in(get_handler(), b"mem_handler")


@functools.cache
def installed_allocator():
    """Guard all later arrays of this process, and return the library that does so."""
    library, helpers = compile_allocator(), _nrt_python.c_helpers
    library.install.argtypes, library.install.restype = [ctypes.c_void_p] * 3, ctypes.c_void_p
    library.count_guarded.restype = library.count_unguarded.restype = ctypes.c_long
    numba_api = ctypes.CFUNCTYPE(ctypes.c_void_p)(helpers["get_api"])()
    allocate = library.install(numpy_handler(), helpers["MemInfo_alloc_aligned"], numba_api)
    if not allocate:
        raise MemoryError("Guard pages need 8 TiB of addresses. Lift the limit of `ulimit -v`.")
    # Compiled code finds its allocator by name when it is loaded, also from the cache on disk.
    rtsys.initialize(cpu_target.target_context)
    binding.add_symbol("NRT_MemInfo_alloc_aligned", allocate)
    return library


def pytest_configure():
    import resource  # Windows lacks it, and imports this package to collect its tests.

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would span all those addresses.
    installed_allocator()


def pytest_terminal_summary(terminalreporter):
    library = installed_allocator()
    if n_guarded := library.count_guarded():  # Under xdist, the tests ran in other processes.
        terminalreporter.write_line(
            f"Guard pages: {n_guarded:,} arrays had one, and "
            f"{library.count_unguarded():,} were too large or too many."
        )
