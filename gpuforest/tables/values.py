"""`Cells`, a column's values in a form common to all libraries, and reading NumPy into it."""

import datetime as dt
import decimal
import functools
import numbers
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.tables.messages import ColumnError, quote

HostArray = NDArray[Any]  # Of whichever type the user's data has.

# The *kinds* of column. NUMBER is floats, and EMPTY has only missing values.
EMPTY, NUMBER, INTEGER, BOOLEAN = "empty", "number", "integer", "boolean"
CATEGORY, DATETIME, DURATION, TIME = "category", "datetime", "duration", "time"
NUMERIC = (NUMBER, INTEGER, BOOLEAN)
TEMPORAL = (DATETIME, DURATION, TIME)
KIND_OF_DTYPE = {"f": NUMBER, "b": BOOLEAN, "i": INTEGER, "u": INTEGER}

DAY = 86_400 * 10**9
NANOSECONDS = {"D": DAY, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
EXACT_32, EXACT_64 = 2**24, 2**53  # Each width of float holds every integer up to here.

FLOAT64_COLLISIONS = (
    "has distinct values that float64 cannot tell apart, even after subtracting an origin. "
    "Round them to a coarser unit, or replace values that stand for 'missing' with nulls."
)
_COMPLEX = (
    "holds complex numbers. Complex data not supported: "
    "pass the real and imaginary parts separately."
)


class Cells(NamedTuple):
    """The values of one column, on the host.

    By its `kind`, `data` holds floats, integers or booleans, times as counts of `tick`, or indices
    into `categories`.
    """

    kind: str
    data: HostArray  # Missing is NaN among floats, and -1 among indices.
    missing: NDArray[np.bool_] | None = None  # For the other kinds; None if nothing is missing.
    categories: Sequence[Hashable] = ()  # Some may not occur.
    ordered: bool = False
    tick: int = 1  # In nanoseconds.
    zone: str | None = None  # With a zone, data counts from the epoch in UTC.
    flaw: str | None = None  # Why a fit must refuse it: values collided, or kinds are mixed.
    is_text: bool = False  # Strings that nobody declared as categories. Every category occurs.

    def rows(self, start: int, stop: int) -> "Cells":
        """Return the rows from `start` to `stop` as a column that shares this one's memory."""
        missing = None if self.missing is None else self.missing[start:stop]
        return Cells(self.kind, self.data[start:stop], missing, *self[3:])

    def take(self, codes: HostArray) -> "Cells":
        """Return the rows at the indices `codes`, where -1 gives a missing value."""
        if self.kind == EMPTY:
            return empty(len(codes))
        if self.kind in (NUMBER, CATEGORY):
            gap = np.array([np.nan if self.kind == NUMBER else -1], self.data.dtype)
            return self._replace(data=np.concatenate([self.data, gap])[codes])
        missing = codes < 0 if self.missing is None else self.missing[codes] | (codes < 0)
        return self._replace(data=self.data[codes], missing=missing if missing.any() else None)

    def is_missing(self) -> NDArray[np.bool_]:
        if self.kind == NUMBER:
            return np.isnan(self.data)
        if self.kind == CATEGORY:
            return self.data < 0
        return np.zeros(len(self.data), bool) if self.missing is None else self.missing

    def all_missing(self) -> bool:
        """Return whether every value is missing. A look at the first rows usually settles it."""
        return bool(self.rows(0, 64).is_missing().all() and self.is_missing().all())

    def require_one_kind(self) -> None:
        """Raise ColumnError if the column mixes kinds of values, such as numbers and strings.

        Such a column was read as categories, with the error's text in `flaw`.
        """
        if self.flaw and self.kind == CATEGORY:
            raise ColumnError(self.flaw)

    def compact(self) -> "Cells":
        """Return a column of categories without those that no row holds, renumbered."""
        if self.is_text:
            return self
        occurs = np.zeros(len(self.categories) + 1, bool)  # The last is for missing values.
        occurs[self.data[:4096]] = True
        if (
            len(self.data) > 4096
        ):  # To search for a few categories is quicker than to mark every row.
            rare = np.flatnonzero(~occurs[:-1]).tolist()
            occurs[[j for j in rare if j in self.data] if len(rare) < 30 else self.data] = True
        (kept,) = occurs[:-1].nonzero()
        if len(kept) == len(self.categories):
            return self
        codes = np.full(len(occurs), -1, self.data.dtype)
        codes[kept] = np.arange(len(kept))
        return self._replace(
            data=codes[self.data], categories=[self.categories[j] for j in kept.tolist()]
        )


def empty(n_rows: int) -> Cells:
    """Return a column of `n_rows` missing values."""
    return Cells(EMPTY, np.zeros(n_rows, np.int8), np.ones(n_rows, bool))


def categorical_cells(
    codes: HostArray, categories: Sequence[Hashable], ordered: bool = False, is_text: bool = False
) -> Cells:
    """Return a column of categories, with its codes in the narrowest integer type.

    `codes` holds each row's index in `categories`, or -1 if missing. `is_text` says that they are
    strings that nobody declared as categories.
    """
    narrow = codes.astype(np.min_scalar_type(-len(categories) - 1), copy=False)
    return Cells(CATEGORY, narrow, None, categories, ordered, is_text=is_text)


def unusable(what: str) -> ColumnError:
    """Return the error for a column that holds `what`, which no encoding takes."""
    return ColumnError(
        f"holds {what}, but each argument must be a string, a number, a boolean, a date or a "
        "time, all of one kind in a column. Convert it or drop it."
    )


def read_array(array: HostArray) -> Cells:
    """Return the values of a 1D NumPy array, without a copy where it holds numbers or times."""
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        keep = ~np.ma.getmaskarray(array)
        return read_array(np.asarray(array.data)[keep]).take(np.where(keep, keep.cumsum() - 1, -1))
    code = array.dtype.kind
    if code == "f" and array.itemsize > 8:
        with np.errstate(over="ignore"):
            return _rounded(array, len(np.unique(array)))
    if code in KIND_OF_DTYPE:
        return Cells(KIND_OF_DTYPE[code], array)
    if code in "Mm":
        return _read_times(array)
    if code in "OUST":
        return read_objects(array.tolist())
    raise ColumnError(_COMPLEX) if code == "c" else unusable(f"values of type {array.dtype}")


def _rounded(reals: object, n_distinct: int) -> Cells:
    """Return real numbers, of which `n_distinct` are distinct, as a float64 column.

    If rounding makes some equal, the column's `flaw` holds the message with which a fit refuses it.
    """
    floats = np.array(reals, np.float64)
    return Cells(
        NUMBER, floats, flaw=FLOAT64_COLLISIONS if len(np.unique(floats)) < n_distinct else None
    )


def _read_times(array: HostArray) -> Cells:
    """Return a datetime64 or timedelta64 array as integer counts of a unit in NANOSECONDS."""
    code = array.dtype.kind
    unit, count = np.datetime_data(array.dtype)
    if unit in ("ps", "fs", "as") or (code == "m" and unit in ("Y", "M")):
        raise ColumnError(f"has type {array.dtype}. Convert it to a unit from days to nanoseconds.")
    if unit not in NANOSECONDS or count != 1 or not array.dtype.isnative:
        unit = unit if unit in NANOSECONDS else "s"
        array = array.astype(f"{code}8[{unit}]")
    kind, gaps = DATETIME if code == "M" else DURATION, np.isnat(array)
    return Cells(kind, array.view(np.int64), gaps if gaps.any() else None, tick=NANOSECONDS[unit])


# In order of precedence: a bool is an Integral, and so is NumPy's timedelta64.
_KINDS = (
    ((str, bytes), CATEGORY),
    ((bool, np.bool_), BOOLEAN),
    ((dt.timedelta, np.timedelta64), DURATION),
    ((numbers.Integral,), INTEGER),
    ((numbers.Real, decimal.Decimal), NUMBER),
    ((dt.date, np.datetime64), DATETIME),
    ((dt.time,), TIME),
)
_MISSING_TYPES = ("NoneType", "NAType", "NaTType")  # By name, as pandas may be absent.
_PANDAS_KINDS = {"Period": DATETIME, "Interval": CATEGORY}
_FLOAT_TYPES = {float, np.float64, np.float32, type(None)}


def pandas_name(cls: type) -> str:
    """Return the name of a class if it belongs to pandas, or else "". Does not import pandas."""
    return cls.__name__ if cls.__module__.partition(".")[0] == "pandas" else ""


@functools.lru_cache(maxsize=256)
def kind_of(cls: type) -> str | None:
    """Return the kind of column that holds values of this class, or None if none does."""
    if cls.__name__ in _MISSING_TYPES:
        return EMPTY
    kinds = (kind for bases, kind in _KINDS if issubclass(cls, bases))
    return next(kinds, _PANDAS_KINDS.get(pandas_name(cls)))


def is_missing(item: object) -> bool:
    return type(item).__name__ in _MISSING_TYPES or bool(item != item)


def factorize(items: Sequence[Hashable]) -> tuple[NDArray[np.intp], list[Hashable]]:
    """Return each item's index among the distinct items, or -1 if missing, and those items."""
    index = dict.fromkeys(items, -1)
    categories = [item for item in index if type(item) is str or not is_missing(item)]
    index.update(zip(categories, range(len(categories)), strict=True))
    return np.fromiter(map(index.__getitem__, items), np.intp, len(items)), categories


def read_objects(items: Sequence[Any]) -> Cells:
    """Return Python objects as a column of numbers, times or categories, by their types.

    A mix of kinds comes as categories, with the message of an error about it in `flaw`. Raises
    ColumnError for a type that no column can hold.
    """
    types = set(map(type, items))
    if types <= _FLOAT_TYPES:
        return Cells(NUMBER, np.array(items, np.float64))
    if types == {int}:
        return Cells(INTEGER, whole_numbers(items))
    if types == {str} and len(items) == 1:
        return Cells(CATEGORY, np.zeros(1, np.int8), None, items, is_text=True)
    for cls in types:
        if kind_of(cls) is None and issubclass(cls, numbers.Complex):
            raise ColumnError(_COMPLEX)
        if kind_of(cls) is None:
            raise unusable(f"values of type {cls.__name__}")
    codes, categories = factorize(items)
    types = set(map(type, categories))
    kinds = set(map(kind_of, types))
    if not kinds:
        return empty(len(items))
    if kinds.issubset(NUMERIC):
        return _read_numbers(categories, kinds).take(codes)
    if len(kinds) > 1 or len({issubclass(cls, str) for cls in types}) > 1:
        return categorical_cells(codes, categories)._replace(flaw=str(_mixture(categories)))
    if kinds == {CATEGORY}:
        return categorical_cells(codes, categories, is_text=isinstance(categories[0], str))
    # Python takes the two passes of a repeated daylight-saving hour for equal, so undo `factorize`.
    if any(getattr(item, "fold", 0) for item in items):
        categories = [item for item, code in zip(items, codes, strict=True) if code >= 0]
        codes = np.where(codes < 0, -1, np.cumsum(codes >= 0) - 1)
    return _read_time_objects(str(kinds.pop()), categories).take(codes)


def _mixture(items: Sequence[object]) -> ColumnError:
    """Return the error for a column of mixed types, with an example of each type."""
    # The last of each type is shown. Words sort last, as a CSV reader may leave digits as strings.
    shown = sorted(items, key=lambda x: isinstance(x, str) and bool(x.strip("-.0123456789")))
    examples = dict(sorted({type(item).__name__: quote(item) for item in shown}.items()))
    return unusable(f"a mix of {' and '.join(examples)}, such as {' and '.join(examples.values())}")


def whole_numbers(items: Sequence[int]) -> HostArray:
    """Return Python integers as an array of int64, or else uint64, or else objects."""
    low, high = min(items), max(items)
    if low >= -(2**63) and high < 2**63:
        return np.array(items, np.int64)
    if max(-low, high) >= 2**128:
        raise ColumnError("holds integers of more than 128 bits. Convert them to floats or text.")
    return np.array(items, np.uint64 if low >= 0 and high < 2**64 else object)


def _read_numbers(distinct: Sequence[Any], kinds: set[str | None]) -> Cells:
    """Return distinct Python numbers as a column of booleans, integers or floats.

    `kinds` says which of BOOLEAN, INTEGER and NUMBER (floats and decimals) occur among them.
    """
    if kinds == {BOOLEAN}:
        return Cells(BOOLEAN, np.array(distinct, bool))
    whole_decimals = (type(x) is decimal.Decimal and x.as_tuple().exponent == 0 for x in distinct)
    if NUMBER not in kinds or all(whole_decimals):
        return Cells(INTEGER, whole_numbers([int(x) for x in distinct]))
    return _rounded(distinct, len(distinct))


def _read_time_objects(kind: str, items: Sequence[object]) -> Cells:
    """Return date, duration or time objects as counts of microseconds, or else nanoseconds."""
    zones = set(map(zone_of, items))
    if None in zones and len(zones) > 1:
        raise unusable("times with and without a time zone")
    if kind == TIME and None not in zones:
        raise unusable("times of day with a time zone")
    counts = [nanoseconds(item) for item in items]
    tick = 1 if any(count % 1000 for count in counts) else 1000
    zone = zones.pop() if len(zones) == 1 else "UTC"
    return Cells(kind, whole_numbers([count // tick for count in counts]), tick=tick, zone=zone)


def zone_of(item: object) -> str | None:
    """Return the name of a value's time zone, or None if it has none."""
    zone = getattr(item, "tzinfo", None)
    return zone and str(zone)


def nanoseconds(item: Any) -> int:
    """Return the nanoseconds of a duration, since the epoch for a date, or since midnight."""
    item = getattr(item, "start_time", item)
    item = getattr(item, "asm8", item)  # pandas' scalars, which may hold nanoseconds.
    if isinstance(item, np.generic):
        cells = _read_times(np.array([item]))
        return int(cells.data[0]) * cells.tick
    if isinstance(item, dt.time):
        item = dt.datetime.combine(dt.date(1970, 1, 1), item)
    if isinstance(item, dt.datetime):
        item = item - dt.datetime(1970, 1, 1, tzinfo=item.tzinfo and dt.UTC)
    elif isinstance(item, dt.date):
        item = item - dt.date(1970, 1, 1)
    return item // dt.timedelta(microseconds=1) * 1000
