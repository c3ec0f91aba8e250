// Finding the reference rows that share a leaf with a given row in the most trees. CPU twin: cpu/explain/similar.py.
//
// leaves[tree][row] is a row's leaf within a tree. Adding tree_starts[tree] numbers it across the trees.
#include "common/collective.cuh"

// Count the reference rows in each leaf, in the zeroed `sizes`. A thread for each tree and reference row.
KERNEL count_leaf_references(const i32* leaves, const i64* tree_starts, i64 n_rows, i64 n_cells, i32* sizes) {
    const i64 cell = grid_thread();
    if (cell < n_cells) atomicAdd(sizes + tree_starts[cell / n_rows] + leaves[cell], 1);
}

// List each leaf's reference rows in members.rows, in any order. `sizes` must hold the number in each leaf, and is
// counted down to zero. A thread for each tree and reference row.
KERNEL list_leaf_references(const i32* leaves, ReferenceRows members, i64 n_cells, i32* sizes) {
    const i64 cell = grid_thread();
    if (cell >= n_cells) return;
    const i64 leaf = members.tree_starts[cell / members.n_rows] + leaves[cell];
    members.rows[members.starts[leaf] + atomicAdd(sizes + leaf, -1) - 1] = cell % members.n_rows;
}

// Find the k reference rows that share a leaf with each row in the most trees; of equals, the lower index wins. Write
// them to indices[row][k], and the fraction of the trees in which each does to fractions[row][k].
//
// Blocks take the rows in turn, and a `team` of 1 or 32 threads takes a tree. Each block has two words of zeroed
// `scratch` for each reference row.
KERNEL find_similar(
    const i32* leaves, i64 n_rows, ReferenceRows members, i32 team, i64 k, i32* scratch, i64* indices, f64* fractions
) {
    __shared__ i32 n_listed;
    i32* counts = scratch + 2 * blockIdx.x * members.n_rows;
    i32* listed = counts + members.n_rows;
    // The first k reference rows are always candidates, so that there are at least k.
    const auto candidate = [&](i64 i) { return i < k ? (i32)i : listed[i]; };
    for (i64 row = blockIdx.x; row < n_rows; row += gridDim.x) {
        if (thread() == 0) n_listed = k;
        __syncthreads();
        for (i32 tree = thread() / team; tree < members.n_trees; tree += BLOCK / team) {
            const i32* start = members.starts + members.tree_starts[tree] + leaves[tree * n_rows + row];
            for (i64 i = (i64)start[0] + thread() % team; i < start[1]; i += team) {
                const i32 other = members.rows[i];
                if (atomicAdd(counts + other, 1) == 0 && other >= k) listed[atomicAdd(&n_listed, 1)] = other;
            }
        }
        __syncthreads();
        const i32 n = n_listed;
        i64 last = MAX_KEY;
        for (i64 rank = 0; rank < k; rank++) {
            i64 best = -1;
            for (i64 i = thread(); i < n; i += BLOCK) {
                const i64 key = (i64)counts[candidate(i)] << 32 | (u32)~candidate(i);
                if (key < last) best = greater(best, key);
            }
            last = block_reduce(best, Most());
            if (thread() == 0) {
                indices[row * k + rank] = (u32)~last, fractions[row * k + rank] = (f64)(last >> 32) / members.n_trees;
            }
        }
        for (i64 i = thread(); i < n; i += BLOCK) counts[candidate(i)] = 0;
    }
}
