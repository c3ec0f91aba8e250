// Sampling the table, pooled categories, and the split finder's four-byte bins. CPU twin: cpu/data/quantize.py.
#include "common/common.cuh"

// A thread for each cell of sample[feature - first][listed row].
KERNEL sample_rows(Matrix matrix, const i64* rows, i64 n_listed, i64 first, i64 n_values, f64* sample) {
    const i64 i = grid_thread();
    if (i < n_values) sample[i] = value_at(matrix, rows[i % n_listed], first + i / n_listed);
}

// A thread for each row. Keys have their sign bit flipped, to sort as unsigned. If `has_weight` is given, the other rows
// count as missing.
KERNEL column_keys(Matrix matrix, i64 feature, const u8* has_weight, u64* keys) {
    const i64 row = grid_thread();
    if (row >= matrix.n_rows) return;
    keys[row] = (!has_weight || has_weight[row] ? key_at(matrix, row, feature) : MISSING_KEY) ^ MIN_KEY;
}

// Return a category's bin: its index among the n_bins ascending items of `by_bin`, or else `pool_bin`. A missing value
// has MISSING_WIDE_BIN, whose low byte is MISSING_BIN.
DEVICE u32 pooled_bin(f64 value, const f64* by_bin, i64 n_bins, i64 pool_bin) {
    if (value != value) return MISSING_WIDE_BIN;
    const i64 bin = count_below(by_bin, n_bins, value);
    return bin < n_bins && by_bin[bin] == value ? bin : pool_bin;
}

// A thread for each row.
KERNEL fill_pooled_bins(Matrix matrix, i64 feature, const f64* by_bin, i64 n_bins, i64 pool_bin, u8* bins, i64 stride) {
    const i64 row = grid_thread();
    if (row >= matrix.n_rows) return;
    bins[row * stride + feature] = (u8)pooled_bin(value_at(matrix, row, feature), by_bin, n_bins, pool_bin);
}

// A thread for each row.
KERNEL fill_pooled_wide_bins(Matrix matrix, i64 feature, const f64* by_bin, i64 n_bins, i64 pool_bin, u32* bins) {
    const i64 row = grid_thread();
    if (row < matrix.n_rows) bins[row] = pooled_bin(value_at(matrix, row, feature), by_bin, n_bins, pool_bin);
}

// A thread for each row.
KERNEL fill_wide_bins(Matrix matrix, i64 feature, const f64* edges, i64 n_edges, u32* bins) {
    const i64 row = grid_thread();
    if (row >= matrix.n_rows) return;
    const f64 value = value_at(matrix, row, feature);
    bins[row] = value != value ? MISSING_WIDE_BIN : (u32)count_below(edges, n_edges, value);
}
