"""How one column maps to matrix values, and back."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.tables import text, values
from gpuforest.tables.categories import (
    STRINGS,
    Category,
    Moment,
    categories_of,
    category_of,
    each_category,
    families,
    family,
    family_of_kind,
    in_words,
)
from gpuforest.tables.matrix import Encoder
from gpuforest.tables.messages import ColumnError, changed, quote
from gpuforest.tables.values import CATEGORY, INTEGER, NUMBER, NUMERIC, TEMPORAL, Cells, HostArray

Decoded = float | np.datetime64 | np.timedelta64

_LISTED_CATEGORIES = 4  # A longer list does not fit in a plot's box.


class Column(NamedTuple):
    """The encoding of one column, learned at fit.

    A category is encoded as its index in `categories`, which is its *code*. Any other value is
    encoded as (value - origin) / step. For dates, durations and times of day, `origin` and `step`
    are in nanoseconds.

    Pickles of every release hold the fields by position, so a new field goes last, and its default
    must give the behaviour from before it existed.
    """

    kind: str  # One of the kinds in values.py, such as NUMBER.
    categories: tuple[Category, ...] | None = None
    ordered: bool = False  # Whether the user declared the order of the categories.
    origin: int = 0
    step: int = 1
    zone: str | None = None
    float32_merges: bool = False  # Whether float32 loses over 1% of the distinct training values.
    # Whether categories are matched by value. Format 1 matched dates and the like by their text.
    by_value: bool = False
    needs_integers: bool = False  # Whether floats are refused, as too coarse for these integers.

    @property
    def is_plain(self) -> bool:
        """Whether the column holds numbers that reach the trees as they are, with no encoding."""
        return self.kind in NUMERIC and not self.origin

    def encoder(self, cells: Cells) -> Encoder:
        """Return a function of (start, stop) that gives those rows as the numbers that trees see.

        `cells` holds new values for this column, which must be one of numbers or times; `Codebook`
        encodes categories. Raises ColumnError if they cannot be read as the type of the fit.
        """
        if cells.kind in NUMERIC and cells.missing is None and self.is_plain:
            return lambda start, stop: cells.data[start:stop]
        fitted, given = family_of_kind(self.kind, self.zone), family_of_kind(cells.kind, cells.zone)
        if cells.kind == CATEGORY:
            cells.require_one_kind()
            compacted = cells.compact()
            table = np.full(len(compacted.categories) + 1, np.nan)
            table[:-1] = self.encoder(_read_as(fitted, compacted.categories))(
                0, len(compacted.categories)
            )
            return lambda start, stop: table.take(compacted.data[start:stop])
        if given == fitted and not (self.needs_integers and cells.kind == NUMBER):
            return lambda start, stop: self.shift(cells.rows(start, stop))
        if cells.all_missing():
            return all_missing
        if given == fitted:
            raise ColumnError(
                "held integers at fit that floats cannot tell apart, but now holds floats. Keep "
                'them integers; beside missing values, pandas needs the type "Int64" for that.'
            )
        row = int(cells.is_missing().argmin())
        raise changed(fitted, given, *each_category(cells.rows(row, row + 1)))

    def shift(self, cells: Cells) -> NDArray[np.float64]:
        """Return (value - origin) / step for each row of numbers or times, or NaN if missing.

        The fit chose the origin and the step so that distinct values stay distinct as floats.
        """
        if cells.kind == NUMBER:
            near = float(self.origin)
            return (cells.data.astype(np.float64) - near) - float(self.origin - int(near))
        if cells.missing is None:
            return self._shift_whole(cells.data, cells.tick)
        shifted, present = np.full(len(cells.data), np.nan), ~cells.missing
        shifted[present] = self._shift_whole(cells.data[present], cells.tick)
        return shifted

    def _shift_whole(self, counts: HostArray, tick: int) -> NDArray[np.float64]:
        """Return (count * tick - origin) / step for each of the integer `counts`, as float64.

        For times, `tick` is the nanoseconds in one count; for integers it is 1. The quotient and
        remainder are found in integers, so the input's unit cannot change the result.
        """
        if not len(counts) or (self.origin, self.step, tick) == (0, 1, 1):
            return counts.astype(np.float64)
        unit = math.gcd(tick, self.step, self.origin)
        scale, step, origin = tick // unit, self.step // unit, self.origin // unit
        if len(counts) > 8 and counts.dtype != object:
            low, high = (int(extreme) * scale - origin for extreme in (counts.min(), counts.max()))
            if low >= -(2**63) and high < 2**63:
                # The result fits, so wrapping on the way to it does no harm.
                wrapped = counts.astype(np.uint64) * np.uint64(scale) - np.uint64(origin % 2**64)
                offsets: HostArray = wrapped.view(np.int64)
                if step == 1:
                    return offsets.astype(np.float64)
                steps: HostArray = offsets // step
                return steps + (offsets - steps * step) / step
        quotients = (divmod(count * scale - origin, step) for count in counts.tolist())
        return np.array([whole + rest / step for whole, rest in quotients])

    def decode(self, value: float) -> Decoded:
        """Return the user's value for an encoded one. A category's index is returned unchanged.

        Times, and integers from which an origin was subtracted, are rounded down.
        """
        value = float(value)
        if self.kind in TEMPORAL and math.isnan(value):
            return (np.datetime64 if self.kind == values.DATETIME else np.timedelta64)("NaT", "s")
        if not math.isfinite(value) or not (self.origin or self.kind in TEMPORAL):
            return value
        count = self.origin + math.floor(Fraction(value) * self.step)
        return Moment(self.kind, count).to_numpy() if self.kind in TEMPORAL else count

    def describe(self, name: str, threshold: float) -> str:
        """Return the test `x <= threshold` as text in the user's terms, such as "age <= 5"."""
        if math.isinf(threshold):
            return f"{name} is not missing" if threshold > 0 else f"{name} <= -inf"
        if self.kind == NUMBER or not self.float32_merges:  # Whole values are shown in full.
            threshold = _shortened(threshold)
        if self.categories is not None:
            return self._describe_categories(name, self.categories, math.floor(threshold) + 1)
        if self.kind == values.BOOLEAN and 0 <= threshold < 1:
            return f"{name} is False"
        if self.kind in (INTEGER, *TEMPORAL):
            count = self.origin + math.floor(threshold) * self.step
            shown = count if self.kind == INTEGER else Moment(self.kind, count, self.zone)
            return f"{name} <= {shown}"
        digits = max(6, len(f"{abs(threshold):.0f}") + 1) if abs(threshold) < 1e16 else 6
        return f"{name} <= {threshold:.{digits}g}"

    def _describe_categories(self, name: str, categories: Sequence[Category], n_left: int) -> str:
        """Return the test that the first `n_left` categories pass, as text."""
        left = categories[: max(n_left, 0)]
        if len(left) == 1:
            return f"{name} = {left[0]}"
        if self.ordered and left:
            return f"{name} <= {left[-1]}"
        if len(left) <= _LISTED_CATEGORIES:
            return f"{name} in {{{', '.join(map(str, left))}}}"
        return f"{name} in {{{left[0]}, ..., {left[-1]}}} ({len(left)} of {len(categories)})"


def _shortened(threshold: float) -> float:
    """Return the short decimal that a threshold stands for, to show to the user.

    A threshold is usually the largest float64 that rounds to some float32. That float32's shortest
    decimal is returned. Any other threshold is returned unchanged.
    """
    with np.errstate(over="ignore", under="ignore"):
        narrow, following = np.array([threshold, math.nextafter(threshold, math.inf)], np.float32)
    return float(str(narrow)) + 0.0 if narrow < following and np.isfinite(narrow) else threshold


def _read_as(fitted: str, items: Sequence[Category]) -> Cells:
    """Return categories or strings as a column of the type of the fit, or raise ColumnError.

    `fitted` names that type as messages do, such as "numbers" or "times of day".
    """
    cells = text.read_as(fitted, items)
    if cells is None:
        odd = category_of(text.misfit(fitted, items))
        raise changed(fitted, family(odd), odd)
    return cells


def all_missing(start: int, stop: int) -> NDArray[np.float64]:
    """Return NaN for each row from `start` to `stop`: the encoder of an empty column."""
    return np.full(stop - start, np.nan)


class Codebook:
    """Looks up the codes of new values in the categories that a column had at fit.

    Without `by_value`, as in format 1, categories other than numbers and bytes go by their text.
    """

    def __init__(self, categories: Sequence[Category], by_value: bool) -> None:
        """Build the lookup from each category to its code, which is its index in `categories`.

        With `by_value`, a fractional category is also found after a round trip through float32.
        Without it, as in format 1, categories other than numbers and bytes go by their text.
        """
        self._categories, self._by_value = categories, by_value
        self._codes = dict(zip(categories, range(len(categories)), strict=True))
        if by_value and float in set(map(type, categories)):
            self._codes = _float32_aliases(categories) | self._codes
        self._dtype = np.float32 if len(categories) <= values.EXACT_32 else np.float64

    def encoder(self, cells: Cells, warn: Callable[[str], None]) -> Encoder:
        """Return a function of (start, stop) that gives the codes of those rows of `cells`.

        A code is an index into the categories of the fit. A category that the fit did not see is
        encoded as NaN. If many rows hold such, `warn` is called with a message.
        """
        if cells.kind != CATEGORY:
            cells = _as_categories(cells)
        elif len(cells.data) < len(cells.categories) // 16:
            cells = cells.compact()
        codes = list(map(self._codes.get, categories_of(cells.categories)))
        if None in codes:
            if len(self._families) == 1:
                cells.require_one_kind()
            cells = cells.compact()  # Only the categories that occur may be refused.
            keys = self._keys(cells.categories)
            codes = list(map(self._codes.get, keys))
            if len(cells.data) >= text.FEW_ROWS and (
                problem := self._unseen_warning(cells.data, keys)
            ):
                warn(problem)
        if codes == list(range(len(codes))) and cells.data.min(initial=0) >= 0:
            return lambda start, stop: cells.data[start:stop]
        table = np.array([*codes, None], self._dtype)  # None becomes NaN.
        return lambda start, stop: table.take(cells.data[start:stop])

    @cached_property
    def _families(self) -> set[str]:
        """The groups of types, such as `NUMBERS` or `STRINGS`, of the fitted categories."""
        return families(self._categories)

    def _keys(self, items: Sequence[Category]) -> Sequence[Category]:
        """Return each item converted to the type of the fitted categories, to be looked up there.

        Text that stands for a missing number or date gives None. Raises ColumnError if the types
        cannot be matched.
        """
        is_text = self._families == {STRINGS}
        is_plain = (isinstance(item, Real | bytes | Moment) for item in items)
        if is_text and not self._by_value and not all(is_plain):
            items = [item if isinstance(item, str) else str(item) for item in items]
        categories = categories_of(items)
        if text.are_strings(categories):
            return categories if is_text else self._read_text(categories)
        if self._families.isdisjoint(given := families(categories)):
            raise changed(in_words(self._families), in_words(given), categories[0])
        return categories

    def _read_text(self, texts: Sequence[str]) -> Sequence[Category]:
        """Return the values that strings stand for, where the fit's categories are not all text.

        Numbers and dates come back as strings from a CSV or JSON file, and are parsed. Other types
        are matched by how they print. Raises ColumnError if a string cannot be such a value.
        """
        fitted = in_words(self._families)
        if fitted in text.READERS:
            return each_category(_read_as(fitted, texts))
        keys = [item if item in self._codes else self._by_text.get(item, item) for item in texts]
        unknown = [key for key in keys if key not in self._codes]
        if unknown and STRINGS not in self._families:
            raise changed(fitted, STRINGS, unknown[0])
        return keys

    @cached_property
    def _by_text(self) -> dict[str, Category]:
        return {str(category): category for category in self._categories}

    @cached_property
    def _by_spelling(self) -> dict[Category, Category]:
        """The fitted categories, keyed without case or outer spaces if they are strings."""
        return {_spelling(category): category for category in self._categories}

    def _unseen_warning(self, indices: HostArray, keys: Sequence[Category]) -> str | None:
        """Return a warning about categories that the fit did not see, or None if none is due.

        Row i holds `keys[indices[i]]`. A warning is due if most rows are unseen, or if many differ
        from a known category only in case or in the spaces around them.
        """
        counts = np.bincount(indices[indices >= 0], minlength=len(keys))
        present = [j for j, key in enumerate(keys) if key is not None]
        new = [j for j in present if keys[j] not in self._codes]
        n_present, n_new = counts[present].sum(), counts[new].sum()
        misspelled = (j for j in new if _spelling(keys[j]) in self._by_spelling)
        odd = new if 2 * n_new > n_present else list(misspelled)
        if counts[odd].sum() < max(text.FEW_ROWS // 2, n_present / 20):
            return None
        commonest = keys[odd[counts[odd].argmax()]]
        known = self._by_spelling.get(_spelling(commonest), self._categories[0])
        return (
            f"holds values that the fit did not see in {n_new:,} of {len(indices):,} rows, "
            f"such as {quote(commonest)}, where the fit had values such as {quote(known)}. "
            "They count as missing. Write them as at fit, or fit again."
        )


def _float32_aliases(categories: Sequence[Category]) -> dict[Category, int]:
    """Map what each fractional category becomes on a way through float32 to its index.

    The category 0.1 gets the alias float32(0.1), and the category float32(0.1) gets the alias 0.1,
    as it prints. There are no aliases if two categories are equal in float32.
    """
    fractions = {x: code for code, x in enumerate(categories) if isinstance(x, float) and x % 1 > 0}
    with np.errstate(under="ignore"):
        narrow = np.array(list(fractions), np.float32)
    if len(np.unique(narrow)) < len(fractions):
        return {}
    others = np.where(narrow == list(fractions), narrow.astype(str).astype(float), narrow)
    return dict(zip(others.tolist(), fractions.values(), strict=True))


def _spelling(category: Category) -> Category:
    """Return a string without its case or outer spaces, and any other category as it is."""
    return category.strip().casefold() if isinstance(category, str) else category


def _as_categories(cells: Cells) -> Cells:
    """Return a column of plain numbers or times as a column of categories.

    Categories lose their declared type when they pass through a file or a single row.
    """
    if len(cells.data) <= 16:
        return values.categorical_cells(*values.factorize(each_category(cells)))
    present = ~cells.is_missing()
    distinct, ranks = np.unique(cells.data[present], return_inverse=True)
    codes = np.full(len(present), -1)
    codes[present] = ranks
    return values.categorical_cells(
        codes, each_category(cells._replace(data=distinct, missing=None))
    )
