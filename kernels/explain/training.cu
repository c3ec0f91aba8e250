// Recognizing a forest's training rows, and listing those that trees did not draw. CPU twins:
// cpu/explain/permute.py, and fit/fingerprint.py for the checksum. A *cell* is tree * n_rows + row.
#include "common/collective.cuh"

// A thread for each row. Writes codes[row][output]: that of its label among n ascending ones, or NaN.
KERNEL code_labels(Matrix y, i64 output, const f64* labels, const f64* label_codes, i64 n, f64* codes) {
    const i64 row = grid_thread();
    if (row >= y.n_rows) return;
    const f64 label = value_at(y, row, output);
    const i64 place = count_below(labels, n, label);
    codes[row * y.n_features + output] = place < n && labels[place] == label ? label_codes[place] : unordered(MISSING_KEY);
}

// One block. A thread finds the plain CRC-32 remainder of `each` values of y, row by row.
KERNEL find_remainders(Matrix y, i64 each, u32* remainders) {
    u64 remainder = 0;
    for (i64 i = thread() * each; i < lesser((thread() + 1) * each, y.n_rows * y.n_features); i++) {
        remainder ^= __double_as_longlong(value_at(y, i / y.n_features, i % y.n_features));
        for (i32 bit = 0; bit < 64; bit++) remainder = remainder >> 1 ^ (remainder & 1) * 0xEDB88320u;
    }
    remainders[thread()] = remainder;
}

// A thread for each row. Widens keys[2] to the least and greatest y of the rows that have weight.
KERNEL bound_weighty(Matrix y, Matrix weights, i64* keys) {
    const i64 row = grid_thread(), width = row < y.n_rows && value_at(weights, row, 0) > 0.0 ? y.n_features : 0;
    i64 low = MAX_KEY, high = MIN_KEY;
    for (i64 k = 0; k < width; k++) low = lesser(low, key_at(y, row, k)), high = greater(high, key_at(y, row, k));
    low = warp_reduce(low, Least()), high = warp_reduce(high, Most());
    if (lane() == 0) atomicMin(keys, low), atomicMax(keys + 1, high);
}

// A thread for each row. Adds the hash of each drawn row's leaf to the total.
KERNEL hash_leaves(const i32* leaves, const u8* drawn, i64 n_rows, u64* total) {
    const i64 row = grid_thread();
    const u64 sum = warp_reduce(row < n_rows && drawn[row] ? hashed(0, leaves[row]) : 0, Sum());
    if (lane() == 0) atomicAdd(total, sum);
}

// A thread for each cell. Turns the marks of drawn rows into marks of the rows to score: those of
// the others that have weight, and that the tree accepts.
KERNEL mark_left_out(u8* marks, i64 n_cells, Scoring scoring, const u64* keys) {
    const i64 cell = grid_thread();
    if (cell >= n_cells) return;
    const i64 tree = cell / scoring.y.n_rows, row = cell % scoring.y.n_rows;
    const bool has_weight = !scoring.weights.data || value_at(scoring.weights, row, 0) > 0.0;
    const bool is_accepted = !scoring.acceptance || hashed(keys[tree], SHUFFLE_ROUNDS + row) >> 32 <= scoring.acceptance[row];
    marks[cell] = !marks[cell] && has_weight && is_accepted;
}

// A thread for each cell. `n_listed` are the running sums of the marks.
KERNEL list_marked(const u8* marks, const i32* n_listed, i64 n_cells, i32* cells) {
    const i64 cell = grid_thread();
    if (cell < n_cells && marks[cell]) cells[n_listed[cell] - 1] = cell;
}
