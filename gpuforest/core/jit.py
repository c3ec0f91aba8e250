"""The two ways in which this package compiles a loop with Numba."""

import contextlib
import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from gpuforest.core.jit_cache import CheckedCache

_OPTIONS = {"nogil": True, "error_model": "numpy"}
_PACKAGE = Path(__file__).parents[1]


@functools.cache
def _source_stamp(folder: Path) -> str:
    shared = [*sorted(_PACKAGE.glob("core/*.py")), _PACKAGE / "model" / "thresholds.py"]
    sources = b"".join(path.read_bytes() for path in [*shared, *sorted(folder.glob("*.py"))])
    return f"{zlib.crc32(sources):08x}"


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a loop that Python calls. It releases the GIL and is cached on disk.

    Numba notices a change to the function's own file only, so the cache entry is named after
    all that it may inline: the sources of its folder, and a few shared ones.
    """
    function.__qualname__ += "_" + _source_stamp(Path(function.__code__.co_filename).parent)
    dispatcher = numba.njit(**_OPTIONS, no_cfunc_wrapper=True)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        dispatcher._cache = CheckedCache(function)  # As `enable_caching` does with Numba's own.
    return dispatcher


def _inner(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    options |= _OPTIONS | {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**options)(function)
        resolve = dispatcher.get_call_template
        # Numba would compile a copy for each constant that an argument starts as.
        dispatcher.get_call_template = lambda types, named: resolve(
            tuple(map(numba.types.unliteral, types)), named
        )
        return dispatcher

    return decorate


# For functions that only compiled code calls. They cannot allocate, and count no references.
inner = _inner()
inlined = _inner(forceinline=True)
