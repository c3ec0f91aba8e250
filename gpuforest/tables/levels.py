"""Categories, class labels and column labels as values that no longer depend on their library.

A *level* is equal to another, and hashes alike, when the user's two values are equal: 1 and 1.0,
one instant in two zones, a `date` and NumPy's midnight.
"""

import datetime as dt
import decimal
import numbers
import zoneinfo
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.tables.values import (
    BOOLEAN,
    CATEGORY,
    DATETIME,
    DURATION,
    INTEGER,
    NANOSECONDS,
    NUMBER,
    NUMERIC,
    TEMPORAL,
    TIME,
    Values,
    is_missing,
    kind_of,
    nanoseconds,
)

Level = Hashable

# The groups of values that may stand in for each other, in the words that messages use.
NUMBERS, STRINGS, BYTES, INTERVALS, TUPLES = "numbers", "strings", "bytes", "intervals", "tuples"
NAIVE, ZONED = "dates without a time zone", "dates with a time zone"
DURATIONS, TIMES, OBJECTS = "durations", "times of day", "objects"


def family_of_kind(kind: str, zone: str | None) -> str:
    if kind in NUMERIC:
        return NUMBERS
    if kind == DATETIME:
        return NAIVE if zone is None else ZONED
    return {DURATION: DURATIONS, TIME: TIMES}[kind]


@dataclass(frozen=True, eq=False)
class Moment:
    """A date, a duration or a time of day. Which zone a date has matters only to its text."""

    kind: str
    nanoseconds: int
    zone: str | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Moment) and sort_key(self) == sort_key(other)

    def __hash__(self) -> int:
        return hash(self.nanoseconds)

    def to_numpy(self) -> Any:
        """In the coarsest unit that is exact; failing that, the finest that reaches so far."""
        count = self.nanoseconds
        units = [unit for unit, tick in NANOSECONDS.items() if abs(count // tick) < 2**63]
        unit: Any = next((unit for unit in units if count % NANOSECONDS[unit] == 0), units[-1])
        scalar = np.datetime64 if self.kind == DATETIME else np.timedelta64
        return scalar(count // NANOSECONDS[unit], unit)

    def __str__(self) -> str:
        moment = self.to_numpy()
        if self.kind == TIME:
            return np.datetime_as_string(np.datetime64(0, "s") + moment).partition("T")[2]
        if self.kind == DURATION:
            span = moment.item()  # An int for nanoseconds, which Python's type cannot hold.
            if not isinstance(span, dt.timedelta):
                return str(moment)
            return (f"-{-span}" if span.days < 0 else str(span)).removesuffix(", 0:00:00")
        if self.zone is None:
            return str(moment).replace("T", " ")
        offset = _utc_offset(self.zone, self.nanoseconds // 10**9)
        local = moment + np.timedelta64(offset or dt.timedelta(0), "s")
        return f"{str(local).replace('T', ' ')} {'UTC' if offset is None else self.zone}"


def _utc_offset(zone: str, seconds: int) -> dt.timedelta | None:
    """None for a zone that this machine's database lacks, or a year that Python cannot hold."""
    try:
        return dt.datetime.fromtimestamp(seconds, zoneinfo.ZoneInfo(zone)).utcoffset()
    except (KeyError, ValueError, OverflowError, OSError):
        return None


@dataclass(frozen=True)
class Span:
    """An interval of pandas."""

    left: Level
    right: Level
    closed: str

    def __str__(self) -> str:
        opening = "[" if self.closed in ("left", "both") else "("
        closing = "]" if self.closed in ("right", "both") else ")"
        return f"{opening}{self.left}, {self.right}{closing}"


def level_of(item: Any) -> Level:
    """An object of a class that no column holds is its own level."""
    kind = kind_of(item.__class__)
    if isinstance(item, str):
        return str.__str__(item)
    if isinstance(item, bytes):
        return bytes(item)
    if isinstance(item, tuple):
        return tuple(map(level_of, item))
    if kind == BOOLEAN:
        return bool(item)
    if kind == INTEGER:
        return int(item)
    if kind == NUMBER:
        return _decimal_level(item) if isinstance(item, decimal.Decimal) else float(item)
    if kind == CATEGORY:
        return Span(level_of(item.left), level_of(item.right), item.closed)
    zone = getattr(item, "tzinfo", None)
    if kind in TEMPORAL and not is_missing(item) and not (kind == TIME and zone):
        return Moment(kind, nanoseconds(item), zone and str(zone))
    return item


def _decimal_level(item: decimal.Decimal) -> Level:
    """What a column of such decimals would hold, unless that loses digits."""
    if item.is_finite() and item == item.to_integral_value():
        return int(item)
    return float(item) if decimal.Decimal(repr(float(item))) == item else item


def levels_of(items: Sequence[Any]) -> Sequence[Level]:
    return items if set(map(type, items)) <= {str, int} else [level_of(item) for item in items]


def storable(levels: Sequence[Level]) -> Sequence[Level]:
    """With text in place of what a file cannot hold, such as a UUID, and of missing values."""
    if set(map(type, levels)) <= {str, int}:
        return levels
    return [
        tuple(storable(level))
        if isinstance(level, tuple)
        else (str(level) if family(level) == OBJECTS or level != level else level)
        for level in levels
    ]


def each_level(values: Values) -> list[Level]:
    """The level of each row of numbers or times, or None where it is missing."""
    rows = zip(values.data.tolist(), values.is_missing().tolist(), strict=True)
    if values.kind in TEMPORAL:
        kind, tick, zone = values.kind, values.tick, values.zone
        return [None if missing else Moment(kind, count * tick, zone) for count, missing in rows]
    return [None if missing else number for number, missing in rows]


def family(level: Level) -> str:
    if isinstance(level, str):
        return STRINGS
    if isinstance(level, Moment):
        return family_of_kind(level.kind, level.zone)
    if isinstance(level, numbers.Real | decimal.Decimal):
        return NUMBERS
    return {bytes: BYTES, Span: INTERVALS, tuple: TUPLES}.get(type(level), OBJECTS)


def families(levels: Sequence[Level]) -> set[str]:
    return {STRINGS} if set(map(type, levels)) == {str} else set(map(family, levels))


def in_words(names: Iterable[str]) -> str:
    return " and ".join(sorted(names))


def sort_key(level: Level) -> tuple[Any, ...]:
    """Orders any levels: by family, and then by value."""
    name = family(level)
    if isinstance(level, Moment):
        return name, level.nanoseconds
    if isinstance(level, Span):
        return name, sort_key(level.left), sort_key(level.right), level.closed
    if isinstance(level, tuple):
        return name, *map(sort_key, level)
    return name, str(level) if name == OBJECTS else level


def in_order(levels: Iterable[Level]) -> list[Level]:
    listed: list[Any] = list(levels)
    return sorted(listed, key=None if set(map(type, listed)) in ({str}, {int}) else sort_key)
