// Newton's step of some rows, and what a bound on that step costs. CPU twin: cpu/boost/search.py.
#pragma once
#include "boost/tree.cuh"
#include "split/criteria.cuh"

// Return sums as floats, with the l2 penalty added to the hessians, which are the weight.
DEVICE Side side_of(const GradientSums& sums, const TreeScales& scales) {
    return {(f64)sums.hessian + scales.l2, (f64)sums.gradient, 0.0};
}

// Return whether the step sum / weight lies outside the bounds.
DEVICE bool is_beyond(const Side& side, const Bounds& bounds) {
    return side.sum < bounds.lower * side.weight || side.sum > bounds.upper * side.weight;
}

// Return the part of a sum of gradients that a step within the bounds leaves unanswered.
DEVICE f64 excess_of(const Side& side, const Bounds& bounds) {
    return side.sum - clamped(side.sum, bounds.lower * side.weight, bounds.upper * side.weight);
}

// Return the gain of a node's split that has this rank, or 0 if rounding would explain as much.
DEVICE f64 gain_of(f64 rank, const GrowingNode& node, const TreeScales& scales) {
    const Side all = side_of(node.total, scales);
    const f64 both = all.weight + scales.l2, excess = excess_of(all, node.bounds);
    const f64 step = (all.sum - excess) / all.weight;
    const f64 gain = rank / both - all.sum * all.sum * scales.l2 / (both * all.weight) + excess * excess / all.weight;
    return gain > NOISE_GAIN * (f64)node.total.count * (1.0 + step * step) / all.weight ? gain : 0.0;
}
