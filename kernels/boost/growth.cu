// Growing a tree in steps, without the host. One block directs each tree, and lists the work of the other kernels.
//
// A step *expands* some nodes: it moves their entries to their children, sums the smaller child's histograms, and
// searches both children. `plan_step` then gives each of those its best split and two children of its own, and chooses
// what the next step expands. A node *waits* while it has a split whose children are still to be searched. Once no node
// is chosen the tree is complete, and further steps do nothing. So the host can queue steps without knowing the tree.
//
// The larger child inherits its parent's slot of histograms, and the smaller gets a new one. When those run out, the
// children of a node without one are both summed, into spare slots that last for one step.
#include "boost/best_first.cuh"
#include "boost/rounding.cuh"
#include "boost/steps.cuh"
#include "split/bounds.cuh"

DEVICE i32 count_parts(i32 n, i32 size) { return n ? (n - 1) / size + 1 : 0; }

// Write a new node, which is a leaf until its split is taken.
DEVICE void add_node(const Tree& tree, i32 index, const GrowingNode& node) {
    tree.nodes()[index] = node, tree.routes()[index] = {}, tree.leaf_sums()[index] = {};
}

// Return a tree's scales with the rules in their units. Its root's sums must be complete.
DEVICE TreeScales complete_scales(const BoostingRules& rules, const TreeState& state) {
    TreeScales scales = scales_of(rules, state.gradients, state.hessians);
    if (scales.has_diverged) return scales;
    scales.l2 = lesser(rules.l2 * scales.hessian, MOST_PENALTY);
    scales.least_hessian = greater(rules.min_hessian * scales.hessian, 1.0);
    scales.to_step = rules.learning_rate * ratio_of(scales.gradient, scales.hessian);
    if (is_within(state.gradients, NARROW_SPREAD) && state.root.hessian) {
        const f64 unit = power_of_two(square_shift(rules, scales));
        scales.noise = rules.category_penalty * (f64)state.root.square * unit * unit / (f64)state.root.hessian;
    }
    return scales;
}

// Make each tree's root, and list it as the search of the first step.
//
// Grid: one block, of which one thread works.
KERNEL plant_roots(Boosting job) {
    if (thread()) return;
    const Tree tree = {job};
    TreeState& state = tree.state();
    state.scales = complete_scales(job.rules, state);
    GrowingNode root = {};
    root.total = {(i64)state.root.gradient, (i64)state.root.hessian, (i32)state.root.count};
    const f64 reach = job.rules.max_step / state.scales.to_step;
    root.bounds = {-reach, reach}, root.key = Keys(tree).root, root.parent = -1;
    add_node(tree, 0, root);
    tree.searches()[0] = {0, 0, 1, 0};
    Progress& progress = state.progress;
    progress.n_nodes = progress.n_searches = 1, progress.n_chunks = count_parts(root.total.count, HISTOGRAM_ROWS);
}

// Return whether an ancestor of a node tests a feature.
DEVICE bool is_on_path(const Tree& tree, const GrowingNode& node, u32 feature) {
    for (i32 i = node.parent; i >= 0; i = tree.nodes()[i].parent) {
        if (tree.routes()[i].feature == feature) return true;
    }
    return false;
}

// Give a searched node the best split of `feature`, and write its children at `left` and left + 1. One thread.
DEVICE void give_split(const Tree& tree, i32 search, u32 feature, f64 gain, i32 left) {
    const Boosting& job = tree.job;
    const i32 index = tree.searches()[search].node;
    const FeatureSplit split = job.memory.splits[tree.index_of(search, feature)];
    GrowingNode& node = tree.nodes()[index];
    const GradientSums on_right = node.total - split.left;
    const auto step_of = [&](const GradientSums& sums) {
        const Side side = side_of(sums, tree.state().scales);
        return clamped(side.sum / side.weight, node.bounds.lower, node.bounds.upper);
    };
    const i32 sign = job.rules.refits ? 0 : split.sign;  // Refitted leaves are bounded once their values are known.
    const f64 middle = sign ? (step_of(split.left) + step_of(on_right)) * 0.5 : 0.0;
    const bool is_new = job.rules.max_path_features < job.rules.n_features && !is_on_path(tree, node, feature);
#pragma unroll
    for (i32 side = 0; side < 2; side++) {
        GrowingNode child = {};
        child.total = side ? on_right : split.left, child.start = node.start + side * split.left.count;
        child.bounds = child_bounds(node.bounds, sign, middle, side), child.key = hashed(node.key, side);
        child.depth = node.depth + 1, child.parent = index, child.n_path_features = node.n_path_features + is_new;
        add_node(tree, left + side, child);
    }
    node.gain = gain, node.left = left, node.sign = split.sign;
    node.is_waiting = tree.may_split(greater(split.left.count, on_right.count), node.depth + 1);
    tree.routes()[index] = {job.rules.max_splits ? 0 : left, feature, split.last_bin, split.missing_left};
    for (i32 word = 0; split.last_bin < 0 && word < MASK_WORDS; word++) {
        tree.mask(index)[word] = job.memory.split_masks[tree.index_of(search, feature) * MASK_WORDS + word];
    }
}

// Give each node that the last step searched its best split, if it has one, and return the new number of nodes. The
// threads are shared out among the searches. Whole block.
DEVICE i32 settle_searches(const Tree& tree, i32 n_searches, i32 n_nodes) {
    const i32 team = BLOCK / n_searches, search = thread() / team, first = search * team;
    const bool is_active = search < n_searches;
    const FeatureSplit* splits = tree.job.memory.splits + tree.index_of(search, 0);
    Standing best = {ordered(no_gain()), 0};
#pragma unroll 4
    for (i32 feature = thread() - first; is_active && feature < tree.job.rules.n_features; feature += team) {
        best = greater(best, Standing{ordered(splits[feature].rank), feature});
    }
    best = segment_reduce(best, Most(), is_active ? Span{first, first + team} : alone());
    f64 gain = 0.0;
    if (is_active && thread() == first && best.gain != ordered(no_gain())) {
        gain = gain_of(unordered(best.gain), tree.nodes()[tree.searches()[search].node], tree.state().scales);
    }
    i32 n_new;
    const i32 stop = n_nodes + block_scan(gain > 0.0 ? 2 : 0, n_new);
    if (gain > 0.0) give_split(tree, search, best.tag, gain, stop - 2);
    return n_nodes + n_new;
}

// Write to `chosen` the nodes that the next step expands, and return how many they are. `needed` is the node that
// best-first growth cannot go on without, or -1. Whole block.
DEVICE i32 choose_expansions(const Tree& tree, const Progress& progress, i32 needed, i32* chosen) {
    const Capacities& capacities = tree.job.capacities;
    const bool is_best_first = tree.job.rules.max_splits;
    i32 n = 0, most = capacities.n_expansions;
    u32 least = 0;
    if (is_best_first) {
        if (needed < 0) return 0;
        if (thread() == 0) chosen[0] = needed;
        n = 1, most = lesser(most, 1 + capacities.n_speculative - (progress.n_expanded - progress.n_splits));
        least = least_priority(tree, progress.n_nodes, tree.job.rules.max_splits - progress.n_splits - 1, most);
    }
    for (i32 first = progress.first_waiting; first < progress.n_nodes && n < most; first += BLOCK) {
        const i32 i = first + thread();
        const i32 is_chosen = i < progress.n_nodes && i != needed && tree.nodes()[i].is_waiting
                           && (!is_best_first || tree.priorities()[i] >= least);
        i32 n_found;
        const i32 position = n + block_scan(is_chosen, n_found) - 1;
        if (is_chosen && position < most) chosen[position] = i;
        n = lesser(n + n_found, most);
    }
    return n;
}

// List the expansions of the n `chosen` nodes and the searches of their children, and count that work in `progress`. A
// thread takes one child. Whole block.
DEVICE void list_work(const Tree& tree, const i32* chosen, i32 n, Progress& progress) {
    const i32 position = thread() / 2, side = thread() % 2, n_kept = tree.job.capacities.n_kept_slots;
    NodeSearch search = {};
    i32 n_tiles = 0, n_chunks = 0;
    if (position < n) {
        const GrowingNode& parent = tree.nodes()[chosen[position]];
        GrowingNode& child = tree.nodes()[search.node = parent.left + side];
        const bool is_larger = child.total.count - side >= parent.total.count - child.total.count;
        const i32 new_slot = 1 + progress.n_expanded + position;
        child.slot = is_larger ? parent.slot : new_slot < n_kept ? new_slot : NO_SLOT;
        search.slot = child.slot == NO_SLOT ? n_kept + thread() : child.slot;
        search.is_summed = !is_larger || parent.slot == NO_SLOT;
        if (search.is_summed) n_chunks = count_parts(child.total.count, HISTOGRAM_ROWS);
        if (side == 0) n_tiles = count_parts(parent.total.count, PASS_ROWS);
    }
    const i32 first_tile = block_scan(n_tiles, progress.n_tiles) - n_tiles;
    search.first_chunk = block_scan(n_chunks, progress.n_chunks) - n_chunks;
    if (position < n) tree.searches()[thread()] = search;
    if (position < n && side == 0) {
        tree.expansions()[position] = {0, chosen[position], first_tile};
        tree.nodes()[chosen[position]].is_waiting = 0;
    }
    progress.n_searches = 2 * n, progress.n_expanded += n;
    if (n && !tree.job.rules.max_splits) progress.first_waiting = chosen[n - 1] + 1;
}

// End a step of each tree that is still growing, and list the work of the next.
//
// Grid: one block.
KERNEL plan_step(Boosting job) {
    __shared__ i32 chosen[MOST_EXPANSIONS], needed;
    __shared__ Progress shared;
    const Tree tree = {job};
    Progress progress = tree.state().progress;
    if (!progress.n_searches) return;
    progress.n_nodes = settle_searches(tree, progress.n_searches, progress.n_nodes), progress.n_steps++;
    __syncthreads();
    if (thread() == 0) needed = job.rules.max_splits ? take_best_splits(tree, progress) : -1, shared = progress;
    __syncthreads();
    progress = shared;
    const i32 n = choose_expansions(tree, progress, needed, chosen);
    __syncthreads();
    list_work(tree, chosen, n, progress);
    if (thread()) return;
    tree.state().progress = progress;
    if (n == 0) atomicAdd(job.n_complete, 1);
}
