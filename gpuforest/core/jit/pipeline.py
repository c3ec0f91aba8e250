"""Numba's compiler, without the work that this package's functions have no use for. This too uses
Numba's private parts."""

from collections.abc import Callable, Mapping

from llvmlite import ir
from numba.core import compiler, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.typing import Context

# A function that cannot allocate has no closures, `with` blocks or expressions of whole arrays to
# rewrite, and no references to drop after their last use.
_NEEDLESS_WITHOUT_ALLOCATION = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,
)
_SIMPLE_TYPES = types.Number, types.Boolean, types.CPointer
_signatures: dict[tuple[types.Type, ...], object] = {}
_sizes: dict[str, int] = {}


class _RememberingTyper:
    """Numba's typing context, which remembers each operation on numbers and pointers.

    Numba would try all its templates for `+` at every `+`, and again in each round of inference.
    """

    def __init__(self, context: Context) -> None:
        self._context = context

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)

    def resolve_function_type(
        self, function: types.Type, given: tuple[types.Type, ...], named: Mapping[str, types.Type]
    ) -> object:
        """Return the signature of a call, or None if there is none for these argument types."""
        resolve = self._context.resolve_function_type
        if named or not all(isinstance(each, _SIMPLE_TYPES) for each in given):
            return resolve(function, given, named)
        key = function, *given
        if _signatures.get(key) is None:
            _signatures[key] = resolve(function, given, named)
        return _signatures[key]


def _remembering(size_of: Callable[[ir.Type], int]) -> Callable[[ir.Type], int]:
    """Return `size_of` with a memory. To measure a type, LLVM has to parse a module."""

    def remembered(layout: ir.Type) -> int:
        """Return the bytes that a value of this type takes."""
        if (name := str(layout)) not in _sizes:
            _sizes[name] = size_of(layout)
        return _sizes[name]

    return remembered


class LeanCompiler(compiler.Compiler):
    """Numba's own compiler, which takes shortcuts to the same code."""

    def define_pipelines(self) -> list[PassManager]:
        """Return Numba's usual pipelines, less the passes that would do nothing."""
        state = self.state
        state.typingctx = _RememberingTyper(state.typingctx)
        state.targetctx.get_abi_sizeof = _remembering(state.targetctx.get_abi_sizeof)
        pipelines = super().define_pipelines()
        for pipeline in () if state.flags.nrt else pipelines:
            pipeline.passes = [
                p for p in pipeline.passes if p[0] not in _NEEDLESS_WITHOUT_ALLOCATION
            ]
        return pipelines
