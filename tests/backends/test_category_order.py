"""The stage that orders a histogram's categories, on the CPU and in a kernel."""

import numba
import numpy as np
import pytest

from gpuforest.backends.cpu.split import categories
from gpuforest.backends.cpu.split.categories import CategoryRules, new_category_order
from gpuforest.backends.cpu.split.statistics import WIDE, unpacked
from gpuforest.backends.cuda.runtime import sources
from gpuforest.backends.cuda.runtime.gpu import Gpu
from gpuforest.core.constants import CATEGORY_WORDS, MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import pointers

KERNEL = """
#include "split/categories.cuh"
KERNEL sort_one(const i64* hist, f64 smoothing, i64 min_rows, i32 last_left, i32 missing_left,
                i64* rows_by_rank, u32* mask) {
    __shared__ CategoryOrder order;
    if (warp()) return;
    const auto read = [&](u32 bin) {
        return CategorySums{hist[4 * bin], hist[4 * bin + 1], hist[4 * bin + 2]};
    };
    order_categories(order, read, smoothing, min_rows);
    const auto sorted = sorted_histogram(order, [&](u32 bin) { return hist[4 * bin]; });
    for (u32 rank = lane(); rank < N_BINS; rank += 32) rows_by_rank[rank] = sorted.at(rank);
    write_category_mask(order, last_left, missing_left, mask);
}
"""


@numba.njit
def _sort(hist, rules, order, last_left, missing_left, by_rank, mask):
    order = pointers(order)
    n = categories.sort_histogram(
        unpacked, WIDE, pointers(hist), MISSING_BIN, rules, order, pointers(by_rank)
    )
    categories.write_category_mask(order.bins, n, last_left, missing_left, pointers(mask))


def bins_in(mask):
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist()


def on_cpu(hist, rules, last_left, missing_left):
    """Return the rows of each rank, and the bins in the mask of a split."""
    by_rank, mask = np.zeros_like(hist), np.full(CATEGORY_WORDS, -1)
    _sort(hist, rules, new_category_order(), last_left, missing_left, by_rank, mask)
    return by_rank[:, 0].tolist(), bins_in(mask)


def in_kernel(hist, rules, last_left, missing_left):
    gpu = Gpu(0)
    rows, mask = gpu.empty(N_BINS, np.int64), gpu.empty(2 * CATEGORY_WORDS, np.uint32)
    gpu.launch("sort_one", 1, gpu.upload(hist), *rules, last_left, missing_left, rows, mask)
    return gpu.download(rows).tolist(), bins_in(gpu.download(mask))


def histogram_of(by_bin):
    """Return a histogram, given the (rows, sum, weight) of some bins."""
    hist = np.zeros((N_BINS, 4), np.int64)
    for bin, stat in by_bin.items():
        hist[bin, :3] = stat
    return hist


HIST = histogram_of({0: (4, 32, 4), 2: (2, -4, 2), 3: (1, 9, 1), MISSING_BIN: (7, 0, 7)})


@pytest.mark.parametrize(
    ("rules", "rows", "n_missing", "first", "others"),
    [
        pytest.param(CategoryRules(0.0, 0), [2, 4, 1], 7, [2, 0], [3], id="exact"),
        pytest.param(CategoryRules(1.0, 0), [2, 1, 4], 7, [2, 3], [0], id="smoothed"),
        pytest.param(CategoryRules(0.0, 2), [2, 4, 0], 8, [2, 0], [], id="least support"),
    ],
)
def test_categories_are_ordered_by_their_means(rules, rows, n_missing, first, others):
    assert on_cpu(HIST, rules, 1, 0) == ([*rows, *[0] * 252, n_missing], sorted(first))
    assert on_cpu(HIST, rules, 1, 1)[1] == others


def test_weightless_categories_go_to_the_ends_and_ties_go_by_bin():
    hist = histogram_of({0: (1, 5, 0), 1: (2, 6, 2), 2: (3, 3, 1), 3: (4, -1, 0), 4: (5, 0, 0)})
    assert on_cpu(hist, CategoryRules(0.0, 0), 0, 0)[0][:5] == [4, 5, 2, 3, 1]


def test_a_kernel_finds_the_same_order_and_mask(emulator):
    random = np.random.default_rng(0)
    with emulator.use_sources(sources.files() | {"sort_one.cu": KERNEL}):
        for width in (3, 32, 33, 255):
            hist = random.integers([0, -9, 0, 0], [6, 9, 5, 1], (N_BINS, 4))
            hist[width:MISSING_BIN] = hist[hist[:, 0] == 0] = 0
            for rules, side in (CategoryRules(0.0, 0), 0), (CategoryRules(2.5, 2), 1):
                case = hist, rules, width // 4, side
                assert in_kernel(*case) == on_cpu(*case)
