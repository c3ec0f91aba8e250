"""Categories, class labels and column labels as values that no longer depend on their library.

Such a value is a `Category`. Two are equal, and hash alike, when the user's two values are equal:
1 and 1.0, one instant in two zones, a `date` and NumPy's midnight.
"""

import datetime as dt
import decimal
import numbers
import zoneinfo
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuforest.tables import values
from gpuforest.tables.values import DATETIME, DURATION, NANOSECONDS, TEMPORAL, TIME, Cells

Category = Hashable

# The *families*: groups of types that may replace each other after a fit, as integers and floats
# may. Each is named by the words that messages use for it.
NUMBERS, STRINGS, BYTES, INTERVALS, TUPLES = "numbers", "strings", "bytes", "intervals", "tuples"
NAIVE, ZONED = "dates without a time zone", "dates with a time zone"
DURATIONS, TIMES, OBJECTS = "durations", "times of day", "objects"


@dataclass(frozen=True)
class Moment:
    """A date, a duration or a time of day. Which zone a date has matters only to its text."""

    kind: str
    nanoseconds: int
    zone: str | None = field(default=None, hash=False)

    def __eq__(self, other: object) -> bool:
        """Return whether both are of one kind and time, and both have a zone or neither has."""
        return isinstance(other, Moment) and _sort_key(self) == _sort_key(other)

    def to_numpy(self) -> np.datetime64 | np.timedelta64:
        """Return the value as a NumPy scalar, in the coarsest unit that holds it exactly.

        If no such unit has the range for it, it is rounded down in the finest unit that has.
        """
        count = self.nanoseconds
        units = [unit for unit, tick in NANOSECONDS.items() if abs(count // tick) < 2**63]
        unit = next((unit for unit in units if count % NANOSECONDS[unit] == 0), units[-1])
        return np.array(count // NANOSECONDS[unit], numpy_time(self.kind, unit)).flat[0]

    def __str__(self) -> str:
        """Return the value as text. A date with a zone is in that zone's time, or else in UTC."""
        if self.kind == TIME:
            return str(Moment(DATETIME, self.nanoseconds).to_numpy() + _NO_TIME).partition("T")[2]
        if self.kind == DURATION:
            span = self.to_numpy().item()  # An int for nanoseconds, which Python's type lacks.
            if not isinstance(span, dt.timedelta):
                return str(self.to_numpy())
            return (f"-{-span}" if span.days < 0 else str(span)).removesuffix(", 0:00:00")
        if self.zone is None:
            return str(self.to_numpy()).replace("T", " ")
        offset = _utc_offset(self.zone, self.nanoseconds // 10**9)
        local = self.to_numpy() + np.timedelta64(offset or dt.timedelta(0), "s")
        return f"{str(local).replace('T', ' ')} {'UTC' if offset is None else self.zone}"


_NO_TIME = np.timedelta64(0, "s")  # Added to a date, it makes the seconds show.


def numpy_time(kind: str, unit: str) -> str:
    """Return the NumPy type string for a kind of time in this unit, such as "M8[s]"."""
    return f"{'M' if kind == DATETIME else 'm'}8[{unit}]"


def _utc_offset(zone: str, seconds: int) -> dt.timedelta | None:
    """Return a zone's offset from UTC at `seconds` after the epoch.

    It is None for a zone that this machine's database lacks, or a year that Python cannot hold.
    """
    try:
        return dt.datetime.fromtimestamp(seconds, zoneinfo.ZoneInfo(zone)).utcoffset()
    except (KeyError, ValueError, OverflowError, OSError):
        return None


@dataclass(frozen=True)
class Span:
    """An interval of pandas, as a category. Pickles name this class, so it keeps its name."""

    left: Category
    right: Category
    closed: str

    def __str__(self) -> str:
        opening = "[" if self.closed in ("left", "both") else "("
        closing = "]" if self.closed in ("right", "both") else ")"
        return f"{opening}{self.left}, {self.right}{closing}"


def category_of(item: Any) -> Category:
    """Return a user's value in a form that compares and hashes alike in every library.

    That is a Python scalar, a tuple of such forms, a `Moment` for a date or time, or a `Span` for
    an interval. An object of any other class is returned as it is.
    """
    if isinstance(item, str):
        return str.__str__(item)
    if isinstance(item, bytes):
        return bytes(item)
    if isinstance(item, tuple):
        return tuple(map(category_of, item))
    if isinstance(item, decimal.Decimal):
        return _decimal_category(item)
    kind = values.kind_of(item.__class__)
    if kind in _PYTHON_TYPES:
        return _PYTHON_TYPES[kind](item)
    if kind == values.CATEGORY:
        return Span(category_of(item.left), category_of(item.right), item.closed)
    zone = values.zone_of(item)
    if kind in TEMPORAL and not values.is_missing(item) and not (kind == TIME and zone):
        return Moment(kind, values.nanoseconds(item), zone)
    return item


_PYTHON_TYPES = {values.BOOLEAN: bool, values.INTEGER: int, values.NUMBER: float}


def _decimal_category(item: decimal.Decimal) -> Category:
    """Return a decimal as an int or a float, or unchanged if that would lose digits."""
    if item.is_finite() and item == item.to_integral_value():
        return int(item)
    return float(item) if decimal.Decimal(repr(float(item))) == item else item


def categories_of(items: Sequence[Hashable]) -> Sequence[Category]:
    """Return each item as a plain value, free of its library's types, that a file can store.

    Missing values, and objects that a file cannot hold, such as a UUID, are replaced by their text.
    """
    if set(map(type, items)) <= {str, int}:
        return items
    return [_storable(category_of(item)) for item in items]


def _storable(category: Category) -> Category:
    """Return a category as a model can save it: an arbitrary object or a NaN becomes its text."""
    if isinstance(category, tuple):
        return tuple(map(_storable, category))
    return str(category) if family(category) == OBJECTS or category != category else category


def are_positions(categories: Sequence[Category] | None) -> bool:
    """Return whether the values are 0, 1, 2 and so on, as pandas labels an array's columns."""
    return categories is not None and tuple(categories) == tuple(range(len(categories)))


def each_category(cells: Cells) -> list[Category]:
    """Return each row of a column as a Python number, a `Moment` for a time, or None if missing."""
    rows = zip(cells.data.tolist(), cells.is_missing().tolist(), strict=True)
    if cells.kind in TEMPORAL:
        kind, tick, zone = cells.kind, cells.tick, cells.zone
        return [None if missing else Moment(kind, count * tick, zone) for count, missing in rows]
    return [None if missing else number for number, missing in rows]


def family_of_kind(kind: str, zone: str | None) -> str:
    """Return the family of a column of this kind, such as INTEGER, and this time zone.

    A family is a group of types that may replace each other after a fit. It is given as the words
    that messages use for it, such as "numbers" or "dates with a time zone".
    """
    if kind == DATETIME:
        return NAIVE if zone is None else ZONED
    return NUMBERS if kind in values.NUMERIC else {DURATION: DURATIONS, TIME: TIMES}.get(kind, kind)


def family(category: Category) -> str:
    """Return the family of a category: the group of types, such as `NUMBERS`, that it is in."""
    if isinstance(category, str):
        return STRINGS
    if isinstance(category, Moment):
        return family_of_kind(category.kind, category.zone)
    if isinstance(category, int | float | decimal.Decimal | numbers.Real):
        return NUMBERS
    return {bytes: BYTES, Span: INTERVALS, tuple: TUPLES}.get(type(category), OBJECTS)


def families(categories: Iterable[Category]) -> set[str]:
    """Return the groups of types, such as `NUMBERS` or `STRINGS`, that these categories are in."""
    return set(map(family, categories))


def in_words(names: Iterable[str]) -> str:
    """Return the names sorted and joined by "and", for a message."""
    return " and ".join(sorted(names))


def _sort_key(category: Category) -> tuple[object, ...]:
    """Return a key that orders categories by group of types, such as numbers, and then by value."""
    name = family(category)
    if isinstance(category, Moment):
        return name, category.nanoseconds
    if isinstance(category, Span):
        return name, _sort_key(category.left), _sort_key(category.right), category.closed
    if isinstance(category, tuple):
        return name, *map(_sort_key, category)
    return name, str(category) if name == OBJECTS else category


def in_order(categories: Sequence[Any]) -> list[Category]:
    """Return the categories sorted by group of types, such as numbers, and then by value."""
    return sorted(
        categories, key=None if set(map(type, categories)) in ({str}, {int}) else _sort_key
    )
