"""The decorators for tested versions of Numba. Every use of Numba's private parts is here.

Compared with plain.py, these compile sooner, count no references in inner functions, and keep a
cache that is safe to lose: what cannot be read from it is compiled and written again.
"""

import contextlib
import functools
import gc
import pickle
import re
import sys
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator

import numba
from llvmlite import binding
from numba.core import caching, codegen, compiler, serialize, types

from gpuforest.core.jit.plain import OPTIONS, Function
from gpuforest.core.jit.stamps import module_stamp


def compiled(function: Function) -> Function:
    """Return the function as a compiled loop that Python calls, cached on disk if possible.

    The names of the cache's files hold a checksum of the function's module and of the package's
    modules that it imports, so that an edit of any of those leads to new files.
    """
    function.__qualname__ += "_" + module_stamp(function.__module__)
    dispatcher = numba.njit(**OPTIONS, no_cfunc_wrapper=True)(function)
    dispatcher.compile = _garbage_collector_paused()(dispatcher.compile)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        dispatcher._cache = _CheckedCache(function)  # As `enable_caching` does with Numba's own.
    return dispatcher


def inner(function: Function) -> Function:
    """Return the function as one that only compiled code can call. It cannot allocate.

    `forceinline` is left unset, so Numba copies the body into a caller that is itself inlined.
    With it set to False, a forest takes 1.04 times as long for regression and 1.16 for entropy.
    """
    return _without_wrappers(function)


def inlined(function: Function) -> Function:
    """Return the function as one that only compiled code can call, copied into each caller."""
    return _without_wrappers(function, forceinline=True)


def _without_wrappers(function: Function, **options: bool) -> Function:
    """Return a dispatcher whose code has no entry for Python, and counts no references."""
    dispatcher = numba.njit(
        **OPTIONS,
        **options,
        _nrt=False,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        pipeline_class=_DeferringCompiler,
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


class _DeferredLibrary(codegen.JITCodeLibrary):
    """The code of an inner function, which is left as LLVM instructions for its callers.

    Numba would optimize it and make machine code of it, and then do both again within each caller.
    Leaving that to the outermost caller saves a third of the first compilation.
    """

    _final_module: binding.ModuleRef

    def _optimize_final_module(self) -> None:
        """Skip LLVM's optimization, which is left to the function that calls this code."""
        pass

    def _finalize_final_module(self) -> None:
        """Finish the library without making machine code of its functions.

        LLVM's engine gets only the global variables of common linkage, which Numba goes on to set.
        The whole module is kept, for callers to link.
        """
        whole = self._final_module
        common = [each for each in whole.global_variables if each.linkage == binding.Linkage.common]
        self._final_module = binding.parse_assembly("\n".join(map(str, common)))
        super()._finalize_final_module()
        self._final_module = whole


class _DeferringCompiler(compiler.Compiler):
    """Numba's own compiler, made to write into a `_DeferredLibrary`."""

    def define_pipelines(self) -> list[object]:
        """Return Numba's usual pipelines, set to leave their output as unoptimized LLVM code."""
        state = self.state
        state.library = _DeferredLibrary(state.targetctx.codegen(), state.func_id.func_name)
        return super().define_pipelines()


class _CheckedCache(caching.FunctionCache):
    """The cache of one function. It never fails, and tells a terminal when it has to compile."""

    def __init__(self, function: Callable[..., object]) -> None:
        """Set up Numba's disk cache for a function, with files whose checksums are verified."""
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Hashable, context: object) -> object:
        """Return the cached code for these argument types, or None.

        On the process's first miss, a terminal is told that compilation has begun.
        """
        if (found := super().load_overload(signature, context)) is None:
            _say_compiling()
        return found

    def save_overload(self, signature: Hashable, result: compiler.CompileResult) -> None:
        """Write compiled code to the disk cache, or do nothing if it cannot be written."""
        with contextlib.suppress(OSError):  # The disk is full, or the folder is gone or locked.
            super().save_overload(signature, result)

    def _index_key(self, signature: Iterable[types.Type], generator: object) -> Hashable:
        """Return Numba's cache key for these argument types, with checksums of their source.

        There is one for the module of each named tuple among them. A loop can be given a named
        tuple from a module that it does not import, and its machine code then depends on the order
        of that tuple's fields.
        """
        stamps = tuple(module_stamp(each.__module__) for each in _named_tuples_in(signature))
        return super()._index_key(signature, generator), stamps


def _named_tuples_in(numba_types: Iterable[types.Type]) -> Iterator[type]:
    """Yield the class of each named tuple among these types, at any depth."""
    for numba_type in numba_types:
        if isinstance(numba_type, types.BaseNamedTuple):
            yield numba_type.instance_class
        if isinstance(numba_type, types.BaseTuple):
            yield from _named_tuples_in(numba_type)


class _CheckedFiles(caching.IndexDataCacheFile):
    """The files of one function's cache: an index, and an entry for each list of argument types.

    An entry has a checksum, since damaged machine code would still load, and would then run.
    It also repeats its key: Numba writes the index first, so after a failed write, or a race
    between processes, the index can lead to the code for other argument types.
    """

    def save(self, key: Hashable, data: object) -> None:
        """Write compiled code to the cache, with its key and a checksum for `load` to verify."""
        entry = serialize.dumps((key, data))
        super().save(key, (_checksum(entry), entry))

    def load(self, key: Hashable) -> object:
        """Return the code cached under `key`, or None if it is absent, damaged or another key's."""
        with contextlib.suppress(Exception):  # Unpickling damaged bytes can raise anything.
            checksum, entry = super().load(key)
            if checksum == _checksum(entry):
                own_key, data = pickle.loads(entry)
                return data if own_key == key else None
        return None

    def _load_index(self) -> dict[Hashable, str]:
        """Return the cache's file name for each key, or an empty dict if the index is damaged."""
        try:
            names = super()._load_index()
            is_sound = all(re.fullmatch(r"[\w.-]+\.nbc", name) for name in names.values())
        except Exception:
            return {}
        return names if is_sound else {}


def _checksum(entry: bytes) -> int:
    """Return a checksum of a cache entry, which also differs between versions of Numba."""
    return zlib.crc32(entry, zlib.crc32(numba.__version__.encode()))


@functools.cache
def _say_compiling() -> None:
    """Say once that a compilation has begun, if a person is watching the terminal."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # There may be no stream.
        if sys.stderr.isatty():
            print(
                "gpuforest is compiling for this machine. Later runs use a cache.", file=sys.stderr
            )
