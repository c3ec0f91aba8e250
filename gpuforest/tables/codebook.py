"""Find the code of each value of a category column."""

from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from gpuforest.tables import text
from gpuforest.tables.levels import (
    STRINGS,
    Level,
    each_level,
    families,
    in_words,
    levels_of,
    storable,
)
from gpuforest.tables.messages import ColumnError, quote
from gpuforest.tables.values import CATEGORY, EXACT_32, Values, categories, factorize


def changed(fitted: str, given: str, example: Level) -> ColumnError:
    return ColumnError(
        f"held {fitted} at fit, but now holds {given}, such as {quote(example)}. "
        "Convert it back, or fit again."
    )


def as_categories(values: Values) -> Values:
    """Plain numbers or times, as which categories come back from a file or a row."""
    if len(values.data) <= 16:
        return categories(*factorize(each_level(values)))
    present = ~values.is_missing()
    distinct, ranks = np.unique(values.data[present], return_inverse=True)
    codes = np.full(len(present), -1)
    codes[present] = ranks
    return categories(codes, each_level(values._replace(data=distinct, missing=None)))


class Codebook:
    """The categories of one column. Unless `by_value`, text stands in for all but numbers."""

    def __init__(self, levels: Sequence[Level], by_value: bool) -> None:
        self.levels, self.by_value = levels, by_value
        self.families = families(levels)
        self._is_text = self.families == {STRINGS}
        self.codes = dict(zip(levels, range(len(levels)), strict=True))
        self.dtype: type[np.floating] = np.float32 if len(levels) <= EXACT_32 else np.float64

    def look_up(
        self, values: Values, warn: Callable[[str], None]
    ) -> tuple[NDArray[np.floating], NDArray[np.integer]]:
        """A table of matrix values, and each row's index into it."""
        is_declared = values.kind == CATEGORY
        if not is_declared:
            values = as_categories(values)
        elif len(values.data) < len(values.levels) // 8:  # Look up only what a few rows hold.
            held = [None if code < 0 else values.levels[code] for code in values.data.tolist()]
            values = categories(*factorize(held))
        try:
            keys = self._keys(values.levels, is_declared)
        except ColumnError:  # Only the levels that occur count.
            values = values.compact()
            keys = self._keys(values.levels, is_declared)
        codes = list(map(self.codes.get, keys))
        table = np.array([*codes, None], self.dtype)  # None becomes NaN.
        is_doubtful = len(values.data) >= text.FEW_ROWS and None in codes
        if is_doubtful and (problem := self._unseen(values, keys, table)):
            warn(problem)
        return table, values.data

    def _keys(self, items: Sequence[object], is_declared: bool) -> Sequence[Level]:
        """What to look up for each item. None is a missing value."""
        if self._is_text and set(map(type, items)) <= {str}:
            return items
        if is_declared and not self.by_value and self._is_text:
            is_plain = all(isinstance(item, Real | bytes) for item in items)
            items = items if is_plain else [x if isinstance(x, str) else str(x) for x in items]
        levels = storable(levels_of(items))
        given = families(levels)
        if given == {STRINGS} and self.families != given:
            return self._read_text([str(level) for level in levels])
        if given and given.isdisjoint(self.families):
            raise changed(in_words(self.families), in_words(given), levels[0])
        return levels

    def _read_text(self, texts: Sequence[str]) -> Sequence[Level]:
        """Strings for categories that are not all strings, as a CSV or JSON file has them."""
        family, *others = self.families
        if not others and (values := text.read_as(family, texts)) is not None:
            return each_level(values)
        keys = [item if item in self.codes else self._by_text.get(item, item) for item in texts]
        unknown = [key for key in keys if key not in self.codes]
        if unknown and STRINGS not in self.families:
            raise changed(in_words(self.families), STRINGS, unknown[0])
        return keys

    @cached_property
    def _by_text(self) -> dict[str, Level]:
        return {str(level): level for level in self.levels}

    @cached_property
    def _by_spelling(self) -> dict[str, str]:
        return {level.strip().casefold(): level for level in self.levels if isinstance(level, str)}

    def _unseen(
        self, values: Values, keys: Sequence[Level], table: NDArray[np.floating]
    ) -> str | None:
        """What to say if most rows are unseen, or many differ from a level only in spelling."""
        new = [j for j in np.flatnonzero(np.isnan(table[:-1])).tolist() if keys[j] is not None]
        counts = np.bincount(values.data[values.data >= 0], minlength=len(keys))
        twins = {
            j: twin
            for j in new
            if isinstance(key := keys[j], str)
            if counts[j] and (twin := self._by_spelling.get(key.strip().casefold())) is not None
        }
        n_unseen, n_seen = counts[new].sum(), counts[~np.isnan(table[:-1])].sum()
        odd = new if n_unseen > n_seen else list(twins)
        if counts[odd].sum() < max(text.FEW_ROWS // 2, (n_unseen + n_seen) / 20):
            return None
        commonest = odd[counts[odd].argmax()]
        known = twins.get(commonest, self.levels[0])
        return (
            f"holds values that the fit did not see in {n_unseen:,} of {len(values.data):,} rows, "
            f"such as {quote(keys[commonest])}, where the fit had values such as {quote(known)}. "
            "They count as missing. Write them as at fit, or fit again."
        )
