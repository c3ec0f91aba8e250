"""A fitted estimator as one file. docs/saving.md describes the format."""

import contextlib
import itertools
import json
import os
import struct
import zlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuforest.fit.boosting.loss_objects import with_loss_by_name
from gpuforest.fit.fitted import Fitted
from gpuforest.io import format1, packing, streams
from gpuforest.io.atomic import replace_file
from gpuforest.io.packing import FORMAT, WORD, Reader, field, require, require_support
from gpuforest.io.state import FIELDS, describe, pack_fitted, take_fitted
from gpuforest.tables import Schema, labels_from_json, labels_to_json
from gpuforest.tables.monotonic_cst import declared

_MAGIC = b"\x89gpuforest\r\n"  # A transfer as text spoils the first byte or the last two.
_PREFIX = struct.Struct("<12sIQ")  # The magic, the format, and the bytes in the header.
_CHECKSUM = struct.Struct("<I")

Source = str | os.PathLike[str] | streams.Readable
Destination = str | os.PathLike[str] | streams.Writable


def write(file: Destination, name: str, parameters: Mapping[str, object], fitted: Fitted) -> None:
    """Save a fitted model to a path or a binary file object.

    `name` is the name of the estimator's class, and `parameters` are its checked parameters.
    """
    parameters = with_loss_by_name(parameters)
    plain = {key: _to_json(key, value, fitted) for key, value in parameters.items()}
    header = {
        "estimator": {"class": name, "parameters": plain},
        "schema": fitted.schema.to_json(),
        "outputs": [None if each is None else labels_to_json(each) for each in fitted.task.outputs],
    }
    if "repeats" in header["schema"]:  # A release that cannot read those then asks for an upgrade.
        header["repeats"] = True
    text = json.dumps(header | describe(fitted), separators=(",", ":")).encode()
    text += b" " * (-len(text) % WORD.itemsize)
    head = _PREFIX.pack(_MAGIC, FORMAT, len(text)), text
    try:
        _store(file, _with_checksum(itertools.chain(head, pack_fitted(fitted))))
    except packing.DamagedError as error:
        raise ValueError(
            f"The model was not saved, since it would not load: {error}. That happens if y or "
            "sample_weight is changed during the fit. Fit it again."
        ) from None


def _store(file: Any, parts: Iterable[bytes]) -> None:
    """Replace the file at a path, or write to a file object. An error in `parts` writes nothing."""
    if streams.is_path(file):
        replace_file(file, parts)
    else:
        streams.require_binary(file, "wb")
        streams.write_all(file, list(parts))


def _with_checksum(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the parts, and then the CRC-32 of them all."""
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
        yield part
    yield _CHECKSUM.pack(checksum)


class ModelFile:
    """A model file in memory, whose format and checksum have been checked.

    The estimator's class `name` and `parameters` are read at once, and the arrays only by `fitted`.
    """

    def __init__(self, prefix: bytes, body: memoryview) -> None:
        """Check a file and parse its header. `prefix` is its first bytes, and `body` the rest."""
        require(len(prefix) == _PREFIX.size and len(body) >= _CHECKSUM.size, "it is truncated")
        _, version, n_bytes = _PREFIX.unpack(prefix)
        require_support(version <= FORMAT, f"format {version}")
        body, (checksum,) = body[: -_CHECKSUM.size], _CHECKSUM.unpack(body[-_CHECKSUM.size :])
        is_whole = zlib.crc32(body, zlib.crc32(prefix)) == checksum
        require(is_whole, "its checksum is wrong, so it was truncated or changed")
        require(version >= 1 and n_bytes <= len(body), "its format or header size is invalid")
        header = json.loads(str(body[:n_bytes], "utf-8"))
        estimator = field(header, "estimator", dict)
        self.name, parameters = field(estimator, "class", str), field(estimator, "parameters", dict)
        self.parameters = {key: _from_json(key, value) for key, value in parameters.items()}
        self._header = format1.upgraded_header(header) if version == 1 else header
        self._reader = Reader(body[n_bytes:], version)

    def fitted(self) -> Fitted:
        """Unpack and check the file's arrays, and return the fitted model.

        Call this only once, since it reads the arrays to their end.
        """
        header = self._header
        unknown = sorted(header.keys() - FIELDS - {"estimator", "schema", "outputs", "repeats"})
        require_support(not unknown, f"the header fields {unknown}")
        listed = field(header, "outputs", list)
        outputs = [None if each is None else labels_from_json(each) for each in listed]
        return take_fitted(header, self._reader, Schema.from_json(header.get("schema")), outputs)


def _read_prefix(file: streams.Readable, name: str) -> bytes:
    """Read and return a model file's first bytes: its magic, its format and its header size.

    A file of another kind raises ValueError before the rest of it is read. `name` is what the error
    calls the file.
    """
    prefix = streams.read_at_most(file, _PREFIX.size)
    if not _MAGIC.startswith(prefix[: len(_MAGIC)]):
        raise ValueError(
            f"{name} is not a gpuforest model file, or its start is damaged. "
            "gpuforest.load reads what save wrote; a pickle needs pickle.load or joblib.load."
        )
    return prefix


def _read_path(path: Any, name: str) -> tuple[bytes, memoryview]:
    """Return a model file's first bytes, which give its format and header size, and all the rest.

    `name` is what an error calls the file.
    """
    with open(path, "rb") as file:
        prefix = _read_prefix(file, name)
        # NumPy asks for large pages, which makes a big read several times faster.
        body = np.empty(os.fstat(file.fileno()).st_size, np.uint8).data
        return prefix, body[: file.readinto(body)] if len(body) else streams.read_to_end(file)


def _read_stream(file: Any, name: str) -> tuple[bytes, memoryview]:
    """Return a model's first bytes, which give its format and header size, and all the rest.

    They are read from the file object's position on. `name` is what an error calls the file.
    """
    streams.require_binary(file, "rb")
    if not (prefix := _read_prefix(file, name)):
        raise ValueError(f"{name} has no bytes left to read. After a save, call seek(0) on it.")
    return prefix, streams.read_to_end(file)


@contextlib.contextmanager
def reading(file: Source) -> Iterator[ModelFile]:
    """Yield the `ModelFile` read from a path or a file object.

    A ValueError in the block is raised again with a message that calls the file damaged.
    """
    if isinstance(file, bytes) and file.startswith(_MAGIC):
        raise TypeError("path holds the bytes of a model file. Pass io.BytesIO(those bytes).")
    name = streams.name_of(file)
    prefix, body = (_read_path if streams.is_path(file) else _read_stream)(file, name)
    try:
        yield ModelFile(prefix, body)
    except packing.UnsupportedError as error:
        raise ValueError(f"{name} cannot be loaded. {error}") from None
    except (ValueError, RecursionError) as error:
        problem = str(error).rstrip(".")
        raise ValueError(f"{name} is damaged: {problem}. Copy or save it again.") from None


def _to_json(name: str, value: object, fitted: Fitted) -> object:
    """Return the value of the parameter `name` as JSON data.

    What JSON cannot hold gets a substitute: the fit's seed for a RandomState, "loss" for a
    callable `scoring`, and True for any other callable.
    """
    if name == "scoring" and callable(value):
        return "loss"
    if name == "interaction_cst" and isinstance(value, Iterable) and not isinstance(value, str):
        items = [_to_json(name, item, fitted) for item in value]
        return sorted(items, key=repr) if isinstance(value, Set) else items
    if name == "monotonic_cst":
        return declared(value)
    if isinstance(value, Mapping):
        return _weights_to_json(value, fitted.task.parts[0].classes)
    if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
        own = zip(value, itertools.cycle(fitted.task.parts))
        return {"by_output": [_weights_to_json(weights, part.classes) for weights, part in own]}
    if not isinstance(value, str) and np.ndim(listed := np.asarray(value, object)) == 1:
        return [_to_json(name, item, fitted) for item in listed]
    if isinstance(value, np.random.RandomState):
        return fitted.seed
    if isinstance(value, bool | np.bool_) or callable(value):
        return bool(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    return value


def _weights_to_json(class_weight: Mapping[Hashable, float], classes: np.ndarray) -> list[object]:
    """Return a `class_weight` dict as a list of [stored label, weight] pairs."""
    # A tuple can be a label only as a category, so it is kept only for a model that has such.
    has_tuples = any(isinstance(label, tuple) for label in classes)
    pairs: list[object] = []
    for key, weight in class_weight.items():
        label = np.empty(1, key.dtype if isinstance(key, np.datetime64 | np.timedelta64) else "O")
        label[0] = key
        if has_tuples or not isinstance(key, tuple):
            with contextlib.suppress(ValueError):  # A key that no label can equal weighs nothing.
                pairs.append([labels_to_json(label), float(weight)])
    return pairs


def _from_json(name: str, data: object) -> object:
    """Return the value of the parameter `name` from its JSON data.

    Only `class_weight` needs converting. Malformed data is returned as it is, for the check of the
    parameters to refuse.
    """
    if name == "class_weight" and type(data) is dict and type(data.get("by_output")) is list:
        return [_from_json(name, each) for each in data["by_output"]]
    if name != "class_weight" or type(data) is not list:
        return data
    if not all(type(pair) is list and list(map(type, pair)) == [dict, float] for pair in data):
        return data
    return {labels_from_json(label)[0]: weight for label, weight in data}
