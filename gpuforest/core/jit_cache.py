"""Numba's cache on disk, made safe to lose: what cannot be read is compiled and written again."""

import contextlib
import functools
import pickle
import re
import sys
import zlib
from collections.abc import Callable, Hashable

import numba
from numba.core import caching, compiler, serialize


def _checksum(entry: bytes) -> int:
    return zlib.crc32(entry, zlib.crc32(numba.__version__.encode()))


class _CheckedFiles(caching.IndexDataCacheFile):
    """An entry has a checksum, since damaged machine code would still load, and would then run.

    It also repeats its key: Numba writes the index first, so after a failed write, or a race
    between processes, the index can lead to the code for other argument types.
    """

    def save(self, key: Hashable, data: object) -> None:
        entry = serialize.dumps((key, data))
        super().save(key, (_checksum(entry), entry))

    def load(self, key: Hashable) -> object:
        with contextlib.suppress(Exception):  # Unpickling damaged bytes can raise anything.
            checksum, entry = super().load(key)
            if checksum == _checksum(entry):
                own_key, data = pickle.loads(entry)
                return data if own_key == key else None
        return None

    def _load_index(self) -> dict[Hashable, str]:
        try:
            names = super()._load_index()
            is_sound = all(re.fullmatch(r"[\w.-]+\.nbc", name) for name in names.values())
        except Exception:
            return {}
        return names if is_sound else {}


@functools.cache
def _say_compiling() -> None:
    """Once, and only to a person."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # There may be no stream.
        if sys.stderr.isatty():
            print(
                "gpuforest is compiling for this machine. Later runs use a cache.", file=sys.stderr
            )


class CheckedCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Hashable, context: object) -> object:
        if (found := super().load_overload(signature, context)) is None:
            _say_compiling()
        return found

    def save_overload(self, signature: Hashable, compiled: compiler.CompileResult) -> None:
        with contextlib.suppress(OSError):  # The disk is full, or the folder is gone or locked.
            super().save_overload(signature, compiled)
