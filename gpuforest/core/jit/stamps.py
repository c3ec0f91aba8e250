"""Checksums of source files, which keep the cache from serving machine code that is out of date.

Numba discards a cached loop only when the loop's own file changes. But its machine code also holds
the functions, constants and record layouts that the file imports, directly or through other files:

    leaf_sums.py ---> walk.py ---> constants.py
                                        ^
    histogram.py -----------------------+

A module's *stamp* is a checksum of all those files. Here an edit of walk.py changes its own stamp
and that of leaf_sums.py, and an edit of constants.py changes all four. Only modules of the same
top-level package count.

A package that is zipped, frozen or only bytecode has one stamp for all of its modules.
"""

import functools
import hashlib
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

# Parsing every file would take longer than importing it. The newline lets the search skip ahead.
_IMPORT = re.compile(r"\n *(?:from ([\w.]+) )?import (\([^)]*\)|.*)")
_IMPORTED_NAME = re.compile(r"([\w.*]+)(?: as \w+)?")
_COMMENT = re.compile(r"#.*")


class _Source(NamedTuple):
    """What a stamp needs to know of one module."""

    checksum: int
    imports: frozenset[str]  # The modules of its own package that it imports.


def module_stamp(module: str) -> str:
    """Return a checksum of an imported module and of all that it imports, at any remove."""
    return _stamp(root_of(module), module)


def package_stamp(module: str) -> str:
    """Return a checksum of every module in the top-level package of an imported module."""
    return _stamp_of_all(root_of(module))


def modules_in_reach(root: Path, module: str) -> set[str]:
    """Return this module's name and those of all that it imports, from the package at `root`."""
    reached, waiting = set[str](), {module}
    while waiting:
        reached |= waiting
        waiting = set[str]().union(*(_read(root, name).imports for name in waiting)) - reached
    return reached


@functools.cache
def _stamp(root: Path, module: str) -> str:
    """Return a checksum of the source of a module and of the package's modules that it reaches."""
    if not _has_sources(root):
        return _stamp_of_all(root)
    return _combined(root, modules_in_reach(root, module))


@functools.cache
def _stamp_of_all(root: Path) -> str:
    """Return a checksum of the whole package, in whatever form it is installed."""
    if _has_sources(root):
        return _combined(root, _files(root))
    return f"{zlib.crc32(repr(sorted(_checksums_of_build(root))).encode()):08x}"


@functools.cache
def _has_sources(root: Path) -> bool:
    """Return whether every module of the package at `root` is imported from a source file."""
    suffixes = {path.suffix for path in _files(root).values()}
    return suffixes == {".py"} and not getattr(sys, "frozen", False)


def _checksums_of_build(root: Path) -> Iterator[tuple[str, int | str]]:
    """Yield a name and a checksum for all that may hold the code of a package without sources.

    That is its files of bytecode, the members of its zip archive, or the program that it is frozen
    into.
    """
    files = _files(root)
    yield from ((name, zlib.crc32(path.read_bytes())) for name, path in files.items())
    archive = next((each for each in root.parents if each.is_file()), None)
    if archive is not None and zipfile.is_zipfile(archive):
        prefix = root.relative_to(archive).as_posix()
        with zipfile.ZipFile(archive) as opened:
            members = [each for each in opened.infolist() if each.filename.startswith(prefix)]
        yield from ((each.filename, each.CRC) for each in members)
    elif getattr(sys, "frozen", False):
        with open(sys.executable, "rb") as program:
            yield "", hashlib.file_digest(program, "sha256").hexdigest()


def _combined(root: Path, modules: Iterable[str]) -> str:
    """Return one checksum of these modules' sources, as eight hexadecimal digits."""
    checksums = [(name, _read(root, name).checksum) for name in sorted(modules)]
    return f"{zlib.crc32(repr(checksums).encode()):08x}"


def root_of(module: str) -> Path:
    """Return the folder of a module's top-level package, or its own file if it is in none."""
    top = sys.modules[module.partition(".")[0]]
    return Path(next(iter(getattr(top, "__path__", [])), getattr(top, "__file__", None) or module))


@functools.cache
def _files(root: Path) -> dict[str, Path]:
    """Return the file of each module under `root`, by the module's name.

    It is the module's source if there is one, and otherwise its bytecode.
    """
    paths = [root] if root.is_file() else []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = set(subfolders) - {"__pycache__"}
        paths += [Path(folder, name) for name in names if name.endswith((".py", ".pyc"))]
    files = {}
    for path in sorted(paths, key=lambda path: path.suffix == ".py"):
        parts = path.with_suffix("").parts[len(root.parts) - 1 :]
        files[".".join(parts).removesuffix(".__init__")] = path
    return files


@functools.cache
def _read(root: Path, module: str) -> _Source:
    """Return the checksum of a module's source, and the package's modules that it imports.

    A file is read once, while the package is imported. So the checksum describes the code that this
    process runs, even if the file is edited later.
    """
    files = _files(root)
    try:
        text = files[module].read_text(encoding="utf-8")
    except (KeyError, OSError):  # It was made at run time, or its file has just been removed.
        return _Source(0, frozenset())
    package = module if files[module].stem == "__init__" else module.rpartition(".")[0]
    imports = set()
    for origin, names in _IMPORT.findall("\n" + _COMMENT.sub("", text)):
        origin = resolve_name(origin, package)
        for name in _IMPORTED_NAME.findall(names):
            whole_name = f"{origin}.{name}" if origin else name
            imports.add(whole_name if whole_name in files else origin)
    return _Source(zlib.crc32(text.encode()), frozenset(imports & files.keys()))
