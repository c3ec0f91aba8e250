"""A fitted estimator as one file. docs/saving.md describes the format."""

import itertools
import json
import os
import struct
import zlib
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from gpuforest.backends import rota
from gpuforest.backends.protocol import Bootstrap
from gpuforest.core.constants import MAX_ROWS
from gpuforest.core.criteria import CRITERIA
from gpuforest.estimators.base import BaseTrees, Classifier
from gpuforest.estimators.forest import BaseForest
from gpuforest.fit.fitted import Batch, Fitted, OutOfBag
from gpuforest.io.atomic import replace_file
from gpuforest.io.header import estimator_from_json, estimator_to_json
from gpuforest.io.packing import FORMAT, WORD, DamagedError, Reader, check_format, pack, require
from gpuforest.io.trees import pack_forest, take_forest
from gpuforest.model.kept_targets import pack_targets, take_targets
from gpuforest.tables import Schema, labels_from_json, labels_to_json

_MAGIC = b"\x89gpuforest\r\n"  # A transfer as text spoils the first byte or the last two.
_PREFIX = struct.Struct("<12sIQ")  # The magic, the format, and the bytes in the header.
_CHECKSUM = struct.Struct("<I")
_FIELDS = {
    *("estimator", "schema", "classes", "criterion", "max_features", "device", "seed"),
    *("batches", "out_of_bag", "targets"),
}


def save(model: BaseTrees, path: str | os.PathLike[str]) -> None:
    fitted = model._fitted
    text = json.dumps(_header(model, fitted), separators=(",", ":")).encode()
    text += b" " * (-len(text) % WORD.itemsize)
    head = _PREFIX.pack(_MAGIC, FORMAT, len(text)), text
    try:
        replace_file(path, _with_checksum(itertools.chain(head, _arrays(fitted))))
    except DamagedError as error:
        raise ValueError(
            f"The model was not saved, since it would not load: {error}. That happens if y or "
            "sample_weight is changed during the fit. Fit it again."
        ) from None


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote to this file. Nothing in the file is run as code.

    Raises ValueError if the file is of another kind, damaged, or in a newer format.
    """
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        prefix = file.read(_PREFIX.size)
        if not _MAGIC.startswith(prefix[: len(_MAGIC)]):
            raise ValueError(
                f"{name} is not a gpuforest model file, or its start is damaged. "
                "gpuforest.load reads what save wrote; a pickle needs pickle.load or joblib.load."
            )
        if len(prefix) == _PREFIX.size:
            check_format(_PREFIX.unpack(prefix)[1], name)
        # NumPy asks for large pages, which makes a big read several times faster.
        body = np.empty(os.fstat(file.fileno()).st_size, np.uint8).data
        body = body[: file.readinto(body)] if len(body) else memoryview(file.read())
    try:
        return _parse(prefix, body)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{name} is damaged: {str(error).rstrip('.')}. Copy or save it again."
        ) from None


def _with_checksum(parts: Iterator[bytes]) -> Iterator[bytes]:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
        yield part
    yield _CHECKSUM.pack(checksum)


def _header(model: BaseTrees, fitted: Fitted) -> dict[str, Any]:
    return {
        "estimator": estimator_to_json(model),
        "schema": fitted.schema.to_json(),
        "classes": None if fitted.classes is None else labels_to_json(fitted.classes),
        "criterion": fitted.criterion.name,
        "max_features": fitted.max_features,
        "device": fitted.device,
        "seed": fitted.seed,
        "batches": list(map(_batch_to_json, fitted.batches)),
        "out_of_bag": fitted.out_of_bag is not None,
        "targets": fitted.targets is not None,
    }


def _batch_to_json(batch: Batch) -> dict[str, int]:
    bootstrap = batch.bootstrap
    return {
        "n_rows": batch.n_rows,
        "n_draws": bootstrap.n_draws if bootstrap else 0,
        "rotates": int(bool(bootstrap and bootstrap.rotates)),
        "checksum": batch.checksum,
    }


def _arrays(fitted: Fitted) -> Iterator[bytes]:
    yield from pack_forest(fitted.forest)
    for batch in fitted.batches:
        yield pack(batch.seeds)
        if batch.bootstrap:
            yield pack(np.diff(batch.bootstrap.cumulative, prepend=0))
    if fitted.out_of_bag:
        predictions, score = fitted.out_of_bag
        yield pack(predictions)
        yield pack(float(score) if isinstance(score, Real) else np.nan)
    if fitted.targets:
        yield from pack_targets(fitted.targets)


def _parse(prefix: bytes, body: memoryview) -> BaseTrees:
    require(len(prefix) == _PREFIX.size and len(body) >= _CHECKSUM.size, "it is truncated")
    _, version, n_bytes = _PREFIX.unpack(prefix)
    body, (checksum,) = body[: -_CHECKSUM.size], _CHECKSUM.unpack(body[-_CHECKSUM.size :])
    is_whole = zlib.crc32(body, zlib.crc32(prefix)) == checksum
    require(is_whole, "its checksum is wrong, so it was truncated or changed")
    require(version >= 1 and n_bytes <= len(body), "its format or header size is invalid")
    header = json.loads(str(body[:n_bytes], "utf-8"))
    require(type(header) is dict and header.keys() == _FIELDS, "the header has the wrong fields")
    model, reader = estimator_from_json(header["estimator"]), Reader(body[n_bytes:], version)
    fitted = _take_fitted(model, header, reader)
    reader.finish()
    return model._adopt(fitted)


def _integer(fields: dict[str, Any], name: str, low: int, high: int) -> int:
    value = fields.get(name)
    require(type(value) is int and low <= value <= high, f"{name} is not from {low} to {high}")
    return fields[name]


def _take_fitted(model: BaseTrees, header: dict[str, Any], reader: Reader) -> Fitted:
    schema, is_classifier = Schema.from_json(header["schema"]), isinstance(model, Classifier)
    require((header["classes"] is not None) == is_classifier, "only a classifier has labels")
    classes = labels_from_json(header["classes"]) if is_classifier else None
    require(str(header["criterion"]) in CRITERIA, "the criterion is unknown")
    criterion = CRITERIA[header["criterion"]]
    require(criterion.is_for_classes == is_classifier, "the criterion is for another task")
    require(type(header["device"]) is str, "the device is not text")
    require(type(header["out_of_bag"]) is type(header["targets"]) is bool, "a flag is not boolean")
    require(type(header["batches"]) is list, "the batches are not a list")
    forest = take_forest(reader, schema.n_features, 0 if classes is None else len(classes))
    batches = tuple(_take_batch(fields, reader) for fields in header["batches"])
    n_seeds, n_trees = sum(len(batch.seeds) for batch in batches), len(forest.trees)
    is_matched = n_seeds == n_trees if isinstance(model, BaseForest) else n_seeds <= n_trees == 1
    require(is_matched, f"there are {n_trees} trees for {n_seeds} seeds")
    out_of_bag = targets = None
    if header["out_of_bag"]:
        require(batches, "there are out-of-bag predictions for no rows")
        n_rows = batches[-1].n_rows
        predictions = reader.take(np.float64, "out-of-bag predictions", n_rows * forest.n_outputs)
        (score,) = reader.take(np.float64, "out-of-bag scores", 1).tolist()
        out_of_bag = OutOfBag(predictions.reshape(n_rows, -1), score)
    if header["targets"]:
        require(not is_classifier, "only a regressor keeps targets")
        targets = take_targets(reader, forest.addresses["n_leaves"].copy())
    return Fitted(
        schema=schema,
        forest=forest,
        classes=classes,
        criterion=criterion,
        max_features=_integer(header, "max_features", 1, schema.n_features),
        device=header["device"],
        seed=_integer(header, "seed", 0, 2**32 - 1),
        batches=batches,
        out_of_bag=out_of_bag,
        targets=targets,
    )


def _take_batch(fields: Any, reader: Reader) -> Batch:
    require(type(fields) is dict, "a batch is not an object")
    n_rows = _integer(fields, "n_rows", 0, MAX_ROWS)
    seeds, bootstrap = reader.take(np.uint64, "seeds"), None
    if n_draws := _integer(fields, "n_draws", 0, MAX_ROWS):
        steps = reader.take(np.int64, "draw weights")
        cumulative = steps.cumsum()
        # A sum that overflows turns negative.
        is_valid = len(cumulative) == n_rows and cumulative.min() >= 0 and cumulative[-1] > 0
        require(is_valid or not len(cumulative), "the draw weights are invalid")
        rotates = reader.version > 1 and _integer(fields, "rotates", 0, 1) == 1
        bootstrap = Bootstrap(n_rows, n_draws, cumulative, rotates)
        is_needed = rota.is_needed(bootstrap, int(steps.max(initial=1)))
        require(is_needed or not rotates, "rows take turns, but none is heavy")
    return Batch(seeds, n_rows, bootstrap, _integer(fields, "checksum", 0, 2**32 - 1))
