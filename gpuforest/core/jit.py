"""The two ways in which this package compiles a loop with Numba."""

import contextlib
import functools
import gc
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import numba
from llvmlite import binding
from numba.core import codegen, compiler, types
from numba.extending import intrinsic

from gpuforest.core.jit_cache import CheckedCache

Function = TypeVar("Function", bound=Callable[..., object])

_OPTIONS = {"nogil": True, "error_model": "numpy"}
_PACKAGE = Path(__file__).parents[1]


@functools.cache
def _source_stamp(folder: Path) -> str:
    shared = [*sorted(_PACKAGE.glob("core/*.py")), _PACKAGE / "model" / "thresholds.py"]
    sources = b"".join(path.read_bytes() for path in [*shared, *sorted(folder.glob("*.py"))])
    return f"{zlib.crc32(sources):08x}"


@contextlib.contextmanager
def _collecting_later() -> Iterator[None]:
    """Numba makes so many objects that the search for cycles would take a tenth of its time."""
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def compiled(function: Function) -> Function:
    """Compile a loop that Python calls. It releases the GIL and is cached on disk.

    Numba notices a change to the function's own file only, so the cache entry is named after
    all that it may inline: the sources of its folder, and a few shared ones.
    """
    function.__qualname__ += "_" + _source_stamp(Path(function.__code__.co_filename).parent)
    dispatcher = numba.njit(**_OPTIONS, no_cfunc_wrapper=True)(function)
    dispatcher.compile = _collecting_later()(dispatcher.compile)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        dispatcher._cache = CheckedCache(function)  # As `enable_caching` does with Numba's own.
    return dispatcher


class _Fragment(codegen.JITCodeLibrary):
    """The code of an inner function. Numba would optimize it and make machine code of it, and again
    within each caller. Leaving both to the outermost saves a third of the first compilation."""

    _final_module: binding.ModuleRef

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """The engine gets only the common variables, which Numba goes on to set."""
        whole = self._final_module
        common = [each for each in whole.global_variables if each.linkage == binding.Linkage.common]
        self._final_module = binding.parse_assembly("\n".join(map(str, common)))
        super()._finalize_final_module()
        self._final_module = whole


class _FragmentCompiler(compiler.Compiler):
    def define_pipelines(self) -> list[object]:
        self.state.library = _Fragment(self.state.targetctx.codegen(), self.state.func_id.func_name)
        return super().define_pipelines()


def _inner(**options: object) -> Callable[[Function], Function]:
    options |= _OPTIONS | {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

    def decorate(function: Function) -> Function:
        dispatcher = numba.njit(**options, pipeline_class=_FragmentCompiler)(function)
        resolve = dispatcher.get_call_template
        # Numba would compile a copy for each constant that an argument starts as.
        dispatcher.get_call_template = lambda given, named: resolve(
            tuple(map(types.unliteral, given)), named
        )
        return dispatcher

    return decorate


# For functions that only compiled code calls. They cannot allocate, and count no references.
inner = _inner()
inlined = _inner(forceinline=True)


def by_class_of(functions: Mapping[type, Function]) -> Callable[[object], Function]:
    """For compiled code: `chosen(part)` is the function for that named tuple's class. The others
    are never compiled."""

    @intrinsic
    def chosen(_: object, part: types.BaseNamedTuple) -> tuple[object, Callable[..., object]]:
        kind = types.Dispatcher(functions[part.instance_class])
        return kind(part), lambda context, *_: context.get_dummy_value()

    return chosen
