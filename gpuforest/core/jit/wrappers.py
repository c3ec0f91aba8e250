"""A short entry from Python into a compiled loop. This too uses Numba's private parts.

Numba's *wrapper* turns Python objects into a loop's arguments. For a named tuple it checks each
field and branches on the result, and LLVM then optimizes all of that. For the loop that grows
trees, which is given about 100 fields, it would take two fifths of the compilation.
"""

import functools

from llvmlite import ir
from numba.core import cgutils, pythonapi, types

WRAPPER_MODULE = "wrapper"  # Numba's name for the module that holds a wrapper.


class ShortUnboxing(pythonapi.PythonAPI):
    """Numba's writer of calls to Python, which reads most tuples without a branch."""

    def to_native_value(self, kind: types.Type, given: ir.Value) -> pythonapi.NativeValue:
        """Write the instructions that turn a Python object into a value of this type."""
        if not isinstance(kind, types.BaseTuple) or not _is_plain(kind):
            return super().to_native_value(kind, given)
        return pythonapi.NativeValue(self._read(kind, given), is_error=self.c_api_error())

    def _read(self, kind: types.Type, given: ir.Value) -> ir.Value:
        """Write the instructions that read a tuple or a field, and return its value.

        Nothing is checked, since Numba has just chosen this code by the type of every field.
        """
        if isinstance(kind, types.BaseTuple):
            fields = [self._read(each, self.tuple_getitem(given, i)) for i, each in enumerate(kind)]
            return self.context.make_tuple(self.builder, kind, fields)
        if isinstance(kind, types.Array):
            array = cgutils.alloca_once(self.builder, self.context.get_value_type(kind))
            counts = self.context.enable_nrt  # Only then does an array need a count of references.
            adapt = self.nrt_adapt_ndarray_from_python if counts else self.numba_array_adaptor
            adapt(given, self.builder.bitcast(array, self.voidptr))
            return self.builder.load(array)
        if kind == types.int64:
            return self.long_as_longlong(given)
        if kind == types.float64:
            return self.float_as_double(given)
        return super().to_native_value(kind, given).value


@functools.cache
def _is_plain(kind: types.Type) -> bool:
    """Return whether a type holds only arrays, numbers and None, at any depth."""
    if isinstance(kind, types.BaseTuple):
        return all(map(_is_plain, kind))
    return isinstance(kind, types.Array | types.Number | types.Boolean | types.NoneType)


def leave_unoptimized(wrapper_module: ir.Module) -> None:
    """Tell LLVM to make a wrapper's machine code quickly. It runs once a call, and has no loop."""
    for function in wrapper_module.functions:
        if function.name.startswith("_ZN7cpython"):
            function.attributes.add("noinline")
            function.attributes.add("optnone")
