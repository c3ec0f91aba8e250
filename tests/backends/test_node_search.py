"""What the CPU's splitters share, on cases that are worked out by hand."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest

from gpuforest.backends.cpu.split.node_search import search_features
from gpuforest.backends.cpu.split.partition import Cursor, move_rows, stage_rows
from gpuforest.backends.cpu.split.random_thresholds import draw_float32_split, draw_split
from gpuforest.core.intrinsics import pointers
from gpuforest.core.jit import inlined


@pytest.mark.parametrize(
    ("gains", "n_rows", "winner", "n_searched"),
    [
        pytest.param([0, 1, 2, 9, 9, 9], 10, 2, 3, id="the best of the drawn features"),
        pytest.param([0, 0, 0, 0, 1, 9], 10, 4, 5, id="else the next feature that splits"),
        pytest.param([0, 0, 0, 0, 0, 0], 10, None, 6, id="no feature splits"),
        pytest.param([0, 1, 1, 1, 1, 1], 2, 1, 2, id="two rows take the first that splits"),
    ],
)
def test_a_node_draws_on_until_a_feature_splits(gains, n_rows, winner, n_searched):
    def search_one(growth, work, node, searched, best, start, n_drawn):
        searched.append(start)
        if gains[start] > (0 if best is None else gains[best]):
            best = start
        return best, best is not None, start + 1

    growth = SimpleNamespace(max_features=3, table=SimpleNamespace(n_features=6))
    node, searched = SimpleNamespace(rows=SimpleNamespace(n=n_rows)), []
    assert search_features.py_func(search_one, growth, None, node, searched, None) == winner
    assert searched == list(range(n_searched))


@inlined
def read_and_add(reader, i):
    """Send bins up to 2 left, and add up all bins on the way."""
    bins, total = reader
    return bins[i] <= 2, (bins, total + bins[i])


@numba.njit
def move(bins, rows, to, cursor, ids, to_ids):
    reader, rows, to = (pointers(bins), np.int64(0)), pointers(rows), pointers(to)
    cursor, reader = move_rows(
        read_and_add, reader, len(bins), rows, to, cursor, pointers(ids), pointers(to_ids)
    )
    return cursor, reader[1]


def test_rows_move_to_their_sides_with_their_ids():
    bins, rows, ids = np.array([7, 2, 0, 5, 1]), np.arange(10, 15), np.arange(5)
    to, to_ids = np.full(5, -1), np.full(5, -1)
    assert move(bins, rows, to, Cursor(0, 3), ids, to_ids) == (Cursor(3, 5), 15)
    assert to.tolist() == [11, 12, 14, 10, 13]
    assert to_ids.tolist() == [1, 2, 4, 0, 3]


@inlined
def listed_side(sides, i):
    return sides[i]


@numba.njit
def stage(sides, rows, staged):
    return stage_rows(listed_side, pointers(sides), len(rows), pointers(rows), pointers(staged))


@pytest.mark.parametrize("left_fraction", [0, 0.1, 0.5, 1])
def test_staging_fills_the_right_side_from_the_back_and_writes_nothing_else(left_fraction):
    rng = np.random.default_rng(0)
    for n_rows in [*range(50), 5000]:
        rows, goes_left = np.arange(1, n_rows + 1, dtype="u4"), rng.random(n_rows) < left_fraction
        staged = np.zeros(n_rows + 16, "u4")
        assert stage(goes_left.astype(np.int64), rows, staged[8:]) == goes_left.sum()
        assert staged.tolist() == [*[0] * 8, *rows[goes_left], *rows[~goes_left][::-1], *[0] * 8]


@numba.njit
def draw_both(key, low, high):
    in_float32 = draw_float32_split(key, 3, np.float32(low), np.float32(high))
    return draw_split(key, 3, low, high), in_float32


def test_a_random_split_sends_float32_values_alike_in_both_widths():
    values = np.linspace(-1, 3, 4097)  # Each is a float32.
    splits = [draw_both(np.uint64(key), -1.0, 3.0) for key in range(200)]
    for wide, narrow in splits:
        assert -1 <= wide.threshold < 3
        assert np.array_equal(values <= wide.threshold, values <= narrow.threshold)
        assert wide.missing_left == narrow.missing_left
    assert 0.7 < np.mean([wide.threshold for wide, _ in splits]) < 1.3
    assert 70 < sum(wide.missing_left for wide, _ in splits) < 130


@pytest.mark.parametrize("ends", [(2.0, 2.0), (np.inf, -np.inf)], ids=["one value", "no value"])
def test_a_random_split_of_under_two_values_can_only_split_off_the_missing(ends):
    assert {draw_both(np.uint64(key), *ends)[0] for key in range(20)} == {(np.inf, False)}
