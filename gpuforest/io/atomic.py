"""Replacing a file in one step."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterable
from pathlib import Path


def replace_file(path: str | os.PathLike[str], parts: Iterable[bytes]) -> None:
    """Write `parts` to the file at `path`, so that a failure leaves the old file whole.

    The bytes go to a temporary file in the same folder, which is then renamed. A symbolic link is
    followed, and the old file's permissions are kept.
    """
    target = Path(os.path.realpath(path))
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):
        kind = IsADirectoryError if stat.S_ISDIR(old.st_mode) else OSError
        raise kind(f"{os.fspath(path)!r} is not a regular file. Give the path of one.")
    if old and not os.access(target, os.W_OK):
        raise PermissionError(f"{os.fspath(path)!r} is read-only. Give another path.")
    mode = stat.S_IMODE(old.st_mode) if old else 0o666
    draft = target.with_name(f".gpuforest-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                _keep_access(draft, old)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.errno:  # Name the file that the caller knows.
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    with contextlib.suppress(OSError):  # Not every system can flush a folder.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _keep_access(draft: Path, old: os.stat_result) -> None:
    """Give `draft` the old file's owner, group and mode, as far as the system allows."""
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(draft, owner, group)
    with contextlib.suppress(OSError):
        draft.chmod(stat.S_IMODE(old.st_mode))
