// The thresholds of a table's splits, and bins for other rows that follow those thresholds.
//
// A booster's split after some bin has the same threshold in every node. So validation rows are binned once, and then
// go down each tree as training rows do, and as they would by its thresholds.
#include "split/thresholds.cuh"

// Write thresholds[feature][bin], halfway from the values up to that bin to those of the next bin that has any. `low`
// and `high` are each bin's min and max. The thresholds never fall, and the last ones are infinite.
//
// Grid: features. A thread takes one bin.
KERNEL list_thresholds(const f64* low, const f64* high, f64* thresholds) {
    low += (u64)blockIdx.x * N_BINS, high += (u64)blockIdx.x * N_BINS;
    i32 last = lesser(thread(), MISSING_BIN - 1), next = thread() + 1;
    while (last >= 0 && !(low[last] <= high[last])) last--;
    while (next < MISSING_BIN && !(low[next] <= high[next])) next++;
    const i64 right_min = next < MISSING_BIN ? ordered(low[next]) : MISSING_KEY;
    thresholds[grid_thread()] = unordered(last < 0 ? ~INFINITY_KEY : threshold_between(ordered(high[last]), right_min));
}

// Write bins[row][feature] for the rows of a matrix. A category that the table has not seen counts as missing.
// `is_categorical` may be null, and `categories` is then not read.
//
// Grid: a thread for each value.
KERNEL bin_by_thresholds(
    Matrix matrix, const f64* thresholds, const u8* is_categorical, CategoryLists categories, u8* bins, i64 bin_stride
) {
    const i64 row = grid_thread() / matrix.n_features, feature = grid_thread() % matrix.n_features;
    if (row >= matrix.n_rows) return;
    const f64 value = value_at(matrix, row, feature);
    u32 bin = MISSING_BIN;
    if (is_categorical && is_categorical[feature]) {
        const i64 start = categories.starts[feature], stop = categories.starts[feature + 1];
        const i64 index = start + count_below(categories.values + start, stop - start, value);
        if (index < stop && categories.values[index] == value) bin = categories.bins[index];
    } else if (value == value) {
        bin = count_below(thresholds + feature * N_BINS, MISSING_BIN - 1, value);
    }
    bins[row * bin_stride + feature] = bin;
}
