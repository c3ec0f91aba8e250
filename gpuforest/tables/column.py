"""How one column maps to matrix values, and back."""

import datetime as dt
import math
import numbers
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.tables.values import (
    BOOLEAN,
    CATEGORY,
    DATETIME,
    DURATION,
    EMPTY,
    EXACT_32,
    INTEGER,
    NANOSECONDS,
    NUMBER,
    NUMERIC,
    TEMPORAL,
    TIME,
    ColumnError,
    Values,
    categories,
    factorize,
    read_objects,
)

# Turns the rows from `start` to `stop` of a column into matrix values, of any real type.
Encoder = Callable[[int, int], NDArray[Any]]

_LISTED_CATEGORIES = 4  # A longer list does not fit in a plot's box.


class Column(NamedTuple):
    """A matrix value is a category's position, or (value - origin) / step.

    For dates, durations and times of day, `origin` and `step` are in nanoseconds.
    """

    kind: str
    categories: tuple[Any, ...] | None = None
    ordered: bool = False
    origin: int = 0
    step: int = 1
    zone: str | None = None
    float32_merges: bool = False

    def encoder(self, values: Values, codes: dict[Any, int]) -> Encoder:
        """Check that `values` are of this column's kind. `codes` inverts `categories`."""
        if self.kind == EMPTY:
            return _all_missing
        given = values
        if self.categories is not None:
            if values.kind in NUMERIC and not values.all_missing():
                values = _as_categories(values)
            if values.kind == CATEGORY:
                if len(values.data) < len(values.levels) // 8:  # Look up only what a few rows hold.
                    held = [
                        None if code < 0 else values.levels[code] for code in values.data.tolist()
                    ]
                    values = categories(*factorize(held))
                levels = plain_levels(values.levels)
                if not levels or level_family(levels[0]) == level_family(self.categories[0]):
                    dtype = np.float32 if len(codes) <= EXACT_32 else np.float64
                    table = np.array([*(codes.get(x, np.nan) for x in levels), np.nan], dtype)
                    return lambda start, stop: table.take(values.data[start:stop])
        else:
            if values.kind == CATEGORY:
                values = read_objects(list(values.levels)).take(values.data)
            if family(values.kind, values.zone) == family(self.kind, self.zone):
                if self.kind in NUMERIC and not self.origin and values.missing is None:
                    return lambda start, stop: values.data[start:stop]
                return lambda start, stop: self.shift(values.rows(start, stop))
        if given.all_missing():
            return _all_missing
        raise ColumnError(
            f"held {family(self.kind, self.zone, self.categories)} at fit, but now holds "
            f"{family(given.kind, given.zone, given.levels)}. Convert it back, or fit again."
        )

    def shift(self, values: Values) -> NDArray[np.float64]:
        """Matrix values for anything but categories."""
        if values.kind == NUMBER:
            near = float(self.origin)
            return (values.data.astype(np.float64) - near) - float(self.origin - int(near))
        if values.missing is None:
            return self._shift_whole(values.data, values.tick)
        shifted = np.full(len(values.data), np.nan)
        present = ~values.missing
        shifted[present] = self._shift_whole(values.data[present], values.tick)
        return shifted

    def _shift_whole(self, counts: NDArray[Any], tick: int) -> NDArray[np.float64]:
        """Whole steps and the rest are found in integers, so the input's unit cannot matter."""
        if not len(counts) or (self.origin, self.step, tick) == (0, 1, 1):
            return counts.astype(np.float64)
        unit = math.gcd(tick, self.step, self.origin)
        scale, step, origin = tick // unit, self.step // unit, self.origin // unit
        if len(counts) > 8 and counts.dtype != object:
            low, high = (int(end) * scale - origin for end in (counts.min(), counts.max()))
            if low >= -(2**63) and high < 2**63:
                # The result fits, so wrapping on the way to it does no harm.
                wrapped = counts.astype(np.uint64) * np.uint64(scale) - np.uint64(origin % 2**64)
                if step == 1:
                    return wrapped.view(np.int64).astype(np.float64)
                whole: Any = wrapped.view(np.int64) // step
                return whole + (wrapped.view(np.int64) - whole * step) / step
        parts = (divmod(count * scale - origin, step) for count in counts.tolist())
        return np.array([whole + rest / step for whole, rest in parts])

    def decode(self, value: float) -> Any:
        value = float(value)
        if self.kind in TEMPORAL and math.isnan(value):
            return (
                np.datetime64("NaT", "s") if self.kind == DATETIME else np.timedelta64("NaT", "s")
            )
        if not math.isfinite(value) or not (self.origin or self.kind in TEMPORAL):
            return value
        count = self.origin + math.floor(Fraction(value) * self.step)
        if self.kind not in TEMPORAL:
            return count
        # The coarsest unit that is exact; failing that, the finest that reaches so far.
        units = [unit for unit, tick in NANOSECONDS.items() if abs(count // tick) < 2**63]
        unit: Any = next((unit for unit in units if count % NANOSECONDS[unit] == 0), units[-1])
        scalar = np.datetime64 if self.kind == DATETIME else np.timedelta64
        return scalar(count // NANOSECONDS[unit], unit)

    def describe(self, name: str, threshold: float) -> str:
        if threshold == math.inf:
            return f"{name} is not missing"
        if threshold == -math.inf:
            return f"{name} <= -inf"
        if self.categories is not None:
            return self._describe_categories(name, self.categories, math.floor(threshold) + 1)
        if self.kind == BOOLEAN and 0 <= threshold < 1:
            return f"{name} is False"
        if self.kind in TEMPORAL:
            return f"{name} <= {self._time_text(self.decode(math.floor(threshold)))}"
        if self.kind == INTEGER:
            return f"{name} <= {self.origin + math.floor(threshold)}"
        digits = max(6, len(f"{abs(threshold):.0f}") + 1) if abs(threshold) < 1e16 else 6
        return f"{name} <= {threshold:.{digits}g}"

    def _describe_categories(self, name: str, levels: Sequence[Any], n_left: int) -> str:
        left = levels[: max(n_left, 0)]
        if len(left) == 1:
            return f"{name} = {left[0]}"
        if self.ordered and left:
            return f"{name} <= {left[-1]}"
        if len(left) <= _LISTED_CATEGORIES:
            return f"{name} in {{{', '.join(map(str, left))}}}"
        return f"{name} in {{{left[0]}, ..., {left[-1]}}} ({len(left)} of {len(levels)})"

    def _time_text(self, moment: Any) -> str:
        if self.kind == TIME:
            return np.datetime_as_string(np.datetime64(0, "s") + moment).partition("T")[2]
        if self.kind == DURATION:
            span = moment.item()  # An int for nanoseconds, which Python's type cannot hold.
            if not isinstance(span, dt.timedelta):
                return str(moment)
            return (f"-{-span}" if span.days < 0 else str(span)).removesuffix(", 0:00:00")
        if self.zone is None:
            return str(moment).replace("T", " ")
        offset = _utc_offset(self.zone, moment)
        local = moment + np.timedelta64(offset or dt.timedelta(0), "s")
        return f"{str(local).replace('T', ' ')} {'UTC' if offset is None else self.zone}"


def _utc_offset(zone: str, moment: Any) -> dt.timedelta | None:
    """None for a zone that this machine's database lacks, or a year that Python cannot hold."""
    import zoneinfo

    try:
        seconds = int(moment.astype("M8[s]").astype(np.int64))
        return dt.datetime.fromtimestamp(seconds, zoneinfo.ZoneInfo(zone)).utcoffset()
    except (KeyError, ValueError, OverflowError, OSError):
        return None


def _all_missing(start: int, stop: int) -> NDArray[np.float64]:
    return np.full(stop - start, np.nan)


def _as_categories(values: Values) -> Values:
    """Categories of numbers come back from CSV and Parquet files as plain numbers."""
    levels, codes = np.unique(values.data, return_inverse=True)
    return Values(CATEGORY, np.where(values.is_missing(), -1, codes), levels=levels.tolist())


def plain_levels(levels: Sequence[Any]) -> Sequence[Any]:
    """Levels as Python numbers, bytes or text. Others, such as intervals, go by their text."""
    if set(map(type, levels)) <= {str}:
        return levels
    plain = [_plain_level(level) for level in levels]
    return plain if len(set(map(level_family, plain))) == 1 else [str(level) for level in plain]


def _plain_level(level: Any) -> Any:
    if isinstance(level, bool | np.bool_):
        return bool(level)
    if isinstance(level, numbers.Integral):
        return int(level)
    if isinstance(level, numbers.Real):
        return float(level)
    if isinstance(level, str):
        return str.__str__(level)
    return bytes(level) if isinstance(level, bytes) else str(level)


def level_family(level: Any) -> str:
    if isinstance(level, numbers.Real):
        return "numbers"
    return "bytes" if isinstance(level, bytes) else "strings"


def family(kind: str, zone: str | None, levels: Sequence[Any] | None = None) -> str:
    """In words, the group of kinds that may stand in for each other."""
    if kind in NUMERIC:
        return "numbers"
    if kind == DATETIME:
        return "dates without a time zone" if zone is None else "dates with a time zone"
    if kind == CATEGORY:
        return level_family(levels[0]) if levels else "categories"
    return {DURATION: "durations", TIME: "times of day", EMPTY: "nothing"}[kind]
