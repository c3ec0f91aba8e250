// The gains of a node's cuts between codes under absolute error, exactly. CPU twin: medians.py.
//
// A node's rows are in the order of their targets. They pass through shared memory, and each thread
// follows them for its own cuts, until each side has reached half of its weight, and all rows that tie there.
#pragma once
#include "coders.cuh"
#include "criteria.cuh"

struct Half {
    i64 weight, sum;  // Of the side.
    i64 weight_through, sum_through;
    f64 median;

    DEVICE void take(bool is_own, i64 its_weight, i64 its_sum, f64 target) {
        const bool is_through = 2 * weight_through < weight || target == median;
        if (is_own && is_through) weight_through += its_weight, sum_through += its_sum, median = target;
    }

    DEVICE f64 error(const Scale& scale) const {
        return (f64)(sum - 2 * sum_through) + (f64)(2 * weight_through - weight) * ((median - scale.centre) * scale.unit);
    }
};

struct Scorer {
    f64 weight_scale;
    bool differs;

    DEVICE Scorer(const Place& place, const Coding&) : weight_scale(place.node.scale.weight_scale), differs(true) {}

    DEVICE static Moments moments(const Place& place, i32 i) {
        return moments_of(place.entry(i), place.weight(place.entry(i)), place.node.scale);
    }

    DEVICE i64 steps(const Place& place, i32 i) const { return moments(place, i).weight; }
    DEVICE i64 level_sum(const Place& place, const Coding&, i32 i) const { return moments(place, i).sum; }

    // `is_cut` has a bit for each side of missing values that is to be scored. Whole block.
    DEVICE Gains gains(const Place& place, const Coding&, const Coder& coder, const ByCode& weights, const Order& order, u32 is_cut) const {
        __shared__ i64 row_weights[BLOCK], row_sums[BLOCK];
        __shared__ f64 targets[BLOCK];
        __shared__ u8 codes[BLOCK];
        const auto code_of = [&](i32 i) { return coder.code(place, i); };
        const ByCode sums = sum_by_code(place.n, code_of, [&](i32 i) { return moments(place, i).sum; });
        Gains gains = {};
#pragma unroll 1
        for (i32 side = 0; side <= (weights.missing != 0); side++) {
            Half left = {weights.left(side), sums.left(side)}, right = {weights.total - left.weight, sums.total - left.sum};
            for (i64 first = 0; first < place.n; first += BLOCK) {
                const i32 n = (i32)lesser<i64>(BLOCK, place.n - first), i = (i32)first + lesser(thread(), n - 1);
                const Moments own = moments(place, i);
                row_weights[thread()] = own.weight, row_sums[thread()] = own.sum, codes[thread()] = code_of(i);
                targets[thread()] = place.entry(i).y;
                __syncthreads();
                for (i32 j = 0; is_cut >> side & 1 && j < n; j++) {
                    const bool is_left = codes[j] == MISSING_BIN ? side : codes[j] <= thread();
                    left.take(is_left, row_weights[j], row_sums[j], targets[j]);
                    right.take(!is_left, row_weights[j], row_sums[j], targets[j]);
                }
                __syncthreads();
            }
            const f64 error = left.error(place.node.scale) + right.error(place.node.scale);
            // A cut that leaves the medians equal gains nothing. In a large node such cuts come last, the most even first.
            const bool is_idle = left.median == right.median && place.n > SMALL_NODE;
            const f64 score = is_idle ? (f64)lesser(left.weight, right.weight) - (f64)(1ULL << (SUM_BITS + 2)) : 0.0 - error;
            const f64 gain = order.allows(left.median, right.median) ? score : no_gain();
            const f64 middle = (left.median + right.median) * 0.5;
            if (side) gains.of[1] = gain, gains.middle[1] = middle; else gains.of[0] = gain, gains.middle[0] = middle;
        }
        return gains;
    }
};
