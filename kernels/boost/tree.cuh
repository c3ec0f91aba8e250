// One tree of a booster's batch: its memory, its random keys, and the way that a row takes through it.
//
// The records and structs of this folder are generated from boost_layout.py and boost_structs.py in
// gpuforest/backends/cuda/runtime/. The second index of a grid is the tree, and "Grid:" gives only the first.
#pragma once
#include "split/categories.cuh"

constexpr i32 PASS_ITEMS = PASS_ROWS / BLOCK;  // The rows of one thread in a pass.

DEVICE f64 clamped(f64 value, f64 lower, f64 upper) { return lesser(greater(value, lower), upper); }

DEVICE GradientSums operator+(const GradientSums& a, const GradientSums& b) {
    return {a.gradient + b.gradient, a.hessian + b.hessian, a.count + b.count};
}

DEVICE GradientSums operator-(const GradientSums& a, const GradientSums& b) {
    return {a.gradient - b.gradient, a.hessian - b.hessian, a.count - b.count};
}

template <class Move> DEVICE GradientSums each(const GradientSums& a, Move move) {
    return {move(a.gradient), move(a.hessian), move(a.count)};
}

// A row that a tree sees. If the tree is searched with narrow integers, `pair` has the row's gradient in its high half
// and its hessian in its low half.
struct __align__(8) SeenRow {
    u32 row, pair;
};

// The items of a buffer from index `first` on. It has under 2^32 items, and an address then takes one instruction,
// where the compiler spends four on a pointer that was moved by 64 bits.
template <class T> struct Part {
    T* items;
    u32 first;

    DEVICE T& operator[](u32 i) const { return items[first + i]; }
    DEVICE Part operator+(u32 n) const { return {items, first + n}; }
};

// Return the share of this block's tree in a buffer that has n items for each tree.
template <class T> DEVICE Part<T> own_part(T* items, u32 n) { return {items, blockIdx.y * n}; }

// Return whether a split that is not categorical sends a bin left.
DEVICE bool is_left(const Route& route, u32 bin) {
    return ((i32)bin <= route.last_bin) | (bin * route.missing_left == MISSING_BIN);
}

// Return the leaf to which `goes_left(route, node)` leads from the root.
template <class Test> DEVICE u32 walk(Part<Route> routes, Test goes_left) {
    u32 node = 0;
    for (Route route = routes[0]; route.left; route = routes[node]) node = route.left + !goes_left(route, node);
    return node;
}

// The part of a batch's TreeMemory that belongs to this block's tree.
struct Tree {
    const Boosting& job;

    DEVICE u32 n_rows() const { return job.rows.n_rows; }
    DEVICE u32 n_nodes() const { return job.capacities.n_nodes; }
    DEVICE u32 n_searches() const { return 2 * job.capacities.n_expansions; }

    DEVICE TreeState& state() const { return job.memory.states[blockIdx.y]; }
    DEVICE Part<f64> gradients() const { return own_part(job.memory.gradients, n_rows()); }
    DEVICE Part<f64> hessians() const { return own_part(job.memory.hessians, n_rows()); }
    DEVICE Part<i32> leaves() const { return own_part(job.memory.leaves, n_rows()); }
    DEVICE Part<GrowingNode> nodes() const { return own_part(job.memory.nodes, n_nodes()); }
    DEVICE Part<Route> routes() const { return own_part(job.memory.routes, n_nodes()); }
    DEVICE Part<u32> priorities() const { return own_part(job.memory.priorities, n_nodes()); }
    DEVICE Part<QueuedLeaf> queue() const { return own_part(job.memory.queue, job.rules.max_splits + 1); }
    DEVICE Part<LeafSums> leaf_sums() const { return own_part(job.memory.leaf_sums, n_nodes()); }
    DEVICE Part<BoostedNode> finished() const { return own_part(job.memory.finished, n_nodes()); }
    DEVICE Part<Expansion> expansions() const { return own_part(job.memory.expansions, job.capacities.n_expansions); }
    DEVICE Part<NodeSearch> searches() const { return own_part(job.memory.searches, n_searches()); }
    DEVICE u32* mask(i32 node) const { return job.memory.masks + ((u64)blockIdx.y * n_nodes() + node) * MASK_WORDS; }

    // Return the buffer that holds the entries of the nodes at this depth.
    DEVICE Part<SeenRow> entries(u32 depth) const {
        return own_part((SeenRow*)job.memory.entries, 2 * n_rows()) + depth % 2 * n_rows();
    }

    // Return the index of one search's feature in the buffers that are [tree][search][feature].
    DEVICE u64 index_of(u32 search, u32 feature) const {
        return (u64)(blockIdx.y * n_searches() + search) * (u32)job.rules.n_features + feature;
    }

    // Return one plane of a search's sums, as [bin][feature].
    DEVICE u64* plane(u32 search, u32 plane) const {
        const u32 number = (blockIdx.y * n_searches() + search) * N_PLANES + plane;
        return job.memory.planes + (u64)(number * N_BINS) * (u32)job.rows.bin_stride;
    }

    // Return the scores to which this tree adds, among those of some rows.
    DEVICE f64* scores_of(const ScoredRows& rows) const { return rows.scores + (u64)state().score * rows.n_rows; }

    // Return whether all the batch's trees have stopped growing. The kernels that finish them do nothing before.
    DEVICE bool is_batch_complete() const { return *job.n_complete == (i32)gridDim.y; }

    // Return whether the limits on size and depth let a node be split.
    DEVICE bool may_split(i32 count, i32 depth) const {
        return depth < job.rules.max_depth && count / 2 >= job.rules.min_samples_leaf;
    }

    // Return the leaf that one of some rows reaches.
    DEVICE i32 leaf_of(const ScoredRows& rows, u32 row) const {
        const u8* bins = rows.bins + (u64)row * (u32)rows.bin_stride;
        if (!job.rules.is_categorical) {  // A loop of its own is half as long.
            return walk(routes(), [&](const Route& route, u32) { return is_left(route, bins[route.feature]); });
        }
        return walk(routes(), [&](const Route& route, u32 node) {
            const u32 bin = bins[route.feature];
            return route.last_bin < 0 ? mask_sends_left(mask(node), route.missing_left, bin) : is_left(route, bin);
        });
    }
};

// The keys of a tree's hashes. CPU twin: `keys_of` in backends/boosting/plan.py.
struct Keys {
    u64 noise, sample, root;

    DEVICE explicit Keys(const Tree& tree) {
        const u64 round = tree.state().round, own = hashed(tree.job.rules.seed, round);
        noise = hashed(0, round), sample = hashed(own, 0), root = hashed(own, 1 + tree.state().score);
    }

    // Return whether the tree's round sees a training row.
    DEVICE bool sees(const BoostingRules& rules, u32 row) const {
        return rules.seen_below >> 32 || hashed(sample, row) >> 32 < rules.seen_below;
    }
};

DEVICE f64 weight_of(const ScoredRows& rows, u32 row) { return rows.weights ? rows.weights[row] : 1.0; }

// Add each warp's `amount` to a counter, and return the counter's value before this warp's share. Whole block.
DEVICE u64 reserve(u64* counter, u64 amount) {
    __shared__ u64 amounts[N_WARPS];
    if (lane() == 0) amounts[warp()] = amount;
    __syncthreads();
    if (thread() == 0) {
        u64 before[N_WARPS + 1] = {};
#pragma unroll
        for (i32 i = 0; i < N_WARPS; i++) before[i + 1] = before[i] + amounts[i];
        const u64 first = atomicAdd(counter, before[N_WARPS]);
#pragma unroll
        for (i32 i = 0; i < N_WARPS; i++) amounts[i] = first + before[i];
    }
    __syncthreads();
    return amounts[warp()];
}

// Return how many of the lanes before this one are in a ballot.
DEVICE u32 lanes_before(u32 ballot) { return __popc(ballot & ((1u << lane()) - 1)); }
