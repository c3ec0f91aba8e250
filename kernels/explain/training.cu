// Checking that rows are a forest's training rows, and listing those that each tree did not draw. CPU twins:
// cpu/explain/permute.py, and fit/fingerprint.py for the checksum.
//
// A *cell* is a pair of a tree and a row, numbered tree * n_rows + row.
#include "common/collective.cuh"

// Write the class code of each row's label in one output of y to codes[row][output], or NaN if the label is unknown.
// `labels` are the n known labels in ascending order, and `label_codes` their codes. A thread for each row.
KERNEL code_labels(Matrix y, i64 output, const f64* labels, const f64* label_codes, i64 n, f64* codes) {
    const i64 row = grid_thread();
    if (row >= y.n_rows) return;
    const f64 label = value_at(y, row, output);
    const i64 index = count_below(labels, n, label);
    codes[row * y.n_features + output] = index < n && labels[index] == label
        ? label_codes[index]
        : unordered(MISSING_KEY);
}

// Write to remainders[thread] the plain CRC-32 remainder of that thread's `each` consecutive values of y, taken row by
// row as float64. The host combines the remainders into a checksum. The grid is one block.
KERNEL find_remainders(Matrix y, i64 each, u32* remainders) {
    u64 remainder = 0;
    for (i64 i = thread() * each; i < lesser((thread() + 1) * each, y.n_rows * y.n_features); i++) {
        remainder ^= __double_as_longlong(value_at(y, i / y.n_features, i % y.n_features));
        for (i32 bit = 0; bit < 64; bit++) remainder = remainder >> 1 ^ (remainder & 1) * 0xEDB88320u;
    }
    remainders[thread()] = remainder;
}

// Lower keys[0] and raise keys[1] to the ordered keys of the least and the greatest y among the rows of positive
// weight. A thread for each row.
KERNEL bound_weighted_rows(Matrix y, Matrix weights, i64* keys) {
    const i64 row = grid_thread(), width = row < y.n_rows && value_at(weights, row, 0) > 0.0 ? y.n_features : 0;
    i64 low = MAX_KEY, high = MIN_KEY;
    for (i64 k = 0; k < width; k++) low = lesser(low, key_at(y, row, k)), high = greater(high, key_at(y, row, k));
    low = warp_reduce(low, Least()), high = warp_reduce(high, Most());
    if (lane() == 0) atomicMin(keys, low), atomicMax(keys + 1, high);
}

// Add the hash of each drawn row's leaf to `total`, as a fingerprint of how one tree divides its rows. A thread for
// each row.
KERNEL hash_leaves(const i32* leaves, const u8* drawn, i64 n_rows, u64* total) {
    const i64 row = grid_thread();
    const u64 sum = warp_reduce(row < n_rows && drawn[row] ? hashed(0, leaves[row]) : 0, Sum());
    if (lane() == 0) atomicAdd(total, sum);
}

// Turn `marks` from flags of the rows that each tree drew into flags of the rows on which it is scored. Those are the
// rows that it did not draw, that have weight, and that pass the random test of scoring.acceptance if that is given. A
// thread for each cell.
KERNEL mark_left_out(u8* marks, i64 n_cells, Scoring scoring, const u64* keys) {
    const i64 cell = grid_thread();
    if (cell >= n_cells) return;
    const i64 tree = cell / scoring.y.n_rows, row = cell % scoring.y.n_rows;
    const bool has_weight = !scoring.weights.data || value_at(scoring.weights, row, 0) > 0.0;
    const bool is_accepted =
        !scoring.acceptance || hashed(keys[tree], SHUFFLE_ROUNDS + row) >> 32 <= scoring.acceptance[row];
    marks[cell] = !marks[cell] && has_weight && is_accepted;
}

// Write the numbers of the marked cells to `cells`, in order. `n_listed` holds the running sums of the marks. A thread
// for each cell.
KERNEL list_marked(const u8* marks, const i32* n_listed, i64 n_cells, i32* cells) {
    const i64 cell = grid_thread();
    if (cell < n_cells && marks[cell]) cells[n_listed[cell] - 1] = cell;
}
