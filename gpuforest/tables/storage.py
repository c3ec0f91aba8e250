"""Schemas and class labels as plain JSON data, checked strictly on the way back."""

import contextlib
import datetime as dt
import decimal
import importlib
import itertools
import re
import zoneinfo
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpuforest.core import constants
from gpuforest.tables import values
from gpuforest.tables.categories import Category, Moment, Span, categories_of, category_of, families
from gpuforest.tables.column import Column
from gpuforest.tables.native import is_a
from gpuforest.tables.values import CATEGORY, DAY, INTEGER, NUMBER, TEMPORAL, HostArray

Json = Any  # What a file held, until it has been checked.
_Parser = Callable[[str], dt.datetime]

_FORMAT_1_FIELDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((values.EMPTY, NUMBER, values.BOOLEAN), ()),
    **dict.fromkeys((values.DURATION, values.TIME), ("origin", "step", "float32_merges")),
    values.DATETIME: ("origin", "step", "float32_merges", "zone"),
    INTEGER: ("origin", "float32_merges"),
    CATEGORY: ("categories", "ordered"),
}
_FIELDS = _FORMAT_1_FIELDS | {
    NUMBER: ("float32_merges",),
    INTEGER: ("origin", "float32_merges", "needs_integers"),
    CATEGORY: ("categories", "ordered", "by_value"),
}
_LABEL_DTYPE = re.compile(r"\|b1|\|O|[<>|](?:[iu][1248]|f[248]|[US]\d{1,7}|[Mm]8\[\w{1,2}\])")
_MAX_LABEL_BYTES = 2**30
_MANY_COLUMNS = 1000  # In a wider table, a run of equal columns is stored once.
_MICROSECOND = dt.timedelta(microseconds=1)


def _require(condition: object, problem: str) -> None:
    """Raise ValueError about damaged data, unless `condition` is true."""
    if not condition:
        raise ValueError(f"The stored columns or labels are damaged: {problem}.")


def _write_datetime(item: dt.datetime) -> str:
    """Return a datetime in ISO 8601, followed by its zone's name in brackets if it has one.

    zoneinfo calls that name `key`, and pytz calls it `zone`.
    """
    name = getattr(item.tzinfo, "key", None) or getattr(item.tzinfo, "zone", None)
    return item.isoformat() + (f"[{name}]" if name else "")


def _read_datetime(text: str, parse: _Parser = dt.datetime.fromisoformat) -> dt.datetime:
    """Return the datetime for ISO 8601 text, which may end with a zone's name in brackets."""
    moment, _, name = text.removesuffix("]").partition("[")
    item = parse(moment)
    with contextlib.suppress(KeyError, OSError):  # Where the zone is unknown, its offset will do.
        return item.astimezone(zoneinfo.ZoneInfo(name)) if name else item
    return item


def _pandas() -> ModuleType:
    return importlib.import_module("pandas")


def _read_moment(kind: str, count: int, zone: str) -> Moment:
    """Check the stored fields of a date, duration or time of day, and return it.

    `count` is in nanoseconds, and `zone` is "" for none. Raises ValueError if they are invalid.
    """
    is_valid = kind in TEMPORAL and type(count) is int and type(zone) is str
    _require(is_valid and abs(count) < DAY << 63, "a date or time is invalid")
    return Moment(kind, count, zone or None)


class _Tag(NamedTuple):
    """A scalar that JSON lacks is stored as {tag: text}, or as {tag: [scalars]}."""

    cls: type | str  # A class of pandas goes by its name.
    write: Callable[..., str | list[object]]
    read: Callable[..., Category]  # Takes the text, or each of the scalars.
    form: type = str


# Subclasses come first: a Timestamp is a datetime, which is a date.
_TAGS = {
    "timestamp": _Tag(
        "Timestamp", _write_datetime, lambda x: _read_datetime(x, _pandas().Timestamp)
    ),
    "timedelta": _Tag("Timedelta", str, lambda x: _pandas().Timedelta(x)),
    "period": _Tag(
        "Period",
        lambda x: [x.ordinal, x.freqstr],
        lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
        list,
    ),
    "interval": _Tag(
        "Interval", lambda x: [x.left, x.right, x.closed], lambda *x: _pandas().Interval(*x), list
    ),
    "float": _Tag(float, repr, float),
    "bytes": _Tag(bytes, bytes.hex, bytes.fromhex),
    "decimal": _Tag(decimal.Decimal, str, decimal.Decimal),
    "datetime": _Tag(dt.datetime, _write_datetime, _read_datetime),
    "date": _Tag(dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": _Tag(dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "microseconds": _Tag(
        dt.timedelta, lambda x: str(x // _MICROSECOND), lambda x: int(x) * _MICROSECOND
    ),
    "tuple": _Tag(tuple, list, lambda *items: items, list),
    "moment": _Tag(Moment, lambda x: [x.kind, x.nanoseconds, x.zone or ""], _read_moment, list),
    "span": _Tag(Span, lambda x: [x.left, x.right, x.closed], Span, list),
}


def _scalar_to_json(item: object) -> Json:
    """Return a label or category as JSON data, or raise ValueError if its type has no form.

    Strings, integers and booleans stand for themselves. Any other value becomes a dict of one item,
    from the name of its type to its text or its parts, such as {"date": "2020-01-31"}.
    """
    if isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, str | int):
        return category_of(item)
    for name, (cls, write, _, _) in _TAGS.items():
        if is_a(item, "pandas", cls) if isinstance(cls, str) else isinstance(item, cls):
            stored = write(item)
            return {name: stored if isinstance(stored, str) else list(map(_scalar_to_json, stored))}
    raise ValueError(f"A label of type {type(item).__name__} cannot be stored. Use strings.")


def _scalar_from_json(data: Json) -> Category:
    """Return the label or category that JSON data stands for, or raise ValueError if damaged.

    The data is a string, an integer, a boolean, or a dict from the name of a type to the value's
    text or parts, such as {"date": "2020-01-31"}.
    """
    if type(data) in (str, int, bool):
        return data
    _require(type(data) is dict and len(data) == 1, "a value is not a scalar")
    ((name, stored),) = data.items()
    _require(name in _TAGS and type(stored) is _TAGS[name].form, "a value has an unknown type")
    parts = [stored] if type(stored) is str else list(map(_scalar_from_json, stored))
    try:
        item = _TAGS[name].read(*parts)
        valid = item == item
    except (ValueError, TypeError, ArithmeticError):
        valid = False
    _require(valid, f"{str(stored)[:40]!r} is not a {name} value")
    return item


def _scalars_from_json(data: Json) -> list[Category]:
    """Return a stored list's labels or categories. Raise ValueError if it is empty or repeats."""
    _require(type(data) is list and data, "a list of values is empty or absent")
    items = [_scalar_from_json(item) for item in data]
    _require(len(set(map(category_of, items))) == len(items), "a category or label is repeated")
    return items


def _categories_from_json(data: Json) -> tuple[Category, ...]:
    """Return stored categories or column labels, or raise ValueError if no fit makes such."""
    categories = _scalars_from_json(data)
    _require(list(categories_of(categories)) == categories, "a category or name is invalid")
    return tuple(categories)


def schema_to_json(columns: tuple[Column, ...], labels: tuple[Category, ...] | None) -> Json:
    """Return a schema's columns and labels as JSON data.

    In a wide table, consecutive equal columns are stored once, with their count in "repeats".
    """
    data: Json = {"labels": labels and list(map(_scalar_to_json, labels))}
    if len(columns) > _MANY_COLUMNS:
        columns, repeats = zip(*_runs(columns), strict=True)
        data["repeats"] = list(repeats)
    return data | {"columns": list(map(_column_to_json, columns))}


def _runs(columns: tuple[Column, ...]) -> Iterator[tuple[Column, int]]:
    """Yield each run of equal columns as its first column and its length.

    Columns of categories stay apart, since equal categories can differ in type, as 1 and True do.
    """
    for first, run in itertools.groupby(columns):
        if first.categories is None:
            yield first, len(list(run))
        else:
            yield from zip(run, itertools.repeat(1))


def _column_to_json(column: Column) -> Json:
    """Return a column's encoding as a JSON object: its kind, and the fields of that kind."""
    fields = {field: getattr(column, field) for field in ("kind", *_FIELDS[column.kind])}
    if column.categories is not None:
        fields["categories"] = list(map(_scalar_to_json, column.categories))
    return fields


def schema_from_json(data: Json) -> tuple[tuple[Column, ...], tuple[Category, ...] | None]:
    """Check a stored schema, and return its columns and its labels.

    Format 1 has "names" in place of "labels", and fewer fields in its columns.
    """
    _require(type(data) is dict, "the schema is not an object")
    key, fields = ("names", _FORMAT_1_FIELDS) if "names" in data else ("labels", _FIELDS)
    _require(data.keys() - {"repeats"} == {key, "columns"}, "unexpected fields")
    labels, stored = (
        None if data[key] is None else _categories_from_json(data[key]),
        data["columns"],
    )
    _require(type(stored) is list and stored, "no column list")
    repeats = data.get("repeats", [1] * len(stored))
    are_counts = type(repeats) is list and all(type(n) is int and n > 0 for n in repeats)
    _require(are_counts and len(repeats) == len(stored), "repeats do not match columns")
    _require(sum(repeats) <= constants.MAX_FEATURES, "there are too many columns")
    _require(labels is None or len(labels) == sum(repeats), "names do not match columns")
    runs = map(itertools.repeat, (_column_from_json(column, fields) for column in stored), repeats)
    return tuple(itertools.chain.from_iterable(runs)), labels


def _column_from_json(data: Json, fields: Mapping[str, tuple[str, ...]]) -> Column:
    """Check the JSON data of one column's encoding, and return that encoding.

    `fields` lists the fields that each kind of column must have. Raises ValueError if the data is
    damaged.
    """
    _require(type(data) is dict and type(data.get("kind")) is str, "a column has no kind")
    kind = data["kind"]
    _require(kind in fields, f"{kind[:40]!r} is not a kind of column")
    _require(data.keys() == {"kind", *fields[kind]}, f"a {kind} column has the wrong fields")
    column = Column(**data)
    flags = column.ordered, column.float32_merges, column.by_value, column.needs_integers
    _require(set(map(type, flags)) == {bool}, "a flag is not boolean")
    _require(type(column.origin) is int and abs(column.origin) < 2**128, "an origin is invalid")
    _require(type(column.step) is int and column.step > 0 and not DAY % column.step, "a bad step")
    _require(column.zone is None or type(column.zone) is str, "a time zone is not text")
    if kind != CATEGORY:
        return column
    categories = _categories_from_json(column.categories)
    _require(column.by_value or len(families(categories)) == 1, "categories are of mixed types")
    return column._replace(categories=categories)


def labels_to_json(classes: HostArray) -> Json:
    """Return class labels as JSON data. Raises ValueError unless they would load unchanged."""
    if classes.dtype.kind == "T":  # NumPy's strings of any length have no type string.
        classes = classes.astype(object)
    items = classes.astype(np.int64) if classes.dtype.kind in "Mm" else classes
    stored = {"dtype": classes.dtype.str, "values": list(map(_scalar_to_json, items.tolist()))}
    with contextlib.suppress(ValueError):
        if list(map(category_of, labels_from_json(stored))) == list(map(category_of, classes)):
            return stored
    raise ValueError(
        f"The labels {classes[:10].tolist()} cannot be stored. They must be distinct strings, "
        "numbers or dates, none missing. Assign such labels to classes_."
    )


def labels_from_json(data: Json) -> HostArray:
    """Check what `labels_to_json` wrote, and return the array of class labels."""
    _require(type(data) is dict and data.keys() == {"dtype", "values"}, "unexpected fields")
    name = data["dtype"]
    _require(type(name) is str and _LABEL_DTYPE.fullmatch(name), "the labels' type is unknown")
    items = _scalars_from_json(data["values"])
    _require(len(items) <= constants.MAX_CLASSES, "there are too many labels")
    try:
        dtype = np.dtype(name)
        with np.errstate(over="ignore"):
            fits = dtype.itemsize * len(items) <= _MAX_LABEL_BYTES
            classes = np.fromiter(items if fits else [], dtype)
        back = (classes.astype(np.int64) if dtype.kind in "Mm" else classes).tolist()
    except (TypeError, ValueError, OverflowError):
        back = []
    same = back == items and list(map(type, back)) == list(map(type, items))
    _require(same, f"the labels are not of type {name}")
    return classes
