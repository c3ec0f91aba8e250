// SHAP values of many rows, by the method of model/explain/covers.py. CPU twin: cpu/explain/shap.py.
//
// A *walk* is a depth-first traversal of one tree for one output. Walks are numbered by tree and then by output. A
// walk's *entries* are the leaves that have a value for its output, and it takes them in two *passes*, the second with
// more points of the integral. The threads of a walk all visit the same internal nodes, whatever their rows, so a warp
// does not diverge. A launch takes each walk past a limited number of its entries, and the next launch goes on from
// there.
#include "explain/shap.cuh"

// One thread's part of the scratch of the walks. It is a stack with one level for each internal node on the current
// path. The root's level is 1, and level 0 stands for its parent.
struct Stack {
    const Stacks& all;
    const WalkSums& sums;
    u32 own;  // The thread's number in the grid.

    // Return the internal node at a level of the path, with the row's way there.
    DEVICE Fork& fork(u32 level) const { return all.forks[index(level)]; }
    // Return what the walk has so far added to the tree's feature number `slot`.
    DEVICE f64& sum(u32 slot) const { return sums.data[index(slot)]; }
    // Return the odds of reaching the node at a level, times the weight of this thread's point number `quad`.
    DEVICE f64& reach(u32 level, u32 quad) const { return all.reach[index(level * all.n_quads + quad)]; }
    // Return the expected leaf value of the child on `side` of the node at a level. A right child's is used at once, so
    // all levels share one element for it.
    DEVICE f64& expected(u32 level, i32 side, u32 quad) const {
        return all.expected[index((side == GOES_LEFT ? level * all.n_quads : 0) + quad)];
    }
    // Return the index of this thread's element in an array that is laid out [item][thread].
    DEVICE u64 index(u32 item) const { return (u64)item * (u32)sums.n_threads + own; }
};

// The entries of one pass: their leaves in ascending order, their values, and the range that this launch takes.
struct Entries {
    const i32* leaves;
    const f64* values;
    i32 n_all;
    Span taken;
};

// The next subtree that a pass enters: the child on `side` of the node at `level` of the path.
struct NextSubtree {
    i32 level, side, internal_node;  // `internal_node` is the subtree's root, unless the subtree is a single leaf.
    Span leaves;
};

// One pass of a walk, for one row.
struct Pass {
    Stack stack;
    const InternalNode* internal_nodes;
    const Cover* covers;
    Points points;

    // Compute the odds of reaching the child on `side` of the node at `level`, at each of this thread's points.
    DEVICE void descend(i32 level, i32 side) const {
        const Fork fork = stack.fork(level);
        const Cover cover = covers[fork.internal_node];
        for (i32 quad = 0; quad < points.n_quads; quad++) {
            const Odds odds(cover, fork.way, points.known(quad));
            stack.reach(level + 1, quad) = stack.reach(level, quad) * odds.of(side);
        }
    }

    // Finish the node at `level`, whose children's expected leaf values are known. Add its terms to its feature's sum,
    // and store its own expected leaf value as that of the child on `side` of its parent.
    DEVICE void ascend(i32 level, i32 side) const {
        const Fork fork = stack.fork(level);
        const Cover cover = covers[fork.internal_node];
        f64 sum = stack.sum(cover.slot);
        for (i32 quad = 0; quad < points.n_quads; quad++) {
            const Odds odds(cover, fork.way, points.known(quad));
            const f64 right = stack.expected(level, GOES_RIGHT, quad);
            const f64 gap = stack.expected(level, GOES_LEFT, quad) - right;
            stack.expected(level - 1, side, quad) = odds.expected(right, gap);
            if (fork.way != DIVERGED) sum += odds.term(stack.reach(level, quad), gap);
        }
        stack.sum(cover.slot) = sum;
    }

    // Start the stack at the root of a tree of `n_leaves`, and return the whole tree as the subtree to enter.
    DEVICE NextSubtree enter_root(i32 n_leaves) const {
        stack.fork(0) = {0, -1, GOES_LEFT};  // That is what `earlier` names for a feature's first test.
        for (i32 quad = 0; quad < points.n_quads; quad++) stack.reach(1, quad) = points.weight(quad);
        return {0, GOES_LEFT, 0, {0, n_leaves}};
    }

    // Return the right subtree of the node on the path at which a pass stands or has paused.
    DEVICE NextSubtree right_child(Pause at) const {
        const Fork fork = stack.fork(at.level);
        return {
            at.level, GOES_RIGHT, fork.internal_node + (i32)internal_nodes[fork.internal_node].left_leaves,
            {at.next_leaf, fork.stop}
        };
    }

    // Traverse the tree past the entries that this launch takes, and add to the sums of its features. Subtrees that
    // have no entry are skipped. If entries remain, store where the next launch is to go on. `side_at(node)` returns
    // the side that the row takes at an internal node.
    template <class SideAt> DEVICE void run(i32 n_leaves, const Entries& entries, SideAt side_at) const {
        i32 entry = entries.taken.start;
        const i32 pause_at = entries.taken.stop < entries.n_all ? entries.taken.stop : -1;
        NextSubtree next = entry ? right_child(stack.all.pauses[stack.own]) : enter_root(n_leaves);
        while (true) {
            const i32 listed = entry < entries.n_all ? entries.leaves[entry] : n_leaves;
            i32 level = next.level, side = next.side, stop = next.leaves.stop;
            for (i32 internal_node = next.internal_node; stop - next.leaves.start > 1 && listed < stop;
                 internal_node++) {
                if (level) descend(level, side);
                const InternalNode test = internal_nodes[internal_node];
                const u32 earlier = covers[internal_node].earlier;
                const bool has_strayed = stack.fork(earlier / 2).way != (i32)(earlier % 2);
                stack.fork(++level) = {internal_node, stop, has_strayed ? DIVERGED : side_at(test)};
                side = GOES_LEFT, stop = next.leaves.start + test.left_leaves;
            }
            const f64 value = listed < stop ? entries.values[entry++] : 0.0;
            for (i32 quad = 0; quad < points.n_quads; quad++) stack.expected(level, side, quad) = value;
            for (; stack.fork(level).stop == stop; level--) {
                ascend(level, stack.fork(level - 1).stop == stop ? GOES_RIGHT : GOES_LEFT);
            }
            if (!level) return;
            if (entry == pause_at) {
                stack.all.pauses[stack.own] = {level, stop};
                return;
            }
            next = right_child({level, stop});
        }
    }
};

// Take each walk past `n_taken` more of its entries, after the `n_done` of earlier launches, and add to the SHAP sums
// of the features that its tree tests.
//
// Grid: QUAD threads for each row of each walk. Each has every QUAD-th point of the integral.
// Adds: sums, zeroed by the caller.
KERNEL walk_covers(
    Trees trees, const TreeCovers* covered, Matrix matrix, Stacks stacks, WalkSums sums, i64 n_done, i64 n_taken
) {
    const u32 own = grid_thread(), n_rows = matrix.n_rows, n_outputs = trees.n_outputs;
    if (own >= sums.n_threads) return;
    const u32 row = own / QUAD % n_rows, walk = (u32)sums.first_walk + own / QUAD / n_rows;
    const TreeCovers& tree = covered[walk / n_outputs];
    const i32* starts = trees.starts + walk / n_outputs;
    const i64* first = (const i64*)tree.first + 2 * (walk % n_outputs);
    const auto side_at = [&](const InternalNode& test) { return side_taken(trees, test, matrix, row); };
#pragma unroll 1
    for (i32 is_late = 0; is_late < 2 && tree.depth; is_late++) {
        const i64 start = first[is_late], n_all = first[is_late + 1] - start, next = first[0] + n_done - start;
        const Span taken = {(i32)greater<i64>(next, 0), (i32)lesser(next + n_taken, n_all)};
        if (taken.size() <= 0) continue;
        const Entries entries = {(const i32*)tree.leaf + start, (const f64*)tree.value + start, (i32)n_all, taken};
        const Pass pass =
            {{stacks, sums, own}, trees.internal_nodes + starts[0], (const Cover*)tree.covers, {tree, is_late}};
        pass.run(starts[1] - starts[0], entries, side_at);
    }
}

// Add the walks' sums to attributions[row][feature][output], in the order of the trees. Only the thread of the first
// walk that has a feature for an output does so. It follows the links to that feature's slots in later trees, and adds
// those too. To this kernel, each pair of a feature and a booster's raw score is a feature: see `Explainer`.
//
// Grid: a thread for each slot (a feature that a tree tests) of each row of each walk.
KERNEL add_walks(const TreeCovers* covered, WalkSums sums, Attributions attributions) {
    const u32 n_rows = attributions.n_rows, n_outputs = attributions.n_outputs, n_walkers = (u32)sums.n_threads / QUAD;
    u32 slot = (u32)grid_thread() / n_walkers;
    u64 walker = (u32)grid_thread() % n_walkers;  // A row of a walk.
    const u32 row = (u32)walker % n_rows, walk = (u32)sums.first_walk + (u32)walker / n_rows;
    const u64 walkers_per_tree = n_outputs * n_rows;
    const TreeCovers* tree = covered + walk / n_outputs;
    if (slot >= tree->n_slots) return;
    const u32 trees_back = ((const SlotLink*)tree->links)[slot].trees_back;
    if (trees_back && trees_back * walkers_per_tree <= walker) return;
    const i64 credit = ((const i64*)tree->credits)[slot];
    f64& shap_value = attributions.data[(row * attributions.n_features + credit) * n_outputs + walk % n_outputs];
    f64 total = shap_value;
    while (walker < n_walkers) {
        const f64* quad = sums.data + ((u64)slot * n_walkers + walker) * QUAD;
        total += (quad[0] + quad[1]) + (quad[2] + quad[3]);
        const SlotLink link = ((const SlotLink*)tree->links)[slot];
        if (!link.trees_ahead) break;
        tree += link.trees_ahead, walker += link.trees_ahead * walkers_per_tree, slot = link.slot_ahead;
    }
    shap_value = total;
}
