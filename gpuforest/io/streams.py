"""Reading and writing a file object that the caller opened, which need not be able to seek."""

import errno
import io
import os
from collections.abc import Iterable
from typing import Any, Protocol

_CHUNK_BYTES = 2**20


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> int | None: ...


def is_path(file: object) -> bool:
    """Return whether this names a file. Some open files, such as fsspec's, are path-like too."""
    return isinstance(file, str | bytes | os.PathLike) and not isinstance(file, io.IOBase)


def name_of(file: Any) -> str:
    """Return the words by which a message refers to a path or a file object."""
    name = os.fspath(file) if is_path(file) else getattr(file, "name", None)
    return repr(name) if isinstance(name, str | bytes) else "The stream"


def read_at_most(file: Readable, n_bytes: int) -> bytes:
    """Return the next `n_bytes`, or fewer if the stream ends first. One read may give only some."""
    data = b""
    while len(data) < n_bytes and (chunk := _read(file, n_bytes - len(data))):
        data += chunk
    return data


def read_to_end(file: Readable) -> memoryview:
    """Return all the bytes that are left."""
    data = bytearray()
    while chunk := _read(file, _CHUNK_BYTES):
        data += chunk
    return memoryview(data)


def _read(file: Readable, n_bytes: int) -> bytes:
    """Return one read of up to `n_bytes`. Raise BlockingIOError if the stream is not ready."""
    if (chunk := file.read(n_bytes)) is None:
        raise _would_block(file)
    return chunk


def write_all(file: Writable, parts: Iterable[bytes]) -> None:
    """Write the parts and flush them. A stream without a buffer may take only some at a time."""
    for part in parts:
        start = 0
        while start < len(part):
            chunk = part[start : start + _CHUNK_BYTES]
            n_written = file.write(chunk)
            if n_written is None and not isinstance(file, io.RawIOBase):
                n_written = len(chunk)  # Many a hand-written class returns no count.
            if not n_written:
                raise _would_block(file)
            start += n_written
    if hasattr(file, "flush"):
        file.flush()


def _would_block(file: object) -> BlockingIOError:
    return BlockingIOError(errno.EAGAIN, f"{name_of(file)} is not ready. Give a blocking stream.")


def require_binary(file: Any, mode: str) -> None:
    """Raise unless this is a file object that serves as one opened with `mode`, "rb" or "wb"."""
    action, ability = ("read", "readable") if mode == "rb" else ("write", "writable")
    if not hasattr(file, action):
        raise TypeError(
            f"path is of type {type(file).__name__}, but it must be a path or a binary file object "
            f"with a {action} method."
        )
    remedy = f'Open it with the mode "{mode}", or use io.BytesIO.'
    if isinstance(file, io.IOBase) and not getattr(file, ability)():
        raise io.UnsupportedOperation(f"{name_of(file)} is not {ability}. {remedy}")
    if _is_text(file, mode):
        raise TypeError(f"{name_of(file)} is in text mode, but a model file is binary. {remedy}")


def _is_text(file: Any, mode: str) -> bool:
    """Return whether a file object is in text mode.

    An empty read or write finds out, since a wrapper such as tempfile's hides the class.
    """
    if mode == "rb":
        return isinstance(file.read(0), str)
    try:
        file.write(b"")
    except TypeError:
        return True
    return isinstance(file, io.TextIOBase)
