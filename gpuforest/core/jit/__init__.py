"""The decorators with which this package compiles its loops, through Numba.

    compiled      a loop that Python calls. It releases the GIL and is cached on disk.
    allocating    the same, for a loop that makes arrays. All others must not.
    inner         a function that only compiled code calls.
    inlined       an inner function whose body is copied into each caller.
    stage         an inner function that is compiled once, cached apart, and shared by all callers.
    by_reference  marks a large named tuple, which compiled code then passes by address.
    by_class_of   chooses among inner functions by the class of a named tuple.

There are two implementations, which give the same bits. hooks.py reaches into Numba's private
parts for speed, so it is imported only with the versions that it has been tested on. plain.py
serves all other versions.

It may import no other folder.
"""

import re

import numba
from numba.core import event

from gpuforest.core.jit.dispatch import by_class_of
from gpuforest.core.jit.notice import CompilationListener
from gpuforest.core.jit.references import by_reference

# To add a release, list it here and run the tests with it.
TESTED_NUMBA_RELEASES = ("0.61", "0.62", "0.63", "0.64", "0.65", "0.66", "0.67", "0.68")


def is_tested(numba_version: str) -> bool:
    """Return whether a version of Numba, such as "0.68.1", is one that hooks.py was tested on.

    That module uses Numba's private parts, and so is imported only with such versions.
    """
    release = re.fullmatch(r"(\d+\.\d+)\.\d+", numba_version)
    return release is not None and release[1] in TESTED_NUMBA_RELEASES


if numba.config.DISABLE_JIT:
    raise RuntimeError(
        "NUMBA_DISABLE_JIT is set, but gpuforest's loops are made of machine instructions and"
        " cannot run as Python. Unset that variable, or set it to 0, before Numba is imported."
    )

event.register("numba:compile", CompilationListener())

if is_tested(numba.__version__):
    from gpuforest.core.jit.hooks import allocating, compiled, inlined, inner, stage
else:
    from gpuforest.core.jit.plain import allocating, compiled, inlined, inner, stage

__all__ = ["allocating", "by_class_of", "by_reference", "compiled", "inlined", "inner", "stage"]
