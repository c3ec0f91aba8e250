// The targets in each leaf of some trees, for quantiles. CPU twin: model/explain/kept_targets.py.
//
// Each draw gets a key of its leaf and the rank of its target. Once the keys are sorted, each run of
// equal keys is one target of one leaf, and the run's length is its weight.
#include "common/common.cuh"

// Write a sort key for each draw to `keys`: leaf * 2^32 + the rank of its target, with leaves numbered across the
// trees. On entry `keys` holds the output of `draw_keys`, unless `is_every_row`, in which case each tree draws each row
// once. `leaves` is [tree][row]. A thread for each draw.
KERNEL key_targets(
    const i32* leaves, const i32* first_leaves, const u32* ranks, i64 n_rows, i32 is_every_row, u64* keys, i64 n_keys
) {
    const i64 i = grid_thread();
    if (i >= n_keys) return;
    const i64 tree = is_every_row ? i / n_rows : keys[i] >> 48, row = is_every_row ? i % n_rows : (u32)keys[i];
    keys[i] = (u64)(first_leaves[tree] + leaves[tree * n_rows + row]) << 32 | ranks[row];
}

// Write the rank of the target of each run of equal sorted keys to `ranks`, and the number of each leaf's first run to
// first[leaf]. A thread for each run.
KERNEL list_targets(const u64* keys, const i32* run_starts, i64 n_runs, u32* ranks, i32* first) {
    const i64 run = grid_thread();
    if (run >= n_runs) return;
    const i32 start = run_starts[run];
    ranks[run] = (u32)keys[start];
    if (run == 0 || keys[start - 1] >> 32 != keys[start] >> 32) first[keys[start] >> 32] = run;
}
