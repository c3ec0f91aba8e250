// The features that a node may test: those that interaction constraints allow, or a random draw of them. CPU twin:
// cpu/boost/features.py.
#include "boost/tree.cuh"
#include "split/frontier.cuh"

// Call `visit(feature)` for the feature of each ancestor of a node.
template <class Visit> DEVICE void visit_path(const Tree& tree, const GrowingNode& node, Visit visit) {
    for (i32 i = node.parent; i >= 0; i = tree.nodes()[i].parent) visit(tree.routes()[i].feature);
}

// Set allowed[feature] to whether the constraints let a node test it. Thread t writes the features t, t + BLOCK and so
// on. Whole block.
DEVICE void mark_allowed(const Tree& tree, const GrowingNode& node, u8* allowed) {
    const BoostingRules& rules = tree.job.rules;
    const bool is_path_full = node.n_path_features >= rules.max_path_features;
    for (i32 feature = thread(); feature < rules.n_features; feature += BLOCK) {
        allowed[feature] = !is_path_full && !rules.interactions;
    }
    if (is_path_full) {
        return visit_path(tree, node, [&](u32 feature) {
            if (feature % BLOCK == threadIdx.x) allowed[feature] = 1;
        });
    }
    const auto members = [&](i64 group) { return rules.interactions + group * rules.n_features; };
    for (i32 first = 0; first < rules.n_groups; first += 32) {  // Each warp tests the same 32 groups.
        bool holds_path = first + lane() < rules.n_groups;
        visit_path(tree, node, [&](u32 feature) { holds_path = holds_path && members(first + lane())[feature]; });
        for (u32 groups = __ballot_sync(ALL_LANES, holds_path); groups; groups &= groups - 1) {
            const u8* group = members(first + __ffs(groups) - 1);
            for (i32 feature = thread(); feature < rules.n_features; feature += BLOCK) {
                allowed[feature] |= group[feature];
            }
        }
    }
}

// Keep only the first max_features of the allowed features, as a fraction that is rounded up, in the order that a
// node's key draws. Whole block.
DEVICE void keep_drawn(const BoostingRules& rules, u64 key, u8* allowed) {
    i32 n_allowed = 0, n_before = 0;
    for (i32 feature = thread(); feature < rules.n_features; feature += BLOCK) n_allowed += allowed[feature];
    const f64 n_drawn = rules.max_features * (f64)block_reduce(n_allowed, Sum());
    Rules drawing = {};
    drawing.orders = rules.orders, drawing.n_orders = rules.n_orders;
    const i32* order = draw_of(drawing, key, rules.n_features).features(drawing);
    for (i32 first = 0; first < rules.n_features; first += BLOCK) {
        const i32 position = first + thread(), is_allowed = position < rules.n_features && allowed[order[position]];
        i32 n;
        const i32 rank = n_before + block_scan(is_allowed, n) - 1;
        if (is_allowed && rank > 0 && rank >= n_drawn) allowed[order[position]] = 0;
        n_before += n;
    }
}

// Write allowed[search][feature] for each search of the step.
//
// Grid: at least the step's searches.
KERNEL allow_features(Boosting job) {
    const Tree tree = {job};
    if ((i32)blockIdx.x >= tree.state().progress.n_searches) return;
    const GrowingNode& node = tree.nodes()[tree.searches()[blockIdx.x].node];
    u8* allowed = job.memory.allowed + tree.index_of(blockIdx.x, 0);
    mark_allowed(tree, node, allowed);
    if (job.rules.orders) keep_drawn(job.rules, node.key, allowed);
}
