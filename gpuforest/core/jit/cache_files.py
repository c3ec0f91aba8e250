"""Where compiled loops are kept on disk, and in what form.

Each entry is one file, named after its key. There is no index, so any number of processes can fill
a cache at once. No name or key holds a path or a time, so a cache can be copied, and can serve a
package that has been moved.

    NUMBA_CACHE_DIR, if set  ->  the package's __pycache__  ->  the user's cache folder

Entries are written to the first of these folders that can be written. They are read from that one
and from all before it, so a cache that has become read-only still serves.
"""

import contextlib
import os
import pickle
import sys
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numba

_SUBFOLDER = "gpuforest-loops"
_CHECKSUM_BYTES = 4


def candidate_folders(package: Path) -> Iterator[Path]:
    """Yield the folders that may hold the cache of the package at this path, the best first."""
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, _SUBFOLDER)
    # A frozen program may be unpacked into a new folder for each run.
    if os.path.isdir(package) and not getattr(sys, "frozen", False):
        yield package / "__pycache__" / _SUBFOLDER
    with contextlib.suppress(RuntimeError):  # The user has no home.
        yield _user_cache() / _SUBFOLDER


def _user_cache() -> Path:
    """Return the folder in which this system keeps the caches of the user's programs."""
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Caches"
    given = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(given) if given else Path.home() / ".cache"


def is_writable(folder: Path) -> bool:
    """Return whether files can be made in this folder, which is itself made if it is absent."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def read_entry(folders: Iterable[Path], name: str) -> Any:
    """Return the unpickled entry of this name, or None if no folder in use has a sound one.

    An entry has a checksum, since damaged machine code would still load, and would then run.
    """
    for folder in folders:
        with contextlib.suppress(Exception):  # Unpickling can raise anything.
            contents = (folder / name).read_bytes()
            checksum, pickled = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
            if checksum == _checksum(name, pickled):
                return pickle.loads(pickled)
        if is_writable(folder):
            break
    return None


def write_entry(folders: Iterable[Path], name: str, pickled: bytes) -> None:
    """Store an entry in the first folder that can be written. A failure costs only the entry."""
    if (folder := next(filter(is_writable, folders), None)) is None:
        return
    draft = folder / f"{uuid.uuid4().hex}.draft"  # No reader ever sees half an entry.
    with contextlib.suppress(OSError):  # The disk is full, or the folder is gone.
        try:
            draft.write_bytes(_checksum(name, pickled) + pickled)
            os.replace(draft, folder / name)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(name: str, pickled: bytes) -> bytes:
    """Return a checksum of an entry and its name, so that a renamed file counts as damaged."""
    return zlib.crc32(pickled, zlib.crc32(name.encode())).to_bytes(_CHECKSUM_BYTES)
