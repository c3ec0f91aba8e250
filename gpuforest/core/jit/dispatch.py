"""Choosing a function by the type of a value, while compiling."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from numba import types
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., object])


def by_class_of(functions: Mapping[type, Function]) -> Callable[[object], Function]:
    """Return a chooser for compiled code, which maps a named tuple to the function for its class.

        area = by_class_of({Circle: circle_area, Square: square_area})
        ...
        area(shape)(shape)  # In compiled code.

    The choice costs nothing at run time, and the functions that are not chosen are never compiled.
    """

    @intrinsic
    def chosen(_: object, value: types.BaseNamedTuple) -> tuple[object, Callable[..., object]]:
        """Pick the function while Numba compiles, by the class of the named tuple."""
        function_type = types.Dispatcher(functions[value.instance_class])
        return function_type(value), lambda context, *_: context.get_dummy_value()

    return chosen
