"""Numbering class labels, with shortcuts past `tables.as_labels` for the commonest arrays."""

import functools
from typing import Any

import numpy as np

from gpuforest import tables
from gpuforest.backends.sampling import random_choices
from gpuforest.core.arrays import Integers
from gpuforest.core.constants import MAX_CLASSES

_SAMPLE, _CHUNK = 256, 2**16


def numbered(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's index among them, in any numeric type."""
    if type(y) is np.ndarray and y.shape == (n_rows,) and y.dtype.isnative:
        sample = y if n_rows <= _SAMPLE else y[_hashes() % n_rows]
        if y.dtype.kind in "biu" and (n_classes := _count_codes(y, sample)):
            return np.arange(n_classes).astype(y.dtype), y
        if y.dtype.kind in "US" and (found := _number_text(y, np.unique(sample))):
            return found
    return tables.as_labels(y, n_rows)


@functools.cache
def _hashes() -> Integers:
    """Return _SAMPLE fixed random integers, which modulo the number of rows pick a sample of the
    labels. A stride would miss periodic labels."""
    return (random_choices.hashes(0, 0, _SAMPLE) >> np.uint64(1)).astype(np.int64)


def _count_codes(y: np.ndarray, sample: np.ndarray) -> int:
    """Return k if the labels are exactly 0 to k - 1 and the sample has them all. Else return 0.

    Such labels are their own class codes, and need no copy.
    """
    if y.dtype.kind == "b":
        return 2 if 0 < np.count_nonzero(sample) < len(sample) else 0
    top = int(y.view(f"u{y.itemsize}").max())  # Unsigned, so that negative labels are the highest.
    if top >= min(len(sample), 2 ** (8 * y.itemsize - 1)):
        return 0
    return top + 1 if np.count_nonzero(np.bincount(sample.astype(np.intp))) > top else 0


def _number_text(y: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the sorted classes of text labels and each row's code, or None if there are too many.

    `classes` is a sorted guess, from a sample. If it lacks a class, the labels are read a second
    time.
    """
    codes, found = np.empty(len(y), np.uint16), classes
    for start in range(0, len(y), _CHUNK):
        labels = y[start : start + _CHUNK]
        codes[start : start + _CHUNK] = own = classes[:-1].searchsorted(labels)
        if len(found := np.union1d(found, labels[classes[own] != labels])) > MAX_CLASSES:
            return None
    return (classes, codes) if len(found) == len(classes) else _number_text(y, found)
