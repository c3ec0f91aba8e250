// The arithmetic of SHAP values at one internal node, by the method of model/explain/covers.py.
//
// Each feature is known with probability t, and an unknown one sends a row both ways, in the proportions of the
// training weight. A SHAP value is an integral over t, which is evaluated at a few *points*. Take a tree that is only a
// root (so its cover is 1), and a row that goes left:
//
//     side             left           right
//     weight           1/4            3/4
//     leaf value       10             2
//     odds at t        t + (1-t)/4    3(1-t)/4
//
// At every t the root adds (10 - 2) * 3/4 = 6 to its feature. That is the prediction, 10, minus the mean, 4.
#pragma once
#define HAS_CATEGORICAL 1  // The test for a categorical split costs too little here to be worth a variant.
#include "predict/route.cuh"

// The odds with which one row takes each side of one internal node, at one point of the integral.
struct Odds {
    Cover cover;
    // GOES_LEFT or GOES_RIGHT; or DIVERGED if an earlier test of the same feature sent the row off this node's path.
    i32 way;
    f64 known, inverse;  // t, and 1 / (t + cover * (1 - t)).

    DEVICE Odds(const Cover& cover, i32 way, f64 known)
        : cover(cover), way(way), known(known), inverse(1.0 / (known + cover.cover * (1.0 - known))) {}

    // Return the fraction of the node's training weight that went to `side`.
    DEVICE f64 share(i32 side) const { return side == GOES_LEFT ? cover.share : 1.0 - cover.share; }

    // Return the odds that the row takes `side`, given that it has reached the node.
    DEVICE f64 of(i32 side) const {
        const f64 blind = cover.cover * share(side) * (1.0 - known);
        return way == DIVERGED ? share(side) : (way == side ? known + blind : blind) * inverse;
    }

    // Return the node's expected leaf value. `right` is its right child's, and `gap` its left child's minus that.
    DEVICE f64 expected(f64 right, f64 gap) const { return right + of(GOES_LEFT) * gap; }

    // Return what the node adds to its feature's SHAP value at this point, unless the row's way is DIVERGED. `reach` is
    // the odds of reaching the node times the point's weight, and `gap` is as in `expected`.
    DEVICE f64 term(f64 reach, f64 gap) const {
        const f64 other = cover.cover * share(1 - way);
        return reach * gap * ((way == GOES_LEFT ? other : -other) * (inverse * inverse));
    }
};

// One thread's points of the integral, in the first or the late pass of a walk. Points come in *quads*, and QUAD
// consecutive threads take one point of each.
struct Points {
    const f64* first;
    i32 n_quads;

    DEVICE Points(const TreeCovers& tree, i32 is_late)
        : first((const f64*)tree.points + 2 * QUAD * (i32)tree.n_early_quads * is_late + threadIdx.x % QUAD),
          n_quads((i32)(is_late ? tree.n_quads : tree.n_early_quads)) {}

    // These return the value of t, and the weight in the integral, of this thread's point in a quad.
    DEVICE f64 known(i32 quad) const { return first[QUAD * quad]; }
    DEVICE f64 weight(i32 quad) const { return first[QUAD * (n_quads + quad)]; }
};

// Return the side that a row takes at an internal node: GOES_LEFT or GOES_RIGHT.
DEVICE i32 side_taken(const Trees& trees, const InternalNode& internal_node, const Matrix& matrix, i64 row) {
    return goes_left(trees, internal_node, matrix, row) ? GOES_LEFT : GOES_RIGHT;
}
