// The arithmetic of SHAP values at one branch, by the method of gpuforest/model/explain/covers.py.
#pragma once
#define HAS_CATEGORICAL 1  // The test for one is a small part of a branch's work, and not worth a variant.
#include "predict/route.cuh"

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

    // The branch's expected leaf. `gap` is the left child's expected leaf less the right child's.
    DEVICE f64 expected(f64 right, f64 gap) const { return right + of(GOES_LEFT) * gap; }

    // What the branch adds to its feature, for a row that has not strayed.
    DEVICE f64 term(f64 reach, f64 gap) const {
        const f64 other = cover.cover * share(1 - way);
        return reach * gap * ((way == GOES_LEFT ? other : -other) * (inverse * inverse));
    }
};

// A thread's points of the integral in one pass. QUAD threads in a row take them in turn.
struct Points {
    const f64* first;
    i32 n_quads;

    DEVICE Points(const TreeCovers& tree, i32 is_late)
        : first((const f64*)tree.points + 2 * QUAD * (i32)tree.n_early_quads * is_late + threadIdx.x % QUAD),
          n_quads((i32)(is_late ? tree.n_quads : tree.n_early_quads)) {}

    DEVICE f64 known(i32 quad) const { return first[QUAD * quad]; }
    DEVICE f64 weight(i32 quad) const { return first[QUAD * (n_quads + quad)]; }
};

DEVICE i32 side_taken(const Trees& trees, const InternalNode& internal_node, const Matrix& matrix, i64 row) {
    return goes_left(trees, internal_node, matrix, row) ? GOES_LEFT : GOES_RIGHT;
}
