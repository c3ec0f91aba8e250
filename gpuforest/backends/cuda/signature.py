"""Read a kernel's parameters from its source, and check and pack the arguments of a call.

CuPy checks neither the number nor the types of a kernel's arguments.
"""

import numbers
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.backends.cuda import sources
from gpuforest.backends.cuda.buffer import Buffer

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_KERNEL = re.compile(r"^\s*KERNEL\s+(\w+)\s*\(([^)]*)\)", re.MULTILINE)
_QUALIFIER = re.compile(r"\b(?:const|__restrict__)\b")
_DECLARATION = re.compile(r"\s*(\w+)\b\s*(\*?)\s*(\w+)\s*")


@dataclass(frozen=True)
class _Scalar:
    label: str  # such as "rules.max_depth of grow", for errors
    dtype: np.dtype

    @property
    def alignment(self) -> int:
        return self.dtype.itemsize

    def pack(self, value: Any, index: int) -> bytes:
        is_float = self.dtype.kind == "f"
        accepted = numbers.Real if is_float else numbers.Integral
        if not issubclass(type(value), (accepted, np.bool_)):
            raise TypeError(f"{self.label} takes {self.dtype}, not {type(value).__name__}.")
        try:
            if is_float:
                return struct.pack(f"<{self.dtype.char}", float(value))
            return int(value).to_bytes(self.dtype.itemsize, "little", signed=self.dtype.kind == "i")
        except OverflowError:
            raise OverflowError(f"{self.label} is {value}, outside {self.dtype}.") from None


@dataclass(frozen=True)
class _Pointer:
    label: str
    dtype: np.dtype | None  # None for void*
    alignment = 8

    def pack(self, value: object, index: int) -> bytes:
        if value is None:
            return bytes(8)
        if not isinstance(value, Buffer):
            raise TypeError(f"{self.label} takes a Buffer or None, not {type(value).__name__}.")
        if self.dtype is not None and value.dtype != self.dtype:
            raise TypeError(f"{self.label} takes a buffer of {self.dtype}, not of {value.dtype}.")
        if value.size and value.pointer.device_id != index:
            raise ValueError(
                f"{self.label} is on GPU {value.pointer.device_id}, but the kernel runs on {index}."
            )
        return value.pointer.ptr.to_bytes(8, "little")


@dataclass(frozen=True)
class _Struct:
    label: str
    names: tuple[str, ...]
    fields: tuple["_Parameter", ...]
    alignment: int

    def pack(self, value: Any, index: int) -> bytes:
        # An element of a record array serves as well as a named tuple.
        names = value.dtype.names if isinstance(value, np.void) else getattr(value, "_fields", None)
        if names != self.names:
            raise TypeError(
                f"{self.label} takes a named tuple of {self.names}, "
                f"not {names or type(value).__name__}."
            )
        packed = b""
        for field, item in zip(self.fields, value, strict=True):
            packed += bytes(-len(packed) % field.alignment) + field.pack(item, index)
        return packed + bytes(-len(packed) % self.alignment)


_Parameter = _Scalar | _Pointer | _Struct


def kernel_names(text: str) -> list[str]:
    """The kernels that a text defines."""
    return [match[1] for match in _KERNEL.finditer(_COMMENT.sub("", text))]


class Signature:
    """The parameters of the kernel `name` in an assembled source."""

    def __init__(self, name: str, source: str) -> None:
        self._name = name
        self._code = _COMMENT.sub("", source)
        declarations = dict(_KERNEL.findall(self._code))[name]
        self._parameters = self._parse(declarations.split(","), prefix="")

    def pack(self, arguments: Sequence[object], index: int) -> list[bytes]:
        """The C value of each argument, for a launch on device `index`."""
        if len(arguments) != len(self._parameters):
            raise TypeError(
                f"{self._name} takes {len(self._parameters)} arguments "
                f"({', '.join(self._parameters)}), not {len(arguments)}."
            )
        pairs = zip(self._parameters.values(), arguments, strict=True)
        return [parameter.pack(argument, index) for parameter, argument in pairs]

    def _parse(self, declarations: list[str], prefix: str) -> dict[str, _Parameter]:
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
        alignment = max(int(definition[1] or 1), *(field.alignment for field in fields.values()))
        return _Struct(label, tuple(fields), tuple(fields.values()), alignment)
