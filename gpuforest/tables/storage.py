"""Schemas and class labels as plain JSON data, checked strictly on the way back."""

import datetime as dt
import decimal
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest import constants
from gpuforest.tables.column import Column, level_family
from gpuforest.tables.values import (
    BOOLEAN,
    CATEGORY,
    DATETIME,
    DAY,
    DURATION,
    EMPTY,
    INTEGER,
    NUMBER,
    TIME,
)

_TIME_FIELDS = ("origin", "step", "float32_merges")
_FIELDS = {
    EMPTY: (),
    NUMBER: (),
    BOOLEAN: (),
    INTEGER: ("origin", "float32_merges"),
    CATEGORY: ("categories", "ordered"),
    DATETIME: (*_TIME_FIELDS, "zone"),
    DURATION: _TIME_FIELDS,
    TIME: _TIME_FIELDS,
}
_MICROSECOND = dt.timedelta(microseconds=1)

# Scalars that JSON lacks are stored as {tag: text}. A datetime is a date, so it comes first.
_TAGS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "datetime": (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "microseconds": (
        dt.timedelta,
        lambda x: str(x // _MICROSECOND),
        lambda x: int(x) * _MICROSECOND,
    ),
}
_LABEL_DTYPE = re.compile(r"\|b1|\|O|[<>|](?:[iu][1248]|f[248]|[US]\d{1,7}|[Mm]8\[\w{1,2}\])")
_MAX_LABEL_BYTES = 2**30


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(f"The stored columns or labels are damaged: {problem}.")


def _scalar_to_json(item: Any) -> Any:
    if isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, str | int):
        return item
    for tag, (cls, write, _) in _TAGS.items():
        if isinstance(item, cls):
            return {tag: write(item)}
    raise ValueError(f"A label of type {type(item).__name__} cannot be stored. Use strings.")


def _scalar_from_json(data: Any) -> Any:
    if type(data) in (str, int, bool):
        return data
    _require(type(data) is dict and len(data) == 1, "a value is not a scalar")
    ((tag, text),) = data.items()
    _require(tag in _TAGS and type(text) is str, "a value has an unknown type")
    try:
        item = _TAGS[tag][2](text)
        valid = item == item
    except (ValueError, ArithmeticError):
        valid = False
    _require(valid, f"{text[:40]!r} is not a {tag} value")
    return item


def _scalars_from_json(data: Any) -> list[Any]:
    _require(type(data) is list and data, "a list of values is empty or absent")
    items = [_scalar_from_json(item) for item in data]
    _require(len(set(items)) == len(items), "a category or label is repeated")
    return items


def schema_to_json(columns: tuple[Column, ...], names: tuple[str, ...] | None) -> dict[str, Any]:
    stored = []
    for column in columns:
        fields = {field: getattr(column, field) for field in ("kind", *_FIELDS[column.kind])}
        if column.categories is not None:
            fields["categories"] = [_scalar_to_json(level) for level in column.categories]
        stored.append(fields)
    return {"names": None if names is None else list(names), "columns": stored}


def schema_from_json(data: Any) -> tuple[tuple[Column, ...], tuple[str, ...] | None]:
    _require(type(data) is dict and data.keys() == {"names", "columns"}, "unexpected fields")
    names, stored = data["names"], data["columns"]
    _require(type(stored) is list and 0 < len(stored) <= constants.MAX_FEATURES, "no column list")
    if names is not None:
        _require(type(names) is list and set(map(type, names)) == {str}, "a name is not text")
        _require(len(set(names)) == len(names) == len(stored), "names do not match columns")
        names = tuple(names)
    return tuple(map(_column_from_json, stored)), names


def _column_from_json(data: Any) -> Column:
    _require(type(data) is dict and type(data.get("kind")) is str, "a column has no kind")
    kind = data["kind"]
    _require(kind in _FIELDS, f"{kind[:40]!r} is not a kind of column")
    _require(data.keys() == {"kind", *_FIELDS[kind]}, f"a {kind} column has the wrong fields")
    column = Column(**data)
    _require(type(column.ordered) is type(column.float32_merges) is bool, "a flag is not boolean")
    _require(type(column.origin) is int and abs(column.origin) < 2**128, "an origin is invalid")
    _require(type(column.step) is int and column.step > 0 and not DAY % column.step, "a bad step")
    _require(column.zone is None or type(column.zone) is str, "a time zone is not text")
    if kind != CATEGORY:
        return column
    levels = _scalars_from_json(column.categories)
    _require(set(map(type, levels)) <= {str, bytes, bool, int, float}, "a category is invalid")
    _require(len(set(map(level_family, levels))) == 1, "categories are of mixed types")
    return column._replace(categories=tuple(levels))


def labels_to_json(classes: NDArray[Any]) -> dict[str, Any]:
    items = classes.astype(np.int64) if classes.dtype.kind in "Mm" else classes
    return {"dtype": classes.dtype.str, "values": [_scalar_to_json(x) for x in items.tolist()]}


def labels_from_json(data: Any) -> NDArray[Any]:
    _require(type(data) is dict and data.keys() == {"dtype", "values"}, "unexpected fields")
    name = data["dtype"]
    _require(type(name) is str and _LABEL_DTYPE.fullmatch(name), "the labels' type is unknown")
    items = _scalars_from_json(data["values"])
    _require(len(items) <= constants.MAX_CLASSES, "there are too many labels")
    try:
        dtype = np.dtype(name)
        with np.errstate(over="ignore"):
            fits = dtype.itemsize * len(items) <= _MAX_LABEL_BYTES
            classes = np.array(items if fits else [], dtype)
        back = (classes.astype(np.int64) if dtype.kind in "Mm" else classes).tolist()
    except (TypeError, ValueError, OverflowError):
        back = []
    same = back == items and list(map(type, back)) == list(map(type, items))
    _require(same, f"the labels are not of type {name}")
    return classes
