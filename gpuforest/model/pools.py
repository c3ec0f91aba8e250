"""The rare categories that a fit had no bins for.

A categorical feature's *pool* is the categories that shared one bin, and so go the same way at
every split. A split lists just one of them, the *representative*, and stands for the whole pool by
it. The pool itself is stored once, however many splits and trees use it.
"""

import hashlib
import weakref
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats


def representative_of(pool: Floats) -> float:
    """Return the category that stands for a pool: the one nearest to zero, or the lesser of two.

    If a sparse column's zeros are pooled, they can then stay unstored.
    """
    return float(pool[np.abs(pool).argmin()])


class Pools(Mapping[int, Floats]):
    """The pooled categories of each feature that has any, as ascending whole numbers.

    `pools_of` makes these. Equal ones are the same object, so they are compared by identity.

    `runs` is the form that walks read. It has each pool as runs of consecutive numbers, each given
    by its first and its last. So a column of codes has at most a run for each bin. Before the runs
    comes, for each feature up to the last with a pool, the index at which its runs start:

        {0: [3, 4, 5, 9], 2: [7, 8]}      4 8 8 10 | 3 5  9 9 | 7 8
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, by_feature: Mapping[int, Floats]) -> None:
        self._by_feature = dict(sorted(by_feature.items()))
        runs = [_as_runs(pool) for pool in self._by_feature.values()]
        sizes = np.zeros(max(by_feature, default=-1) + 2, np.int64)
        sizes[np.array(list(self), np.intp) + 1] = [len(own) for own in runs]
        self.runs: Floats = np.concatenate([len(sizes) + sizes.cumsum(), *runs], dtype=np.float64)
        self._representatives = np.full(len(sizes), np.nan)
        for feature, pool in self._by_feature.items():
            self._representatives[feature] = representative_of(pool)

    def __getitem__(self, feature: int) -> Floats:
        return self._by_feature[feature]

    def __iter__(self) -> Iterator[int]:
        return iter(self._by_feature)

    def __len__(self) -> int:
        return len(self._by_feature)

    def __reduce__(self) -> tuple[object, ...]:
        """Return how to pickle the pools, so that copies that meet again become one object."""
        return pools_of, (self._by_feature,)

    def representatives(self, features: NDArray[np.integer]) -> Floats:
        """Return the representative of each of these features' pools, or NaN for no pool."""
        return self._representatives.take(features, mode="clip")  # The last item is NaN.

    def expanded(self, feature: int, members: Floats) -> Floats:
        """Return all the categories that a split's `members` stand for, ascending."""
        if feature in self and self._representatives[feature] in members:
            return np.union1d(members, self[feature])
        return members


def _as_runs(pool: Floats) -> Floats:
    """Return the first and the last number of each run of consecutive numbers in a pool."""
    is_first = np.append(True, pool[1:] != pool[:-1] + 1)
    return np.column_stack([pool[is_first], pool[np.roll(is_first, -1)]]).ravel()


_in_use = weakref.WeakValueDictionary[bytes, Pools]()


def pools_of(by_feature: Mapping[int, Floats]) -> Pools:
    """Return the `Pools` that hold these ascending categories for each feature.

    If equal ones are in use, those are returned. Otherwise each warm start and each Dask task would
    add a copy to the model.
    """
    pools = Pools({int(feature): np.array(pool) for feature, pool in by_feature.items()})
    return _in_use.setdefault(hashlib.sha256(pools.runs.data).digest(), pools)


NO_POOLS = pools_of({})
