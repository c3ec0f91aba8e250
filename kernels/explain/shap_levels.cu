// SHAP values of a few rows, whose walks would leave a GPU idle. gpuforest/model/explain/junctions.py has
// the method. The sums have the bits of those of explain/shap.cu, whose `add_walks` takes them from here.
//
// A launch serves one level of every tree, with QUAD threads for each row of each junction.
#include "explain/shap.cuh"

constexpr i32 LOADS_AT_ONCE = 32;

// One thread's part of the Terms. A grid has a line of blocks for each tree.
struct OwnTerms {
    u32 width;
    u32 item;  // The thread's junction among those of its level, or its run of terms.
    u32 own;   // Its row * QUAD, plus its number among the row's threads.
    f64 *reaches, *expecteds;
    u8* ways;

    DEVICE OwnTerms(const Terms& all) : width(all.width), item((u32)grid_thread() / width), own((u32)grid_thread() % width) {
        const u64 first = (u64)(blockIdx.y * all.n_terms) * width + own;
        reaches = all.reach + first, expecteds = all.expected + first, ways = all.ways + first;
    }

    // A tree's part of an array has fewer than 2^32 elements.
    DEVICE f64& reach(u32 term) const { return reaches[term * width]; }
    DEVICE f64& expected(u32 term) const { return expecteds[term * width]; }
    // A term takes the place of the odds of reaching its junction, once those have been used.
    DEVICE f64& term(u32 term) const { return reach(term); }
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
    Trees trees, const TreeCovers* covered, const TreeJunctions* listed, Matrix matrix, Terms all, i32 level
) {
    const OwnTerms terms(all);
    const i32 number = terms.junction_on(listed[blockIdx.y], level);
    if (number < 0) return;
    const TreeCovers& tree = covered[blockIdx.y];
    const Junction junction = ((const Junction*)listed[blockIdx.y].junctions)[number];
    const Cover cover = ((const Cover*)tree.covers)[junction.internal_node];
    const InternalNode test = trees.internal_nodes[trees.starts[blockIdx.y] + junction.internal_node];
    const bool has_strayed = cover.earlier && terms.way(junction.earlier) != (cover.earlier & 1);
    const i32 way = has_strayed ? STRAYED : side_taken(trees, test, matrix, terms.own / QUAD);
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

// Work out the expected leaf and the terms of the junctions of a level, from the level below.
KERNEL ascend_level(const TreeCovers* covered, const TreeJunctions* listed, Terms all, i32 level) {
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
        terms.term(term) = way == STRAYED ? 0.0 : odds.term(terms.reach(term), left - right);
    }
}

// Add `n_taken` more terms of each run in their order, after the `n_done` of earlier launches.
//
// Grid: QUAD threads for each row of each run, by the trees.
// Adds: sums, zeroed by the caller.
KERNEL add_terms(const TreeJunctions* listed, Terms all, i32 n_outputs, WalkSums sums, i64 n_done, i64 n_taken) {
    const OwnTerms terms(all);
    const TreeJunctions& tree = listed[blockIdx.y];
    if (terms.item >= tree.n_runs) return;
    const i64* starts = (const i64*)tree.run_starts + terms.item;
    const i32 start = lesser(starts[0] + n_done, starts[1]), stop = lesser(start + n_taken, starts[1]);
    const i64 slot = terms.item / n_outputs, walk = blockIdx.y * n_outputs + terms.item % n_outputs;
    f64& kept = sums.data[slot * sums.n_threads + walk * all.width + terms.own];
    f64 sum = kept;
    for (i32 first = start; first < stop; first += LOADS_AT_ONCE) {
        f64 loaded[LOADS_AT_ONCE];  // All loads come first, so that they are in flight together.
#pragma unroll
        for (i32 i = 0; i < LOADS_AT_ONCE; i++) loaded[i] = i < stop - first ? terms.term(first + i) : 0.0;
#pragma unroll
        for (i32 i = 0; i < LOADS_AT_ONCE; i++) sum += loaded[i];
    }
    kept = sum;
}
