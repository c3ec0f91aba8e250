// The gains of a node's splits between local bins, when errors are summed over several outputs. CPU twin:
// cpu/splitters/generic/outputs.py, operation for operation.
//
// `column` numbers the sums that a row adds to. There is one for each output in regression, and one for each class of
// each output in classification.
#pragma once
#include "splitters/generic/bin_terms.cuh"
#include "split/criteria.cuh"

// Turns a node's rows into fixed-point terms, and their sums into gains, for errors that are summed over outputs.
struct Scorer {
    static constexpr bool NEEDS_TARGET_RANGE = true;

    const f64* centre;                  // The targets of the node's first row.
    f64 unit, weight_scale, sum_scale;  // The fixed-point scale, which all outputs share.
    bool differs;                       // Whether any row's targets differ from `centre`.

    // Choose the scale of a node, from its first entry and the range of its targets.
    DEVICE Scorer(
        const GenericTargets& generic, const Weights& weights, const Scale& scale, const Entry& first,
        const TargetRange& range
    )
        : centre(targets_of(generic, first)), differs(range.farthest != 0) {
        const bool is_counted = !weights.by_row && !weights.by_class;
        unit = scale_for(unordered(STATISTIC == OF_DEVIANCE ? range.highest : range.farthest), 0);
        weight_scale = is_counted ? 1.0 : scale.weight_scale * power_of_two(OUTPUT_SUM_BITS - SUM_BITS);
        sum_scale = is_counted ? power_of_two(OUTPUT_SUM_BITS - bit_length(range.n_draws)) : 1.0;
    }

    DEVICE static const f64* targets_of(const GenericTargets& generic, const Entry& entry) {
        return generic.targets + entry.row * generic.n_outputs;
    }

    // Return the TargetRange of one entry, in a node whose first entry is `first`.
    DEVICE static TargetRange range_of(const GenericTargets& generic, const Entry& first, const Entry& entry) {
        const f64 *targets = targets_of(generic, entry), *centre = targets_of(generic, first);
        TargetRange range = {0, 0, entry.count};
        for (i32 k = 0; k < generic.n_outputs; k++) {
            range = range + TargetRange{__double_as_longlong(targets[k] - centre[k]) & MAX_KEY, ordered(targets[k]), 0};
        }
        return range;
    }

    // Return a row's weight in fixed point, which is at least 1.
    DEVICE i64 weight_term(const Row& row) const { return greater<i64>(1, __double2ll_rn(row.weight * weight_scale)); }

    // Return what a row adds to sum number `column`, in fixed point: its weighted target, or for a class, its weight if
    // it has that class and otherwise 0.
    DEVICE i64 sum_term(const GenericTargets& generic, i32 column, const Row& row) const {
        const f64* targets = targets_of(generic, row.entry);
        if (generic.output_of) return targets[generic.output_of[column]] == column ? weight_term(row) : 0;
        const f64 target = STATISTIC == OF_DEVIANCE ? targets[column] : targets[column] - centre[column];
        const i64 rounded = __double2ll_rn((f64)weight_term(row) * (target * unit) * sum_scale);
        // A positive Poisson target adds at least 1.
        return STATISTIC == OF_DEVIANCE ? greater<i64>(rounded, target > 0) : rounded;
    }

    // Return the gains of the splits after this thread's local bin, summed over the outputs. `is_split` has a bit for
    // each side of missing values that is to be scored. Several outputs take no constraints. Whole block.
    template <class Source>
    DEVICE Gains gains(
        const Source& source, const GenericTargets& generic, const BinSums& weights, const Constraint&, u32 is_split
    ) const {
        const i32 shift = greater(0, bit_length(weights.total) - CLASS_BITS);
        const auto terms = [=](i64 left, i64 total) {
            return (f64)(Gain<ENTROPY>::term(left >> shift) + Gain<ENTROPY>::term((total - left) >> shift));
        };
        // A class that all rows have, or none, is left out. Under squared error the other terms are added in the CPU's
        // order, so that they round alike. They go to its four vector lanes in turn, starting at lane 1, and start
        // again at lane 0 where the CPU begins a new word of 64.
        f64 lanes[2][4] = {};
        i32 turn = 0, n_varying = generic.n_outputs;
        for (i32 column = 0; column < generic.n_columns; column++) {
            const BinSums sums = source.sums(FIRST_SUM_TERM + column);
            if ((column + 1) % 64 == 0) turn = -1;
            if (generic.output_of && sums.total == weights.total) n_varying--;
            if (generic.output_of && (sums.total == 0 || sums.total == weights.total)) continue;
            turn++;
#pragma unroll
            for (i32 side = 0; side < 2; side++) {
                if (!(is_split >> side & 1)) continue;
                const Side left = {(f64)weights.left(side), (f64)sums.left(side), 0.0};
                const Side right =
                    {(f64)(weights.total - weights.left(side)), (f64)(sums.total - sums.left(side)), 0.0};
                if (STATISTIC == OF_CLASSES) lanes[side][0] += terms(sums.left(side), sums.total);
                if (STATISTIC == OF_DEVIANCE) {
                    lanes[side][0] += Gain<POISSON>::of(left, right, {}) * greater((f64)sums.total, 1.0);
                }
                const f64 gap = left.sum * right.weight - right.sum * left.weight;
#pragma unroll
                for (i32 lane = 0; STATISTIC == OF_SUM && lane < 4; lane++) {
                    lanes[side][lane] += lane == (turn & 3) ? gap * gap : 0.0;
                }
            }
        }
        Gains gains = {};
#pragma unroll
        for (i32 side = 0; side < 2; side++) {
            if (!(is_split >> side & 1)) continue;
            const f64* own = lanes[side];
            const f64 product = (f64)weights.left(side) * (f64)(weights.total - weights.left(side));
            gains.of[side] = STATISTIC == OF_SUM ? ((own[0] + own[1]) + (own[2] + own[3])) / product : own[0];
            if (STATISTIC == OF_CLASSES) gains.of[side] -= (f64)n_varying * terms(weights.left(side), weights.total);
        }
        return gains;
    }
};
