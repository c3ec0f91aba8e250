// SHAP values, by the method of gpuforest/model/covers.py. CPU twin: shap.py.
//
// A *walk* is a tree and an output, numbered by tree and then by output. The threads of a walk all
// pass the same branches, whatever their rows, so a warp does not diverge.
#define HAS_SETS 1  // The test for one is a small part of a branch's work, and not worth a variant.
#include "route.cuh"

// One thread's part of the Stacks. The root's level is 1, and level 0 stands for its parent.
struct Stack {
    const Stacks& all;
    i64 own;

    DEVICE Fork& fork(i64 level) const { return all.forks[level * all.n_threads + own]; }
    DEVICE f64& sum(i64 slot) const { return all.sums[slot * all.n_threads + own]; }
    DEVICE f64& reach(i64 level, i32 quad) const { return all.reach[place(level, quad)]; }
    // A right child's is used at once, so all levels share one place for it.
    DEVICE f64& expected(i64 level, i32 side, i32 quad) const {
        return all.expected[place(side == GOES_LEFT ? level : 0, quad)];
    }
    DEVICE i64 place(i64 level, i32 quad) const { return (level * all.n_quads + quad) * all.n_threads + own; }
};

// What a branch makes of a row at one point.
struct Odds {
    Cover cover;
    i32 way;
    f64 known, inverse;

    DEVICE Odds(const Cover& cover, i32 way, f64 known)
        : cover(cover), way(way), known(known), inverse(1.0 / (known + cover.cover * (1.0 - known))) {}

    DEVICE f64 share(i32 side) const { return side == GOES_LEFT ? cover.share : 1.0 - cover.share; }

    DEVICE f64 of(i32 side) const {
        const f64 blind = cover.cover * share(side) * (1.0 - known);
        return way == STRAYED ? share(side) : (way == side ? known + blind : blind) * inverse;
    }

    // Of the left child's expected leaf less the right's.
    DEVICE f64 credit() const {
        const f64 other = cover.cover * share(1 - way);
        return (way == GOES_LEFT ? other : -other) * (inverse * inverse);
    }
};

// One pass of a walk, for one row.
struct Pass {
    Stack stack;
    const Cover* covers;
    const f64* points;  // This thread's are every QUAD-th from here.
    i32 n_quads;

    DEVICE void descend(i32 level, i32 side) const {
        const Fork fork = stack.fork(level);
        const Cover cover = covers[fork.branch];
        for (i32 quad = 0; quad < n_quads; quad++) {
            const Odds odds(cover, fork.way, points[QUAD * quad]);
            stack.reach(level + 1, quad) = stack.reach(level, quad) * odds.of(side);
        }
    }

    // Credit the branch's feature, and give its expected leaf to that side of its parent.
    DEVICE void ascend(i32 level, i32 side) const {
        const Fork fork = stack.fork(level);
        const Cover cover = covers[fork.branch];
        f64 sum = stack.sum(cover.slot);
        for (i32 quad = 0; quad < n_quads; quad++) {
            const Odds odds(cover, fork.way, points[QUAD * quad]);
            const f64 right = stack.expected(level, GOES_RIGHT, quad);
            const f64 gap = stack.expected(level, GOES_LEFT, quad) - right;
            stack.expected(level - 1, side, quad) = right + odds.of(GOES_LEFT) * gap;
            if (fork.way != STRAYED) sum += stack.reach(level, quad) * gap * odds.credit();
        }
        stack.sum(cover.slot) = sum;
    }

    // Pass by the leaves of these entries. `way_at(branch)` is the side that the row takes there.
    template <class Way>
    DEVICE void run(const Branch* branches, i32 n_leaves, const i32* leaves, const f64* values, i32 n_entries, Way way_at) const {
        stack.fork(0) = {0, -1, GOES_LEFT};  // That is what `earlier` names for a feature's first test.
        for (i32 quad = 0; quad < n_quads; quad++) stack.reach(1, quad) = points[QUAD * (n_quads + quad)];
        i32 level = 0, side = GOES_LEFT, branch = 0, start = 0, stop = n_leaves, entry = 0;
        while (true) {
            const i32 listed = entry < n_entries ? leaves[entry] : n_leaves;
            while (stop - start > 1 && listed < stop) {
                if (level) descend(level, side);
                const Branch test = branches[branch];
                const i32 earlier = covers[branch].earlier;
                const bool has_strayed = stack.fork(earlier / 2).way != earlier % 2;
                stack.fork(++level) = {branch, stop, has_strayed ? STRAYED : way_at(test)};
                side = GOES_LEFT, branch += 1, stop = start + test.left_leaves;
            }
            const f64 value = listed < stop ? values[entry++] : 0.0;
            for (i32 quad = 0; quad < n_quads; quad++) stack.expected(level, side, quad) = value;
            for (; stack.fork(level).stop == stop; level--) {
                ascend(level, stack.fork(level - 1).stop == stop ? GOES_RIGHT : GOES_LEFT);
            }
            if (!level) return;
            const Fork fork = stack.fork(level);
            side = GOES_RIGHT, branch = fork.branch + branches[fork.branch].left_leaves, start = stop, stop = fork.stop;
        }
    }
};

// Grid: QUAD threads for each row of each walk from `first_walk` on. Each has every QUAD-th point.
// Adds: stacks.sums, zeroed by the caller.
KERNEL walk_covers(Trees trees, const TreeCovers* covered, Matrix matrix, i64 first_walk, Stacks stacks) {
    const i64 own = grid_thread();
    if (own >= stacks.n_threads) return;
    const i64 row = own / QUAD % matrix.n_rows, walk = first_walk + own / QUAD / matrix.n_rows;
    const TreeCovers& tree = covered[walk / trees.n_outputs];
    const i32* starts = trees.starts + walk / trees.n_outputs;
    const auto way_at = [&](const Branch& test) { return goes_left(trees, test, matrix, row) ? GOES_LEFT : GOES_RIGHT; };
#pragma unroll 1
    for (i32 is_late = 0; is_late < 2 && tree.depth; is_late++) {
        const i64* ends = (const i64*)tree.first + 2 * (walk % trees.n_outputs) + is_late;
        if (ends[0] == ends[1]) continue;
        const f64* points = (const f64*)tree.points + 2 * QUAD * tree.n_early_quads * is_late + own % QUAD;
        const Pass pass{{stacks, own}, (const Cover*)tree.covers, points, (i32)(is_late ? tree.n_quads : tree.n_early_quads)};
        pass.run(trees.branches + starts[0], starts[1] - starts[0], (const i32*)tree.leaf + ends[0],
                 (const f64*)tree.value + ends[0], ends[1] - ends[0], way_at);
    }
}

// Add the sums of those walks to parts[row][feature][output], in the order of the trees.
// Grid: a thread for each row of each of the first `n_outputs` walks.
KERNEL add_walks(const TreeCovers* covered, i64 first_walk, Stacks stacks, Parts parts) {
    const i64 row = grid_thread() % parts.n_rows, first = grid_thread() / parts.n_rows;
    if (first >= parts.n_outputs) return;
    for (i64 i = first; i * parts.n_rows * QUAD < stacks.n_threads; i += parts.n_outputs) {
        const i64 output = (first_walk + i) % parts.n_outputs;
        const TreeCovers& tree = covered[(first_walk + i) / parts.n_outputs];
        for (i64 slot = 0; slot < tree.n_slots; slot++) {
            const f64* quad = stacks.sums + slot * stacks.n_threads + (i * parts.n_rows + row) * QUAD;
            const i64 cell = row * parts.n_features + ((const i32*)tree.features)[slot];
            parts.data[cell * parts.n_outputs + output] += (quad[0] + quad[1]) + (quad[2] + quad[3]);
        }
    }
}
