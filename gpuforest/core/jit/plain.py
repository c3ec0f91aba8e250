"""The decorators for a version of Numba that has not been tested: `njit` and its own cache."""

from collections.abc import Callable
from typing import TypeVar

import numba

from gpuforest.core.jit.stamps import package_stamp

Function = TypeVar("Function", bound=Callable[..., object])

# With NumPy's error model, a division is not preceded by a test for zero.
OPTIONS = {"nogil": True, "error_model": "numpy"}


def compiled(function: Function) -> Function:
    """Return the function as a compiled loop that Python calls, cached on disk if possible.

    Numba names the cache's files after the function. A checksum of the package's source is appended
    to that name, so that an edit anywhere in the package leads to new files.
    """
    function.__qualname__ += "_" + package_stamp(function.__module__)
    try:
        return numba.njit(**OPTIONS, cache=True)(function)
    except (RuntimeError, OSError, ValueError):  # Numba has no cache for this kind of install.
        return numba.njit(**OPTIONS)(function)


allocating = compiled


def inner(function: Function) -> Function:
    """Return the function as one that compiled code can call."""
    return numba.njit(**OPTIONS)(function)


# Every caller compiles a stage again, since sharing its code takes Numba's private parts.
stage = inner


def inlined(function: Function) -> Function:
    """Return the function as one whose body is copied into the compiled code that calls it."""
    return numba.njit(**OPTIONS, forceinline=True)(function)
