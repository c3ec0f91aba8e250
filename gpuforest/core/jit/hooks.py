"""The decorators for tested versions of Numba. Every use of Numba's private parts is here, or in
linking.py, pipeline.py, stages.py and wrappers.py, which only this module reaches.

Compared with plain.py, these compile sooner, count no references in inner functions, and keep a
cache that may be read-only and is safe to lose: what cannot be read from it is compiled again. They
also let a process fork while one of its threads compiles.
"""

import contextlib
import functools
import gc
import hashlib
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numba
from llvmlite import binding
from numba.core import caching, codegen, compiler, serialize, types
from numba.core.base import BaseContext
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from gpuforest.core.jit import cache_files
from gpuforest.core.jit.linking import InnerCompiler, WholeCompiler, digest_of
from gpuforest.core.jit.plain import OPTIONS, Function
from gpuforest.core.jit.stages import call_by_symbol, with_stages
from gpuforest.core.jit.stamps import module_stamp, root_of


def compiled(function: Function) -> Function:
    """Return the function as a compiled loop that Python calls, cached on disk if possible.

    The names of the cache's files hold a checksum of the function's module and of the package's
    modules that it imports, so that an edit of any of those leads to new files. It cannot allocate,
    and so counts no references to its arrays.
    """
    return _cached(_with_wrapper(function, counts_references=False))


def allocating(function: Function) -> Function:
    """Return the function as a compiled loop that may allocate arrays."""
    return _cached(_with_wrapper(function, counts_references=True))


def _with_wrapper(function: Function, counts_references: bool) -> CPUDispatcher:
    """Return a dispatcher whose code has an entry for Python."""
    return numba.njit(
        **OPTIONS, _nrt=counts_references, no_cfunc_wrapper=True, pipeline_class=WholeCompiler
    )(function)


def stage(function: Function) -> Function:
    """Return the function as one that only compiled code can call, and that all callers share.

    It is compiled and cached by itself, once for each list of argument types. Every inner function
    that it calls is copied into it. It cannot allocate.
    """
    dispatcher = _cached(_without_wrappers(function, WholeCompiler, forceinline=True))
    call_by_symbol(dispatcher)
    return dispatcher


def _cached(dispatcher: CPUDispatcher) -> CPUDispatcher:
    """Give a dispatcher a cache on disk, under the stamp of its module, and return it."""
    function = dispatcher.py_func
    function.__qualname__ += "_" + module_stamp(function.__module__)
    # The pause lies within the lock, so that the child of a fork never inherits it.
    dispatcher.compile = global_compiler_lock(_garbage_collector_paused()(dispatcher.compile))
    dispatcher._cache = _CheckedCache(function)  # As `enable_caching` does with Numba's own.
    return dispatcher


def inner(function: Function) -> Function:
    """Return the function as one that only compiled code can call. It cannot allocate.

    `forceinline` is left unset, so Numba copies the body into a caller that is itself inlined.
    With it set to False, a forest takes 1.04 times as long for regression and 1.16 for entropy.
    """
    return _without_wrappers(function, InnerCompiler)


def inlined(function: Function) -> Function:
    """Return the function as one that only compiled code can call, copied into each caller."""
    return _without_wrappers(function, InnerCompiler, forceinline=True)


def _without_wrappers(function: Function, pipeline: type, **options: bool) -> CPUDispatcher:
    """Return a dispatcher whose code has no entry for Python, and counts no references."""
    dispatcher = numba.njit(
        **OPTIONS,
        **options,
        _nrt=False,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        pipeline_class=pipeline,
    )(function)
    resolve = dispatcher.get_call_template
    # Numba would compile a copy for each constant that an argument starts as.
    dispatcher.get_call_template = lambda given, named: resolve(
        tuple(map(types.unliteral, given)), named
    )
    return dispatcher


@contextlib.contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """Pause the search for cycles, which would take a tenth of the time of a compilation."""
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _CheckedCache(caching.NullCache):
    """The cache of one function, in the files of cache_files.py. It never fails."""

    def __init__(self, function: Callable[..., object]) -> None:
        """Set up the cache of a function. The disk is not touched until an entry is wanted."""
        self._function = function

    def load_overload(self, signature: Iterable[types.Type], context: BaseContext) -> object:
        """Return the cached code for these argument types, or None."""
        context.refresh()
        entry = cache_files.read_entry(self._folders(), self._name(signature, context.codegen()))
        return compiler.CompileResult._rebuild(context, *entry) if entry else None

    def save_overload(
        self, signature: Iterable[types.Type], result: compiler.CompileResult
    ) -> None:
        """Write compiled code to the disk, or do nothing if it cannot be written."""
        if result.library.has_dynamic_globals:
            warnings.warn(
                f"{self._function.__name__} cannot be cached, since it holds an address.",
                stacklevel=1,
            )
            return
        name = self._name(signature, result.codegen)
        entry = serialize.dumps(with_stages(result)._reduce())
        cache_files.write_entry(self._folders(), name, entry)

    def _folders(self) -> Iterable[Path]:
        """Return the folders that may hold this function's entries, the best first."""
        if getattr(numba.config, "CACHE_LOCATOR_CLASSES", ""):  # The user has rules for that.
            with contextlib.suppress(RuntimeError):  # Those rules find no folder.
                locator = caching.CompileResultCacheImpl(self._function).locator
                return [Path(locator.get_cache_path())]
        return cache_files.candidate_folders(root_of(self._function.__module__))

    def _name(self, signature: Iterable[types.Type], generator: codegen.CPUCodegen) -> str:
        """Return an entry's file name, which holds a hash of all that shapes its machine code."""
        function = self._function
        key = (
            (function.__module__, function.__qualname__, function.__code__.co_code),
            serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()]),
            digest_of(signature),
            (numba.__version__, sys.implementation.cache_tag, getattr(sys, "abiflags", "")),
            generator.magic_tuple(),  # The system, and the processor's model and features.
        )
        title = re.sub(r"\W", "", function.__name__)
        return f"{title}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.nbc"


def _wait_for_the_compiler() -> None:
    """Take the locks of Numba and of LLVM, so that no other thread holds them during a fork.

    Such a thread would not exist in the child, which would then wait for it for ever.
    """
    global_compiler_lock.acquire()
    binding.ffi.lib._lock.__enter__()


def _release_the_compiler() -> None:
    """Release the locks that were taken for a fork."""
    binding.ffi.lib._lock.__exit__()
    global_compiler_lock.release()


def _renew_locks_of_properties() -> None:
    """Give each cached property of this package a new lock, in the child of a fork.

    Python 3.11 holds one lock for all instances while such a property is computed, and a thread
    that was compiling for one is still inside it.
    """
    ours = [module for name, module in sys.modules.items() if name.startswith("gpuforest.")]
    classes = {each for module in ours for each in vars(module).values() if isinstance(each, type)}
    for owner in classes:
        for member in vars(owner).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_the_compiler,
        after_in_parent=_release_the_compiler,
        after_in_child=_release_the_compiler,
    )
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_locks_of_properties)
