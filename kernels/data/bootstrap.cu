// The rows of each tree of a batch, as entries sorted by class and row. CPU twin: backends/sampling/bootstrap.py.
#include "split/frontier.cuh"

DEVICE i64 drawn_row(const Draws& draws, i64 index) {
    const u64 seed = draws.seeds[index / draws.n_draws], hash = hashed(seed, index % draws.n_draws);
    if (!draws.cumulative) return __umul64hi(hash, draws.n_rows);
    const i64 point = __umul64hi(hash, draws.cumulative[draws.n_rows - 1]);
    return count_below(draws.cumulative, draws.n_rows, point + 1);
}

// A thread for each draw. Keys are tree * 2^48 + class * 2^32 + row; `classes` may be null.
// With `ranks`, a row's rank stands for it.
KERNEL draw_keys(Draws draws, const f64* classes, const u32* ranks, u64* keys) {
    const i64 i = grid_thread();
    if (i >= draws.n_trees * draws.n_draws) return;
    const u64 row = drawn_row(draws, i);
    keys[i] = (u64)(i / draws.n_draws) << 48 | (classes ? (u64)classes[row] << 32 : 0) | (ranks ? ranks[row] : row);
}

// A thread for each draw. Sets drawn[tree][row - first_row] for the n_listed rows from first_row.
KERNEL mark_drawn(Draws draws, i64 first_row, i64 n_listed, u8* drawn) {
    const i64 i = grid_thread();
    if (i >= draws.n_trees * draws.n_draws) return;
    const i64 place = drawn_row(draws, i) - first_row;
    volatile u8* flags = drawn + i / draws.n_draws * n_listed;  // Several threads may set one.
    if (0 <= place && place < n_listed) flags[place] = 1;
}

// A thread for each run of equal sorted keys. Adds to class_draws[tree][class], if given.
KERNEL enter_draws(
    const u64* keys, const i32* run_starts, i64 n_runs, const u32* by_rank, const f64* y, Entry* entries,
    i32* tree_starts, i64* class_draws, i64 n_classes
) {
    const i64 run = grid_thread();
    if (run >= n_runs) return;
    const i32 start = run_starts[run];
    const u32 low = (u32)keys[start], row = by_rank ? by_rank[low] : low, count = run_starts[run + 1] - start;
    const i64 tree = keys[start] >> 48;
    entries[run] = {row, count, y[row]};
    if (run == 0 || (i64)(keys[start - 1] >> 48) != tree) tree_starts[tree] = run;
    if (run == n_runs - 1) tree_starts[tree + 1] = n_runs;
    if (class_draws) atomicAdd((u64*)class_draws + tree * n_classes + (i64)y[row], (u64)count);
}

// A thread for each entry: the n_listed rows over and over. Null `rows` is every row in order.
KERNEL enter_rows(const u32* rows, i64 n_listed, const f64* y, Entry* entries, i64 n_entries) {
    const i64 i = grid_thread();
    if (i >= n_entries) return;
    const u32 place = i < n_listed ? (u32)i : (u32)i % (u32)n_listed, row = rows ? rows[place] : place;
    entries[i] = {row, 1, y[row]};
}

// A thread for each tree.
KERNEL open_roots(
    const u64* seeds, const i32* tree_starts, i64 n_trees, Rules rules, Queue queue, Marks marks
) {
    const i64 tree = grid_thread();
    if (tree >= n_trees) return;
    Node root = {};
    root.key = ~seeds[tree];
    root.start = tree_starts[tree], root.stop = tree_starts[tree + 1], root.tree = tree;
    marks.left_turns[root.start] = -1;
    enqueue(queue, marks, rules, root);
}
