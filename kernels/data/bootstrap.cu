// Drawing the rows of each tree of a batch, as entries sorted by class and row. An *entry* is a distinct row with its
// target and the number of times that it was drawn. CPU twins: backends/sampling/bootstrap.py and cpu/grow/samples.py.
#include "split/frontier.cuh"

// Return the row that draw number `index` picks, where draws are numbered across the trees. Rows are equally likely
// unless draws.cumulative gives the running sums of their weights.
DEVICE i64 drawn_row(const Draws& draws, i64 index) {
    const u64 seed = draws.seeds[index / draws.n_draws], hash = hashed(seed, index % draws.n_draws);
    if (!draws.cumulative) return __umul64hi(hash, draws.n_rows);
    const i64 point = __umul64hi(hash, draws.cumulative[draws.n_rows - 1]);
    return count_below(draws.cumulative, draws.n_rows, point + 1);
}

// Write a sort key for each draw: tree * 2^48 + class * 2^32 + row. `classes` may be null. If `ranks` is given, the key
// holds ranks[row] instead of the row. A thread for each draw.
KERNEL draw_keys(Draws draws, const f64* classes, const u32* ranks, u64* keys) {
    const i64 i = grid_thread();
    if (i >= draws.n_trees * draws.n_draws) return;
    const u64 row = drawn_row(draws, i);
    keys[i] = (u64)(i / draws.n_draws) << 48 | (classes ? (u64)classes[row] << 32 : 0) | (ranks ? ranks[row] : row);
}

// Set drawn[tree][row - first_row] to 1 for each drawn row among the `n_listed` rows from `first_row`. A thread for
// each draw.
KERNEL mark_drawn(Draws draws, i64 first_row, i64 n_listed, u8* drawn) {
    const i64 i = grid_thread();
    if (i >= draws.n_trees * draws.n_draws) return;
    const i64 index = drawn_row(draws, i) - first_row;
    volatile u8* flags = drawn + i / draws.n_draws * n_listed;  // Several threads may set one.
    if (0 <= index && index < n_listed) flags[index] = 1;
}

// Turn each run of equal sorted keys from `draw_keys` into an entry, whose count is the run's length, and write where
// each tree's entries start. `by_rank` maps ranks back to rows, if the keys hold ranks. The counts are also added to
// class_draws[tree][class], if that is given. A thread for each run.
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

// Write the entries of trees that use each of the `n_listed` rows once, tree after tree. If `rows` is null, those are
// all rows in order. A thread for each entry.
KERNEL enter_rows(const u32* rows, i64 n_listed, const f64* y, Entry* entries, i64 n_entries) {
    const i64 i = grid_thread();
    if (i >= n_entries) return;
    const u32 index = i < n_listed ? (u32)i : (u32)i % (u32)n_listed, row = rows ? rows[index] : index;
    entries[i] = {row, 1, y[row]};
}

// Make each tree's root from its range of entries, and put it in the queue of nodes to grow. A thread for each tree.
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
