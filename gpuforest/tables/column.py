"""How one column maps to matrix values, and back."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.tables import text
from gpuforest.tables.codebook import changed
from gpuforest.tables.levels import (
    Level,
    Moment,
    each_level,
    families,
    family_of_kind,
    in_words,
    levels_of,
)
from gpuforest.tables.messages import ColumnError
from gpuforest.tables.values import (
    BOOLEAN,
    CATEGORY,
    DATETIME,
    EMPTY,
    INTEGER,
    NUMBER,
    NUMERIC,
    TEMPORAL,
    Values,
    read_objects,
)

# Turns the rows from `start` to `stop` of a column into matrix values, of any real type.
Encoder = Callable[[int, int], NDArray[Any]]

_LISTED_CATEGORIES = 4  # A longer list does not fit in a plot's box.


class Column(NamedTuple):
    """A matrix value is a category's position, or (value - origin) / step.

    For dates, durations and times of day, `origin` and `step` are in nanoseconds. Pickles of every
    release hold the fields by position, so a new one goes last, and its default is the old way.
    """

    kind: str
    categories: tuple[Level, ...] | None = None
    ordered: bool = False
    origin: int = 0
    step: int = 1
    zone: str | None = None
    float32_merges: bool = False  # Whether float32 loses over 1% of the distinct training values.
    by_value: bool = False  # Format 1 kept categories of dates, intervals and the like as text.
    needs_integers: bool = False  # Whether floats are too coarse for the values before the shift.

    @property
    def is_plain(self) -> bool:
        """Whether the user's numbers are the matrix values."""
        return self.kind in NUMERIC and not self.origin

    def encoder(self, values: Values) -> Encoder:
        """For a column of numbers or times. Checks that `values` are of its family."""
        if values.kind in NUMERIC and values.missing is None and self.is_plain:
            return lambda start, stop: values.data[start:stop]
        family = family_of_kind(self.kind, self.zone)
        if values.kind == CATEGORY:
            held = values.compact()
            levels = _read_levels(family, held.levels)
            table = np.full(len(held.levels) + 1, np.nan)
            table[:-1] = self.encoder(levels)(0, len(held.levels))
            return lambda start, stop: table.take(held.data[start:stop])
        if self.needs_integers and values.kind == NUMBER and not values.all_missing():
            raise ColumnError(
                "held integers at fit that floats cannot tell apart, but now holds floats. Keep "
                'them integers; beside missing values, pandas needs the type "Int64" for that.'
            )
        if values.kind != EMPTY and family_of_kind(values.kind, values.zone) == family:
            return lambda start, stop: self.shift(values.rows(start, stop))
        if values.all_missing():
            return all_missing
        row = int(values.is_missing().argmin())
        (example,) = each_level(values.rows(row, row + 1))
        raise changed(family, family_of_kind(values.kind, values.zone), example)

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
        return Moment(self.kind, count).to_numpy() if self.kind in TEMPORAL else count

    def describe(self, name: str, threshold: float) -> str:
        if threshold == math.inf:
            return f"{name} is not missing"
        if threshold == -math.inf:
            return f"{name} <= -inf"
        if self.kind == NUMBER or not self.float32_merges:  # Whole values are shown in full.
            threshold = _shortened(threshold)
        if self.categories is not None:
            return self._describe_categories(name, self.categories, math.floor(threshold) + 1)
        if self.kind == BOOLEAN and 0 <= threshold < 1:
            return f"{name} is False"
        if self.kind in (INTEGER, *TEMPORAL):
            count = self.origin + math.floor(threshold) * self.step
            shown = count if self.kind == INTEGER else Moment(self.kind, count, self.zone)
            return f"{name} <= {shown}"
        digits = max(6, len(f"{abs(threshold):.0f}") + 1) if abs(threshold) < 1e16 else 6
        return f"{name} <= {threshold:.{digits}g}"

    def _describe_categories(self, name: str, levels: Sequence[Level], n_left: int) -> str:
        left = levels[: max(n_left, 0)]
        if len(left) == 1:
            return f"{name} = {left[0]}"
        if self.ordered and left:
            return f"{name} <= {left[-1]}"
        if len(left) <= _LISTED_CATEGORIES:
            return f"{name} in {{{', '.join(map(str, left))}}}"
        return f"{name} in {{{left[0]}, ..., {left[-1]}}} ({len(left)} of {len(levels)})"


def _shortened(threshold: float) -> float:
    """The short number that a threshold stands for, if it is the last to round to that float32."""
    with np.errstate(over="ignore", under="ignore"):
        narrow, following = np.array([threshold, math.nextafter(threshold, math.inf)], np.float32)
    return float(str(narrow)) + 0.0 if narrow < following and np.isfinite(narrow) else threshold


def _read_levels(family: str, items: Sequence[Any]) -> Values:
    """Categories or text as plain values, one for each."""
    if items and all(issubclass(cls, str) for cls in set(map(type, items))):
        values = text.read_as(family, items)
    else:
        values = read_objects(list(items))
    if values is None or values.kind == CATEGORY:
        raise changed(family, in_words(families(levels_of(items))), items[0])
    return values


def all_missing(start: int, stop: int) -> NDArray[np.float64]:
    return np.full(stop - start, np.nan)
