// Sampling the table, and the split finder's four-byte bins. CPU twin: cpu/data/quantize.py.
#include "common/common.cuh"

// A thread for each cell of sample[feature - first][listed row].
KERNEL sample_rows(Matrix matrix, const i64* rows, i64 n_listed, i64 first, i64 n_values, f64* sample) {
    const i64 i = grid_thread();
    if (i < n_values) sample[i] = value_at(matrix, rows[i % n_listed], first + i / n_listed);
}

// A thread for each row. Keys have their sign bit flipped, to sort as unsigned.
KERNEL column_keys(Matrix matrix, i64 feature, u64* keys) {
    const i64 row = grid_thread();
    if (row < matrix.n_rows) keys[row] = key_at(matrix, row, feature) ^ MIN_KEY;
}

// A thread for each row.
KERNEL fill_wide_bins(Matrix matrix, i64 feature, const f64* edges, i64 n_edges, u32* bins) {
    const i64 row = grid_thread();
    if (row >= matrix.n_rows) return;
    const f64 value = value_at(matrix, row, feature);
    bins[row] = value != value ? MISSING_WIDE_BIN : (u32)count_below(edges, n_edges, value);
}
