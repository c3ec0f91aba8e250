"""How hooks.py calls a stage without copying its code. This too uses Numba's private parts.

A caller's machine code holds only the stage's *symbol*, a name that is the same in every process.
Its cache entry lists the stages that it calls, and loading it loads those first:

    grow, for squared error ---+---> "...histogram._add_block.3f9c..."
    grow, under constraints ---+            one entry in the cache, and one copy in memory
    the finder's search -------+
"""

import copy
import sys
from collections.abc import Callable
from typing import NamedTuple

from llvmlite import binding
from numba.core import compiler, registry, types

from gpuforest.core.jit.linking import digest_of
from gpuforest.core.jit.stamps import module_stamp


class _Variant(NamedTuple):
    """A stage for one list of argument types. The cache keeps these, to find the stage again."""

    module: str
    name: str
    argument_types: tuple[types.Type, ...]

    def symbol(self) -> str:
        """Return a name that differs for any two variants whose machine code may differ."""
        stamp, digest = module_stamp(self.module), digest_of(self.argument_types)
        return f"{self.module}.{self.name}.{stamp}.{digest}"

    def load(self) -> None:
        """Define the symbol in this process, from the cache or by compiling."""
        getattr(sys.modules[self.module], self.name).compile(self.argument_types)


_DEFINED: dict[str, _Variant] = {}  # By symbol.


def call_by_symbol(dispatcher: registry.CPUDispatcher) -> None:
    """Have compiled code call this function by its symbol, where Numba would copy it in."""
    function, add_overload = dispatcher.py_func, dispatcher.add_overload
    context = dispatcher.targetctx

    def define(result: compiler.CompileResult) -> None:
        """Give a symbol to a variant that has just been compiled or loaded."""
        if getattr(sys.modules[function.__module__], function.__name__, None) is not dispatcher:
            raise TypeError(f"The stage {function.__name__} must be a global of its own module.")
        variant = _Variant(function.__module__, function.__name__, tuple(result.signature.args))
        declared = copy.copy(result.fndesc)
        declared.mangled_name, declared.inline = variant.symbol(), False
        address = result.library.get_pointer_to_function(result.fndesc.mangled_name)
        binding.add_symbol(declared.mangled_name, address)
        _DEFINED[declared.mangled_name] = variant
        context.remove_user_function(result.entry_point)
        context.insert_user_function(result.entry_point, declared)
        add_overload(result)

    dispatcher.add_overload = define


def with_stages(result: compiler.CompileResult) -> compiler.CompileResult:
    """Return compiled code as the cache is to keep it, so that its stages are loaded before it."""
    names = (function.name for function in result.library._final_module.functions)
    loaders: list[Callable[[], None]] = [_DEFINED[name].load for name in names if name in _DEFINED]
    return result._replace(reload_init=[*result.reload_init, *loaders])
