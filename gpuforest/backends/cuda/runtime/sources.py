"""Turn a file of kernels/ into one self-contained text for the compiler.

Headers are inlined because CuPy keys its disk cache on the text that it is given: an edit to a
header that was only included would go unseen.
"""

import re
from collections.abc import Iterator, Mapping
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from types import ModuleType
from typing import get_type_hints

import numpy as np

from gpuforest.backends.cuda.runtime import boost_layout, boost_structs, layout, structs

# Our name -> the C type and the dtype.
SCALARS: dict[str, tuple[str, np.dtype]] = {
    "u8": ("unsigned char", np.dtype(np.uint8)),
    "u16": ("unsigned short", np.dtype(np.uint16)),
    "u32": ("unsigned int", np.dtype(np.uint32)),
    "u64": ("unsigned long long", np.dtype(np.uint64)),
    "i32": ("int", np.dtype(np.int32)),
    "i64": ("long long", np.dtype(np.int64)),
    "f32": ("float", np.dtype(np.float32)),
    "f64": ("double", np.dtype(np.float64)),
}

_INCLUDE = re.compile(r'\s*#\s*include\s+"([^"]+)"')
_PRAGMA_ONCE = re.compile(r"\s*#\s*pragma\s+once")


def directory() -> Traversable:
    """Return kernels/, which is inside the package in a wheel or a zip, and beside it in a
    checkout."""
    package = resources.files("gpuforest")
    places = [package, package.parent] if isinstance(package, Path) else [package]
    for candidate in (place / "kernels" for place in places):
        if (candidate / "common" / "common.cuh").is_file():
            return candidate
    raise FileNotFoundError(f"The CUDA sources are missing from {package}. Reinstall gpuforest.")


def files() -> dict[str, str]:
    """Return the text of every .cu and .cuh file, by its path within kernels/."""
    return dict(_files_under(directory(), ""))


def _files_under(folder: Traversable, prefix: str) -> Iterator[tuple[str, str]]:
    """Yield the path, after `prefix`, and the text of each .cu and .cuh file, in sorted order."""
    for item in sorted(folder.iterdir(), key=lambda item: item.name):
        if item.name.endswith((".cu", ".cuh")):
            yield prefix + item.name, item.read_text(encoding="utf-8")
        elif item.is_dir():
            yield from _files_under(item, f"{prefix}{item.name}/")


def variants(file: str) -> list[dict[str, int]]:
    """Return every set of defines with which a file of kernels/ is compiled."""
    return layout.VARIANTS.get(file, [{}])


def element_types() -> dict[str, np.dtype]:
    """Return the dtype of each C type that a buffer may hold, by the type's name."""
    scalars = {name: dtype for name, (_, dtype) in SCALARS.items()}
    return scalars | layout.RECORDS | boost_layout.RECORDS


def assemble(file: str, defines: Mapping[str, int]) -> str:
    """Return the whole source of one variant of a file of kernels/.

    It has the typedefs, defines and structs that the host shares with kernels, and then the file
    with its headers inlined. The order of `defines` does not change the text. Only the files of
    boost/ get the booster's declarations, so that the others compile no slower.
    """
    shared: dict[str, float] = dict(layout.DEFINES)
    records, modules = layout.RECORDS, [structs]
    if file.startswith("boost/"):
        shared |= boost_layout.DEFINES
        records, modules = records | boost_layout.RECORDS, [structs, boost_structs]
    lines = ['#line 1 "prelude"']
    lines += [f"typedef {c_type} {name};" for name, (c_type, _) in SCALARS.items()]
    for name, value in (shared | dict(sorted(defines.items()))).items():
        literal = value.hex() if isinstance(value, float) else _literal(int(value))
        lines.append(f"#define {name} {literal}")
    declared: set[str] = set()
    for name in records:
        lines += _declare(name, records, declared)
    lines += _declare_structs(modules)
    lines += _inline(file, files(), set())
    return "\n".join(lines) + "\n"


def _literal(value: int) -> str:
    """Return a C literal of the first of i32, u32, i64 and u64 that holds the value."""
    if value < 0:
        return f"(-{-value - 1}{'' if value >= -(2**31) else 'LL'} - 1)"
    for bits, suffix in ((31, ""), (32, "U"), (63, "LL"), (64, "ULL")):
        if value < 2**bits:
            return f"{value}{suffix}"
    raise ValueError(f"The define {value} does not fit in 64 bits.")


def _declare(name: str, records: Mapping[str, np.dtype], declared: set[str]) -> Iterator[str]:
    """Yield the C lines that declare one of the `records`, after the records in it.

    Names in `declared` are skipped, and new ones are added to it.
    """
    if name in declared:
        return
    declared.add(name)
    record = records[name]
    fields = [(field, record[field]) for field in record.names or ()]
    if record != np.dtype(fields, align=True):
        raise TypeError(f"The record {name} is not laid out as in C. Build it with align=True.")
    type_names = {dtype: type_name for type_name, dtype in element_types().items()}
    members = []
    for field, whole in fields:
        dtype, lengths = whole.base, "".join(f"[{length}]" for length in whole.shape)
        if dtype not in type_names:
            raise TypeError(f"{name}.{field} is {dtype}, which is neither a scalar nor a record.")
        if dtype.names:
            yield from _declare(type_names[dtype], records, declared)
        members.append(f"{type_names[dtype]} {field}{lengths};")
    # Aligned, 16 bytes move in one instruction. NumPy would not align them inside another record.
    nested = any(other[key] == record for other in records.values() for key in other.names or ())
    alignment = "alignas(16) " if record.itemsize % 16 == 0 and not nested else ""
    yield f"struct {alignment}{name} {{ {' '.join(members)} }};"
    yield f'static_assert(sizeof({name}) == {record.itemsize}, "{name} differs from its dtype");'


def _declare_structs(modules: list[ModuleType]) -> Iterator[str]:
    """Yield the C declaration of each named tuple in these modules."""
    names: dict[object, str] = {int: "i64", float: "f64"}
    for name, struct in (item for module in modules for item in vars(module).items()):
        if hasattr(struct, "_fields"):
            names[struct] = name.removeprefix("Device")
            members = [
                f"{names.get(kind) or kind.__metadata__[0]} {field};"
                for field, kind in get_type_hints(struct, include_extras=True).items()
            ]
            yield f"struct {names[struct]} {{ {' '.join(members)} }};"


def _inline(file: str, texts: Mapping[str, str], seen: set[str]) -> Iterator[str]:
    """Yield the lines of a file, with each header in place of its first #include.

    `seen` gathers the files that are inlined already. #line directives keep the compiler's messages
    pointing to the original files.
    """
    seen.add(file)
    yield f'#line 1 "{file}"'
    for number, line in enumerate(texts[file].splitlines(), start=1):
        include = _INCLUDE.match(line)
        if include and include[1] not in seen:
            yield from _inline(include[1], texts, seen)
            yield f'#line {number + 1} "{file}"'
        else:
            yield "" if include or _PRAGMA_ONCE.match(line) else line
