// Turning values into bins. CPU twin: quantize.py.
#include "common.cuh"

// Cells of a watched feature that equal none of its edges. `n_found` may pass `room`.
struct Strays {
    const u8* watch;
    u64* n_found;
    i64 room;
    i32* places;
    f64* values;
};

// Grid:    tiles of SLAB rows * groups of BIN_GROUP listed features; threads stride over cells.
// Narrows: low[place][bin] and high[place][bin], ordered keys that start as those of inf and -inf.
KERNEL fill_bins(
    Values values, const i32* features, i32 n_listed, const f64* edges, Strays strays, u8* bins,
    i64* low, i64* high
) {
    __shared__ i64 keys[BIN_GROUP][N_BINS], least[BIN_GROUP][N_BINS], most[BIN_GROUP][N_BINS];
    const i32 n_groups = (n_listed + BIN_GROUP - 1) / BIN_GROUP;
    const i32 first = blockIdx.x % n_groups * BIN_GROUP, n = lesser(BIN_GROUP, n_listed - first);
    for (i32 k = 0; k < n; k++) {
        keys[k][thread()] = ordered(edges[(i64)(first + k) * N_BINS + thread()]);
        least[k][thread()] = MAX_KEY, most[k][thread()] = MIN_KEY;
    }
    __syncthreads();
    const i64 start = (i64)(blockIdx.x / n_groups) * SLAB;
    const i32 n_cells = (i32)lesser<i64>(SLAB, values.n_rows - start) * n;
    for (i32 cell = thread(); cell < n_cells; cell += BLOCK) {
        const i32 k = cell % n, feature = features[first + k];
        const i64 row = start + cell / n;
        i64 key = key_at(values, row, feature);
        i32 bin = 0;
        for (i32 step = N_BINS / 2; step; step /= 2) bin += keys[k][bin + step - 1] < key ? step : 0;
        if (key == MISSING_KEY) {
            key = 0, bin = MISSING_BIN;
        } else if (strays.watch[first + k] && keys[k][bin] != key) {
            const i64 index = atomicAdd(strays.n_found, 1ULL);
            if (index < strays.room) strays.places[index] = first + k, strays.values[index] = unordered(key);
        }
        bins[row * values.n_features + feature] = bin;
        atomicMin(&least[k][bin], key);
        atomicMax(&most[k][bin], key);
    }
    __syncthreads();
    for (i32 k = 0; k < n; k++) {
        if (least[k][thread()] == MAX_KEY) continue;
        atomicMin(low + (i64)(first + k) * N_BINS + thread(), least[k][thread()]);
        atomicMax(high + (i64)(first + k) * N_BINS + thread(), most[k][thread()]);
    }
}

// A thread for each cell of sample[feature - first][listed row].
KERNEL sample_rows(Values values, const i64* rows, i64 n_listed, i64 first, i64 n_cells, f64* sample) {
    const i64 i = grid_thread();
    if (i < n_cells) sample[i] = value_at(values, rows[i % n_listed], first + i / n_listed);
}

// A thread for each row. Keys have their sign bit flipped, to sort as unsigned.
KERNEL column_keys(Values values, i64 feature, u64* keys) {
    const i64 row = grid_thread();
    if (row < values.n_rows) keys[row] = key_at(values, row, feature) ^ MIN_KEY;
}

// A thread for each row.
KERNEL fill_wide_bins(Values values, i64 feature, const f64* edges, i64 n_edges, u32* bins) {
    const i64 row = grid_thread();
    if (row >= values.n_rows) return;
    const f64 value = value_at(values, row, feature);
    bins[row] = value != value ? MISSING_WIDE_BIN : (u32)count_below(edges, n_edges, value);
}
