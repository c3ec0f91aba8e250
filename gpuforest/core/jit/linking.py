"""How hooks.py has LLVM turn functions into machine code. This too uses Numba's private parts.

Numba would optimize each function and make machine code of it, and then do both again within each
caller. Here an inner function is only simplified. A loop or a stage gathers all the inner
functions that it reaches, and they are optimized together, once.
"""

import functools
import hashlib
from collections.abc import Iterable, Iterator
from types import SimpleNamespace

import numba
from llvmlite import binding, ir
from numba.core import codegen, types

from gpuforest.core.jit.pipeline import LeanCompiler
from gpuforest.core.jit.references import Reference
from gpuforest.core.jit.stamps import module_stamp
from gpuforest.core.jit.wrappers import WRAPPER_MODULE, ShortUnboxing, leave_unoptimized


def digest_of(argument_types: Iterable[types.Type]) -> str:
    """Return a hash of some argument types, which is the same in every process.

    It covers the source of each named tuple among them. A loop can be given one from a module that
    it does not import, and its machine code then depends on the order of that tuple's fields.
    """
    modules = [each.__module__ for each in _named_tuples_in(argument_types)]
    key = [each.name for each in argument_types], modules, [*map(module_stamp, modules)]
    return hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def _named_tuples_in(numba_types: Iterable[types.Type]) -> Iterator[type]:
    """Yield the class of each named tuple among these types, at any depth."""
    for each in numba_types:
        numba_type = each.contents if isinstance(each, Reference) else each
        if isinstance(numba_type, types.BaseNamedTuple):
            yield numba_type.instance_class
        if isinstance(numba_type, types.BaseTuple):
            yield from _named_tuples_in(numba_type)


class _Library(codegen.JITCodeLibrary):
    """The code of one function."""

    def add_ir_module(self, module: ir.Module) -> None:
        """Add a module that Numba has written, marked to be left unoptimized if it is a wrapper."""
        if module.name == WRAPPER_MODULE:
            leave_unoptimized(module)
        super().add_ir_module(module)

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        """Simplify each function by itself.

        Numba sets up its passes again for each function, even a mere declaration, so it is shown
        only the defined ones. Release 0.61 sets them up once, and needs the real module for that.
        """
        if numba.version_info.short < (0, 62):
            super()._optimize_functions(module)
        elif module.name != WRAPPER_MODULE:
            defined = [function for function in module.functions if not function.is_declaration]
            super()._optimize_functions(SimpleNamespace(functions=defined))


class _DeferredLibrary(_Library):
    """The code of an inner function, which is left as LLVM instructions for its callers."""

    _final_module: binding.ModuleRef
    _linking_libraries: list[codegen.CodeLibrary]

    def finalize(self) -> None:
        """Finish the library without copying in its callees, or making machine code.

        LLVM's engine gets only the global variables of common linkage, which Numba goes on to set.
        The whole module is kept, for callers to link.
        """
        self.own_module = own = self._final_module
        common = [each for each in own.global_variables if each.linkage == binding.Linkage.common]
        self._final_module = binding.parse_assembly("\n".join(map(str, common)))
        self._finalize_final_module()
        self._final_module = own

    def _get_module_for_linking(self) -> binding.ModuleRef:
        """Return the function with all its callees, as a caller from plain `njit` expects it."""
        if self._shared_module is None:
            self._final_module = self.own_module.clone()
            for callee in dict.fromkeys(self._linking_libraries):
                self._final_module.link_in(callee._get_module_for_linking(), preserve=True)
        return super()._get_module_for_linking()


class _WholeLibrary(_Library):
    """The code of a loop or a stage, with that of every inner function that it reaches."""

    _linking_libraries: list[codegen.CodeLibrary]

    def finalize(self) -> None:
        """Copy in each callee once, at any remove, and make machine code of it all."""
        self._entries = {f.name for f in self._final_module.functions if not f.is_declaration}
        reached, self._linking_libraries = list(dict.fromkeys(self._linking_libraries)), []
        for library in reached:  # The list grows meanwhile.
            if isinstance(library, _DeferredLibrary):
                self._final_module.link_in(library.own_module, preserve=True)
                callees = dict.fromkeys(library._linking_libraries)
                reached += [each for each in callees if each not in reached]
            else:
                self._linking_libraries.append(library)
        super().finalize()

    def _optimize_final_module(self) -> None:
        """Optimize the module. Its callees become private, so that LLVM may change or drop them."""
        for function in self._final_module.functions:
            is_callee = function.name.startswith("_ZN") and function.name not in self._entries
            if is_callee and not function.is_declaration:
                function.linkage = binding.Linkage.internal
        super()._optimize_final_module()


class InnerCompiler(LeanCompiler):
    """Numba's own compiler, for a function that becomes part of its callers."""

    library_class: type[codegen.JITCodeLibrary] = _DeferredLibrary

    def define_pipelines(self) -> list[object]:
        """Return Numba's usual pipelines, set to write into a library of `library_class`."""
        state = self.state
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_name)
        state.library.enable_object_caching()
        return super().define_pipelines()


class WholeCompiler(InnerCompiler):
    """Numba's own compiler, for a function that gets machine code of its own."""

    library_class = _WholeLibrary

    def define_pipelines(self) -> list[object]:
        """Return Numba's usual pipelines, set to name the code after its argument types.

        Numba's own name leaves out the class of a named tuple. Two variants from the caches of
        different processes could then share a name, and one would run in place of the other.
        """
        self.state.func_id.func_qualname += "_" + digest_of(self.state.args)
        context = self.state.targetctx  # A copy that serves this function alone.
        context.get_python_api = functools.partial(ShortUnboxing, context)
        return super().define_pipelines()
