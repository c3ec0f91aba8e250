"""Read a kernel's parameters from its source, and check and pack the arguments of a call.

CuPy checks neither the number nor the types of a kernel's arguments.
"""

import numbers
import re
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuforest.backends.cuda.runtime import sources
from gpuforest.backends.cuda.runtime.buffer import Buffer

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_KERNEL = re.compile(r"^\s*KERNEL\s+(\w+)\s*\(([^)]*)\)", re.MULTILINE)
_QUALIFIER = re.compile(r"\b(?:const|__restrict__)\b")
_DECLARATION = re.compile(r"\s*(\w+)\b\s*(\*?)\s*(\w+)\s*")
_CODES = {"u1": "B", "u2": "H", "u4": "I", "u8": "Q", "i4": "i", "i8": "q", "f4": "f", "f8": "d"}
_REFUSALS = struct.error, OverflowError, TypeError  # What `struct` raises for a value.


class _Scalar:
    """A parameter or field that is a number.

    Like `_Pointer` and `_Struct`, it has a `code` for the `struct` module, an `alignment`, and a
    method `pack` that returns the C bytes of a value for a launch on GPU `index`.
    """

    def __init__(self, label: str, dtype: np.dtype) -> None:
        """Describe a number of this dtype that a kernel takes. `label` names it in errors."""
        self.label, self.dtype = label, dtype  # A label reads "`rules.max_depth` of grow".
        self.code, self.alignment = _CODES[dtype.str[1:]], dtype.itemsize
        self._pack = struct.Struct(f"<{self.code}").pack

    def pack(self, value: Any, index: int) -> bytes:
        """Return the C bytes of a number, or raise an error if it does not fit the dtype.

        `index`, the GPU of the launch, matters only for pointers.
        """
        try:
            return self._pack(value)
        except _REFUSALS:
            return self._pack(self.checked(value))

    def checked(self, value: Any) -> float:
        """Return the value as a Python number that fits, or raise an error that names it."""
        is_float = self.dtype.kind == "f"
        accepted = numbers.Real if is_float else numbers.Integral
        if not issubclass(type(value), (accepted, np.bool_)):
            raise TypeError(f"{self.label} takes {self.dtype}, not {type(value).__name__}.")
        number = float(value) if is_float else int(value)
        try:
            self._pack(number)
        except _REFUSALS:
            raise OverflowError(f"{self.label} is {value}, outside {self.dtype}.") from None
        return number


class _Pointer:
    """A parameter or field that takes a `Buffer` of its dtype on the kernel's GPU, or None."""

    code, alignment = "8s", 8

    def __init__(self, label: str, dtype: np.dtype | None) -> None:
        self.label, self.dtype = label, dtype  # The dtype is None for void*.

    def pack(self, value: object, index: int) -> bytes:
        """Return the eight bytes of a buffer's device address, or a null pointer for None.

        Raise an error unless the buffer has the right dtype and, if not empty, is on GPU `index`.
        """
        if value is None:
            return bytes(8)
        if type(value) is not Buffer:
            raise TypeError(f"{self.label} takes a Buffer or None, not {type(value).__name__}.")
        dtype, pointer = self.dtype, value.pointer
        if value.dtype is not dtype and dtype is not None and value.dtype != dtype:
            raise TypeError(f"{self.label} takes a buffer of {dtype}, not of {value.dtype}.")
        if pointer.device_id != index and value.size:
            raise ValueError(
                f"{self.label} is on GPU {pointer.device_id}, but the kernel runs on {index}."
            )
        return pointer.ptr.to_bytes(8, "little")


class _Struct:
    """A parameter or field that takes a named tuple, or a record, with the same field names.

    Its layout is worked out once, so that one call packs all its numbers and its padding.
    """

    def __init__(self, label: str, fields: dict[str, "_Parameter"], least_alignment: int) -> None:
        """Work out the C layout of a struct with these fields, including its padding.

        `label` names it in errors, and `least_alignment` is its `alignas`, or 1. Fields that are
        not numbers are noted, since each is turned into bytes before the struct is.
        """
        self.label, self._names, self._members = label, tuple(fields), tuple(fields.values())
        self.alignment: int = max(least_alignment, *(field.alignment for field in self._members))
        layout = "<"
        for field in self._members:
            layout += f"{-struct.calcsize(layout) % field.alignment}x{field.code}"
        packer = struct.Struct(f"{layout}{-struct.calcsize(layout) % self.alignment}x")
        self.code: str = f"{packer.size}s"
        self._pack = packer.pack
        self._packed_apart = [
            (position, field.pack)
            for position, field in enumerate(self._members)
            if not isinstance(field, _Scalar)
        ]

    def pack(self, value: Any, index: int) -> bytes:
        """Return the C bytes of a named tuple or a record, for a launch on GPU `index`.

        Raise an error if its field names are not the struct's, or if a field does not fit.
        """
        # An element of a record array serves as well as a named tuple.
        names = value.dtype.names if type(value) is np.void else getattr(value, "_fields", None)
        if names != self._names:
            raise TypeError(
                f"{self.label} takes a named tuple of {self._names}, "
                f"not {names or type(value).__name__}."
            )
        items = list(value)
        for position, pack in self._packed_apart:
            items[position] = pack(items[position], index)
        try:
            return self._pack(*items)
        except _REFUSALS:
            pairs = zip(self._members, items, strict=True)
            return self._pack(*(f.checked(x) if isinstance(f, _Scalar) else x for f, x in pairs))


_Parameter = _Scalar | _Pointer | _Struct


def kernel_names(text: str) -> list[str]:
    """Return the names of the kernels that a CUDA source defines."""
    return [match[1] for match in _KERNEL.finditer(_COMMENT.sub("", text))]


class Signature:
    """The parameters of the kernel `name` in an assembled source."""

    def __init__(self, name: str, source: str) -> None:
        """Parse the parameters of the kernel `name` from its CUDA source."""
        self._name = name
        self._code = _COMMENT.sub("", source)
        declarations = dict(_KERNEL.findall(self._code))[name]
        self._parameters = self._parse(declarations.split(","), prefix="")
        self._packers = [parameter.pack for parameter in self._parameters.values()]

    def pack(self, arguments: Sequence[object], index: int) -> list[bytes]:
        """Return the C bytes of each argument for a launch on GPU `index`, or raise an error that
        names the argument that does not fit."""
        if len(arguments) != len(self._parameters):
            raise TypeError(
                f"{self._name} takes {len(self._parameters)} arguments "
                f"({', '.join(self._parameters)}), not {len(arguments)}."
            )
        return [pack(value, index) for pack, value in zip(self._packers, arguments, strict=False)]

    def _parse(self, declarations: list[str], prefix: str) -> dict[str, _Parameter]:
        """Return a packer, by name, for each C declaration of a parameter or field.

        A packer checks a Python value and turns it into C bytes. `prefix` is the path of the
        enclosing struct, for error messages.
        """
        parameters = {}
        for declaration in filter(str.strip, declarations):
            match = _DECLARATION.fullmatch(_QUALIFIER.sub(" ", declaration))
            if not match:
                raise TypeError(
                    f"{self._name} declares {declaration.strip()!r}. "
                    "Write each parameter or field as `type name` or `type* name`."
                )
            type_name, star, name = match.groups()
            parameters[name] = self._parameter(type_name, bool(star), prefix + name)
        return parameters

    def _parameter(self, type_name: str, is_pointer: bool, path: str) -> _Parameter:
        """Return the packer that checks a Python value and turns it into the bytes of a C type.

        A struct's fields are read from the source. `path` names the parameter or field in errors.
        """
        label = f"`{path}` of {self._name}"
        elements = sources.element_types()
        if is_pointer and (type_name == "void" or type_name in elements):
            return _Pointer(label, elements.get(type_name))
        if type_name in sources.SCALARS:
            return _Scalar(label, elements[type_name])
        pattern = rf"\bstruct\s+(?:alignas\((\d+)\)\s+)?{type_name}\s*\{{([^}}]*)\}}"
        definition = re.search(pattern, self._code)
        if is_pointer or not definition:
            raise TypeError(f"{label} has the type {type_name}, which the host does not know.")
        fields = self._parse(definition[2].split(";"), prefix=f"{path}.")
        return _Struct(label, fields, int(definition[1] or 1))
