// The exact gains of a node's splits between local bins under absolute error. CPU twin:
// cpu/splitters/generic/medians.py.
//
// A side's error follows from its totals, its median, and the sums of its lower half: the rows up to and including the
// median. The source finds those: see splitters/generic/median_walk.cuh.
#pragma once
#include "splitters/generic/bin_terms.cuh"
#include "split/criteria.cuh"
#include "splitters/generic/median_walk.cuh"

// Turns a node's rows into fixed-point terms, and their sums into gains, under absolute error. It has the same members
// as the Scorer for several outputs in splitters/generic/outputs.cuh, so some arguments go unused.
struct Scorer {
    static constexpr bool NEEDS_TARGET_RANGE = false, differs = true;

    f64 centre, unit, weight_scale;

    DEVICE Scorer(const GenericTargets&, const Weights&, const Scale& scale, const Entry&, const TargetRange&)
        : centre(scale.centre), unit(scale.unit), weight_scale(scale.weight_scale) {}

    DEVICE static TargetRange range_of(const GenericTargets&, const Entry&, const Entry&) { return {}; }

    // Return a row's fixed-point weight and weighted target, which are its two terms.
    DEVICE Moments moments(const Row& row) const {
        return moments_of(row.entry, row.weight, {centre, unit, weight_scale, 1.0, 1.0});
    }

    DEVICE i64 weight_term(const Row& row) const { return moments(row).weight; }
    DEVICE i64 sum_term(const GenericTargets&, i32, const Row& row) const { return moments(row).sum; }

    // Return the weighted absolute error of a side around its median, in fixed point, from the side's total weight and
    // sum and its lower half.
    DEVICE f64 error(i64 weight, i64 sum, const LowerHalf& half) const {
        return (f64)(sum - 2 * half.sum) + (f64)(2 * half.weight - weight) * ((half.median - centre) * unit);
    }

    // Return the gains of the splits after this thread's local bin: minus the error of both sides, or no_gain() where
    // `constraint` forbids the split. `is_split` has a bit for each side of missing values that is to be scored.
    // Whole block.
    template <class Source>
    DEVICE Gains gains(
        const Source& source, const GenericTargets&, const BinSums& weights, const Constraint& constraint, u32 is_split
    ) const {
        const BinSums sums = source.sums(FIRST_SUM_TERM);
        Gains gains = {};
#pragma unroll 1
        for (i32 side = 0; side <= (weights.missing != 0); side++) {
            const Both<i64> weight = {weights.left(side), weights.total - weights.left(side)};
            const Both<LowerHalf> halves = source.lower_halves(side, weight, is_split >> side & 1);
            if (!(is_split >> side & 1)) continue;
            const f64 left = halves.left.median, right = halves.right.median;
            const f64 both_errors = error(weight.left, sums.left(side), halves.left)
                + error(weight.right, sums.total - sums.left(side), halves.right);
            // A split that leaves the two medians equal gains nothing. In a large node such splits rank below all
            // others, and the most even of them ranks first.
            const bool is_idle = left == right && source.n_rows() > SMALL_NODE;
            const f64 score = is_idle
                ? (f64)lesser(weight.left, weight.right) - (f64)(1ULL << (SUM_BITS + 2))
                : 0.0 - both_errors;
            const f64 gain = constraint.allows(left, right) ? score : no_gain();
            const f64 middle = (left + right) * 0.5;
            if (side) gains.of[1] = gain, gains.middle[1] = middle; else gains.of[0] = gain, gains.middle[0] = middle;
        }
        return gains;
    }
};
