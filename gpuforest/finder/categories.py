"""The split finder's categorical features: between the user's values and masks of bins.

A back end keeps a categorical split as a *category mask*, which has a bit for each bin that goes
the other way than missing values do. A category that the node lacks thus goes with those. Users see
the split as `left_categories`.
"""

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.binning.categories import categories_of
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import Flags, Integers, Records
from gpuforest.core.constants import N_BINS
from gpuforest.tables import Schema, argument_to_host, categories
from gpuforest.tables.display import own_value
from gpuforest.tables.messages import ColumnError, blame, quote

LeftCategories = tuple[Hashable, ...] | None


def mask_of(bins: np.ndarray) -> Integers:
    """Return the category mask in which the bits of these bins are set."""
    bits = np.zeros(N_BINS, np.bool_)
    bits[bins] = True
    return np.packbits(bits, bitorder="little").view(np.int64)


class FeatureCategories:
    """Every category of one feature that the finder has seen, in the order of their encodings.

    `encoded` has each one's number in the encoded table, and `bins` its bin, which rare categories
    may share.
    """

    def __init__(self, schema: Schema, table: Table, feature: int) -> None:
        self.encoded, self.bins = categories_of(table, feature)
        self._column, self._labels, self._feature = schema.columns[feature], schema.labels, feature

    @cached_property
    def _own_values(self) -> NDArray[np.object_]:
        """Each category as the user knows it."""
        own = (own_value(self._column, value) for value in self.encoded.tolist())
        return np.fromiter(own, object, len(self.encoded))

    @cached_property
    def _index_of(self) -> dict[Hashable, int]:
        """Each category's index, by a key that is the same for equal values of any library."""
        keys = categories.categories_of(self._own_values.tolist())
        return {key: index for index, key in enumerate(keys)}

    def on_left(self, mask: Integers, missing_left: bool) -> tuple[Hashable, ...]:
        """Return the user's values that a split with this category mask sends left."""
        bits = np.unpackbits(np.ascontiguousarray(mask).view(np.uint8), bitorder="little")
        return tuple(self._own_values[bits[self.bins] != missing_left].tolist())

    def are_among(self, given: object) -> Flags:
        """Return whether each category is among the user's values `given`.

        Raise a ValueError unless those are a collection of this feature's categories.
        """
        given = argument_to_host(given)
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            problem = f"is categorical, so it has no threshold such as {quote(given)}"
            raise self.error(f"{problem}. Give a list of the categories that go left.")
        items, is_listed = list(given), np.zeros(len(self.encoded), np.bool_)
        for item, key in zip(items, categories.categories_of(items), strict=True):
            if key not in self._index_of:
                raise self.error(
                    f"has no category {quote(item)} in this finder's table. Leave it out: missing "
                    "and unseen values go where missing_left says."
                )
            is_listed[self._index_of[key]] = True
        return is_listed

    def bins_among(self, given: object) -> Flags:
        """Return whether each of the N_BINS bins holds categories from the user's values `given`.

        Raise a ValueError if they are not this feature's, or only some of those that share a bin.
        """
        is_listed, is_chosen = self.are_among(given), np.zeros(N_BINS, np.bool_)
        is_chosen[self.bins[is_listed]] = True
        if len(omitted := self._own_values[is_chosen[self.bins] & ~is_listed]):
            raise self.error(
                f"has more categories than bins, so its rare ones share a bin. {len(omitted):,} of "
                f"those are not listed, such as {quote(omitted[0])}. List all of them, or none."
            )
        return is_chosen

    def error(self, problem: str) -> ColumnError:
        """Return an error whose message names this feature's column, followed by `problem`."""
        return blame(self._labels, self._feature, problem)


Categories = Mapping[int, FeatureCategories]  # By feature. Only categorical ones are there.


def left_categories(known: Categories, found: Records, searched: Records) -> list[LeftCategories]:
    """Return the user's values that each split sends left, or None if it is not categorical.

    `found` has the splits' FOUND records, and `searched` starts with their nodes' records.
    """
    each: list[LeftCategories] = [None] * len(found)
    if known:
        masks = searched["categories"][: len(found)]
        for i in np.flatnonzero(masks.any(axis=1) & (found["gain"] > -np.inf)).tolist():
            each[i] = known[int(found["feature"][i])].on_left(masks[i], found["missing_left"][i])
    return each
