// SHAP values of a few rows, for which the walks of explain/shap.cu would leave most of a GPU idle.
// model/explain/junctions.py explains the method. The sums have the same bits as those of the walks, and `add_walks`
// finishes both.
//
// A *junction* is an internal node in one pass of one walk. A launch serves one level of every tree, with QUAD threads
// for each row of each junction.
#include "explain/shap.cuh"

constexpr i32 LOADS_AT_ONCE = 32;

// One thread's part of the scratch in Terms. In the grid, blockIdx.y is the tree.
struct OwnTerms {
    u32 width;  // The number of threads of a junction: QUAD for each row.
    u32 item;   // The thread's junction among those of its level, or its run of terms.
    u32 own;    // Its row * QUAD, plus its number among the row's threads.
    f64 *reaches, *expecteds;
    u8* ways;

    DEVICE OwnTerms(const JunctionTerms& all)
        : width(all.width), item((u32)grid_thread() / width), own((u32)grid_thread() % width) {
        const u64 first = (u64)(blockIdx.y * all.n_terms) * width + own;
        reaches = all.reach + first, expecteds = all.expected + first, ways = all.ways + first;
    }

    // These return this thread's odds of reaching a junction, and its expected leaf value, at the point that has this
    // term. A tree's part of an array has fewer than 2^32 elements, so 32-bit indices suffice.
    DEVICE f64& reach(u32 term) const { return reaches[term * width]; }
    DEVICE f64& expected(u32 term) const { return expecteds[term * width]; }
    // Return what a junction adds to its feature at one point. It overwrites the odds of reaching the junction, once
    // those have been used.
    DEVICE f64& term(u32 term) const { return reach(term); }
    // Return the row's way at a junction: GOES_LEFT, GOES_RIGHT or DIVERGED.
    DEVICE u8& way(u32 junction) const { return ways[junction * width]; }

    // Return the number of this thread's junction, or -1 if the tree has too few on that level.
    DEVICE i32 junction_on(const TreeJunctions& tree, i32 level) const {
        if (level >= tree.depth) return -1;
        const i64* starts = (const i64*)tree.level_starts + level;
        return item < starts[1] - starts[0] ? (i32)starts[0] + (i32)item : -1;
    }
};

// Find each row's way at the junctions of a level, and the odds of reaching their children.
KERNEL descend_level(
    Trees trees, const TreeCovers* covered, const TreeJunctions* listed, Matrix matrix, JunctionTerms all, i32 level
) {
    const OwnTerms terms(all);
    const i32 number = terms.junction_on(listed[blockIdx.y], level);
    if (number < 0) return;
    const TreeCovers& tree = covered[blockIdx.y];
    const Junction junction = ((const Junction*)listed[blockIdx.y].junctions)[number];
    const Cover cover = ((const Cover*)tree.covers)[junction.internal_node];
    const InternalNode test = trees.internal_nodes[trees.starts[blockIdx.y] + junction.internal_node];
    const bool has_strayed = cover.earlier && terms.way(junction.earlier) != (cover.earlier & 1);
    const i32 way = has_strayed ? DIVERGED : side_taken(trees, test, matrix, terms.own / QUAD);
    terms.way(number) = way;
    const Points points(tree, junction.is_late);
#pragma unroll 1
    for (i32 quad = 0; quad < points.n_quads; quad++) {
        f64& reach = terms.reach(junction.first_term + quad);
        if (level == 0) reach = points.weight(quad);
        const f64 above = reach;
        const Odds odds(cover, way, points.known(quad));
        if (junction.left >= 0) terms.reach(junction.left + quad) = above * odds.of(GOES_LEFT);
        if (junction.right >= 0) terms.reach(junction.right + quad) = above * odds.of(GOES_RIGHT);
    }
}

// Compute the expected leaf value of each junction of a level, and the terms that it adds to its feature, from the
// expected leaf values of the level below.
KERNEL ascend_level(const TreeCovers* covered, const TreeJunctions* listed, JunctionTerms all, i32 level) {
    const OwnTerms terms(all);
    const i32 number = terms.junction_on(listed[blockIdx.y], level);
    if (number < 0) return;
    const TreeCovers& tree = covered[blockIdx.y];
    const Junction junction = ((const Junction*)listed[blockIdx.y].junctions)[number];
    const Cover cover = ((const Cover*)tree.covers)[junction.internal_node];
    const i32 way = terms.way(number);
    const auto value_of = [&](i32 child) {
        return child < 0 && child != NOT_LISTED ? ((const f64*)tree.value)[~child] : 0.0;
    };
    f64 left = value_of(junction.left), right = value_of(junction.right);
    const Points points(tree, junction.is_late);
#pragma unroll 1
    for (i32 quad = 0; quad < points.n_quads; quad++) {
        if (junction.left >= 0) left = terms.expected(junction.left + quad);
        if (junction.right >= 0) right = terms.expected(junction.right + quad);
        const Odds odds(cover, way, points.known(quad));
        const u32 term = junction.first_term + quad;
        terms.expected(term) = odds.expected(right, left - right);
        terms.term(term) = way == DIVERGED ? 0.0 : odds.term(terms.reach(term), left - right);
    }
}

// Add `n_taken` more terms of each run to its sum, in order, after the `n_done` of earlier launches. A *run* is the
// terms of one feature and output in one tree.
//
// Grid: QUAD threads for each row of each run, for each tree.
// Adds: sums, zeroed by the caller.
KERNEL add_terms(const TreeJunctions* listed, JunctionTerms all, i32 n_outputs, WalkSums sums, i64 n_done, i64 n_taken) {
    const OwnTerms terms(all);
    const TreeJunctions& tree = listed[blockIdx.y];
    if (terms.item >= tree.n_runs) return;
    const i64* starts = (const i64*)tree.run_starts + terms.item;
    const i32 start = lesser(starts[0] + n_done, starts[1]), stop = lesser(start + n_taken, starts[1]);
    const i64 slot = terms.item / n_outputs, walk = blockIdx.y * n_outputs + terms.item % n_outputs;
    f64& stored = sums.data[slot * sums.n_threads + walk * all.width + terms.own];
    f64 sum = stored;
    for (i32 first = start; first < stop; first += LOADS_AT_ONCE) {
        f64 loaded[LOADS_AT_ONCE];  // All loads come first, so that they are in flight together.
#pragma unroll
        for (i32 i = 0; i < LOADS_AT_ONCE; i++) loaded[i] = i < stop - first ? terms.term(first + i) : 0.0;
#pragma unroll
        for (i32 i = 0; i < LOADS_AT_ONCE; i++) sum += loaded[i];
    }
    stored = sum;
}
