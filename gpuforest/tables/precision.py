"""Find the columns of which float32 would lose over 1% of the distinct values.

To count them takes a sort of each column, which would cost more than a shallow tree does. But of
L merging pairs among n rows, a random share p of the rows holds about L * p**2. A sample that grows
with the root of n therefore settles nearly every column, and only the others are sorted whole.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.threads import run_all
from gpuforest.backends.cuda import driver
from gpuforest.backends.protocol import Matrix
from gpuforest.tables.schema import Schema
from gpuforest.tables.values import BOOLEAN, CATEGORY, EMPTY

_MATERIAL = 0.01
# Rows of a sample, in roots of the table's. At the limit, these hold 16 and 400 merging pairs.
_SMALL_SAMPLE, _LARGE_SAMPLE = 40, 200
_CLOSE = 64  # Steps of float32.
_BLOCK_CELLS, _TILE_CELLS = 2**22, 2**14


class _Loss(NamedTuple):
    """For each column, the share of its distinct values that is lost, as a sample tells it."""

    least: NDArray[np.float64]  # This and `most` are four standard deviations out.
    likely: NDArray[np.float64]
    most: NDArray[np.float64]
    n_close: NDArray[np.float64]  # Neighbours in the sample that merge, or nearly do.


def with_merges(schema: Schema, matrix: Matrix, n_threads: int) -> Schema:
    """With `float32_merges` set for the columns of this training matrix. No flag is cleared."""
    features = _candidates(schema) if matrix.dtype.itemsize == 8 else []
    if not features:
        return schema
    if isinstance(matrix, np.ndarray):
        return flagged(schema, _merging_on_host(matrix, features, n_threads))
    return flagged(schema, [feature for feature in features if _merges_on_gpu(matrix, feature)])


def flagged(schema: Schema, features: Sequence[int]) -> Schema:
    columns = list(schema.columns)
    for feature in set(features).intersection(_candidates(schema) if features else ()):
        columns[feature] = columns[feature]._replace(float32_merges=True)
    return replace(schema, columns=tuple(columns)) if features else schema


def sample_rows(n_rows: int, roots: int = _LARGE_SAMPLE, most: int = 2**62) -> NDArray[np.intp]:
    """Sorted. Not stratified, since the values that merge in a sorted table are neighbours."""
    size = min(int(roots * math.sqrt(n_rows)), most)
    if size >= n_rows:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False, shuffle=False))


def likely_merging(sample: NDArray[Any], n_rows: int) -> list[int]:
    """The features that merge, judged by the `sample_rows` of a table that no process holds."""
    features = list(range(sample.shape[1])) if sample.itemsize == 8 else []
    rows = np.arange(len(sample))
    return [
        feature
        for block in _blocks(features, len(sample))
        for feature, share in zip(
            block, _loss(_gather(sample, rows, block), n_rows).likely, strict=True
        )
        if share > _MATERIAL
    ]


def _candidates(schema: Schema) -> list[int]:
    return [
        feature
        for feature, column in enumerate(schema.columns)
        if column.kind not in (CATEGORY, BOOLEAN, EMPTY) and not column.float32_merges
    ]


def _blocks(features: list[int], n_rows: int) -> list[list[int]]:
    """Neighbours go together, since they share cache lines; but long columns go alone."""
    width = max(1, _BLOCK_CELLS // n_rows)
    return [list(block) for _, block in itertools.groupby(features, lambda j: j // width)]


def _gather(matrix: NDArray[np.float64], rows: NDArray[np.intp], block: list[int]) -> NDArray[Any]:
    """Those columns of those rows, as the rows of a new array. Tiles make it four times as fast."""
    span, places = matrix[:, block[0] : block[-1] + 1], np.subtract(block, block[0])
    columns, step = np.empty((len(block), len(rows))), max(16, _TILE_CELLS // span.shape[1])
    for start in range(0, len(rows), step):
        columns[:, start : start + step] = span[rows[start : start + step]].T[places]
    return columns


def _merging_on_host(matrix: NDArray[np.float64], features: list[int], n_threads: int) -> list[int]:
    n_rows, merging = len(matrix), []

    def measure(rows: NDArray[np.intp], block: list[int]) -> _Loss:
        return _loss(_gather(matrix, rows, block), n_rows)

    for roots in _SMALL_SAMPLE, _LARGE_SAMPLE, n_rows:
        rows = sample_rows(n_rows, roots)
        tasks = [(rows, block) for block in _blocks(features, len(rows))]
        loss = _Loss(*np.concatenate(run_all(measure, tasks, n_threads), axis=1))
        merging += np.compress(loss.least > _MATERIAL, features).tolist()
        # No sample can vouch for a column of few distinct values, where one rare pair would be 1%.
        # Such a column passes if its sample gives no cause for doubt.
        has_cause = (loss.n_close if roots == _SMALL_SAMPLE else loss.likely) > 0
        is_open = has_cause & (loss.least <= _MATERIAL) & (loss.most > _MATERIAL)
        if not (features := np.compress(is_open, features).tolist()):
            break
    return merging


def _loss(columns: NDArray[np.float64], n_rows: int) -> _Loss:
    """`columns` is (n_columns, n_sampled), and is changed. It is exact if no row is left out."""
    columns.sort(axis=1)
    with np.errstate(over="ignore", under="ignore"):
        narrow = columns.astype(np.float32)
    # starts[j, i] says whether a value begins at i. Missing values sort last, and begin one each.
    starts = np.ones((len(columns), columns.shape[1] + 1), bool)
    np.not_equal(columns[:, 1:], columns[:, :-1], out=starts[:, 1:-1])
    lost = starts[:, 1:-1] & (narrow[:, 1:] == narrow[:, :-1])
    missing = np.isnan(narrow)
    n_missing, n_lost = _count(missing), _count(lost)
    n_distinct = np.maximum(_count(starts) - 1 - n_missing, 1)
    rate = columns.shape[1] / n_rows
    if rate == 1:
        return _Loss._make([*[n_lost / n_distinct] * 3, n_lost])

    # Chao and Lin's lower bound on the table's distinct values, from those seen once and twice.
    once = starts[:, :-1] & starts[:, 1:]
    n_once = _count(once) - n_missing
    n_twice = _count(starts[:, :-2] & ~starts[:, 1:-1] & starts[:, 2:])
    in_table = n_distinct + n_once**2 / np.maximum(2 * n_twice + n_once * rate / (1 - rate), 1e-9)
    most = (np.sqrt(n_lost) + 2) ** 2 / rate**2 / in_table

    # A pair of rare values stands for many that were not seen. It stands for fewer where three
    # and more merge, since m values in one float32 make m * (m - 1) / 2 pairs but lose m - 1.
    n_rare = _count(lost & once[:, 1:] & once[:, :-1])
    crowding = _count(lost[:, 1:] & lost[:, :-1]) / np.maximum(n_lost, 1)
    seen = n_distinct / in_table
    scale = 1 / (seen * np.minimum(1, seen + 1.5 * crowding))
    least, likely = (
        (n_lost - n_rare + count * scale) / in_table
        for count in (np.maximum(np.sqrt(n_rare) - 2, 0) ** 2, n_rare)
    )
    steps = np.abs(np.diff(narrow.view(np.int32)))
    is_close = starts[:, 1:-1] & (steps < _CLOSE) & ~missing[:, 1:]
    return _Loss(least, likely, most, np.maximum(_count(is_close), n_lost))


def _count(marks: NDArray[np.bool_]) -> NDArray[np.float64]:
    if marks.shape[1] < 2000:
        return marks.sum(axis=1, dtype=np.float64)
    return np.array([np.count_nonzero(row) for row in marks], np.float64)  # Ten times as fast.


def _merges_on_gpu(matrix: Matrix, feature: int) -> bool:
    """Exact: a GPU sorts a whole column sooner than it hands over a sample."""
    from gpuforest.backends.cuda.distinct import count_distinct

    column = matrix[:, feature : feature + 1]
    try:
        n_narrow = count_distinct(driver.astype(column, np.float32))
        if n_narrow >= (1 - _MATERIAL) * len(column):
            return False
        n_wide = count_distinct(column)
    except MemoryError:
        return bool(_merging_on_host(driver.to_host(column), [0], 1))
    return (n_wide - n_narrow) / max(n_wide, 1) > _MATERIAL
