// How a tree's gradients and hessians become integers. CPU twin: cpu/boost/rounding.py, which gives the reasons.
#pragma once
#include "boost/tree.cuh"
#include "split/statistics.cuh"

// Return the bits of a number's magnitude. They sort as magnitudes do, and NaN comes last.
DEVICE u64 magnitude_bits(f64 value) { return __double_as_longlong(value) & MAX_KEY; }
DEVICE bool is_finite(u64 magnitude) { return magnitude < (u64)INFINITY_KEY; }

// Return whether the typical row is within `bits` bits of the largest.
DEVICE bool is_within(const Magnitudes& sizes, i32 bits) {
    const i64 least = (i64)(sizes.top >> LOG_SHIFT) - bits * (1LL << (52 - LOG_SHIFT));
    return (i64)sizes.n_nonzero * least <= (i64)sizes.log_sum;
}

// Return the factor that turns a ratio of sums into one of floats, given the scales of gradients and hessians.
DEVICE f64 ratio_of(f64 gradient_scale, f64 hessian_scale) {
    return lesser(hessian_scale / gradient_scale, MOST_RATIO);
}

// Return the scales of a tree whose gradients have been measured. The fields from `l2` to `noise` are left at zero.
DEVICE TreeScales scales_of(const BoostingRules& rules, const Magnitudes& gradients, const Magnitudes& hessians) {
    TreeScales scales = {};
    scales.has_diverged = !is_finite(greater(gradients.top, hessians.top));
    if (scales.has_diverged) return scales;
    const f64 top_gradient = greater(__longlong_as_double(gradients.top), LEAST_TOP);
    const f64 top_hessian = greater(__longlong_as_double(hessians.top), LEAST_TOP);
    scales.gradient = scales.wide_gradient = scale_for(top_gradient, rules.wide_bits);
    scales.hessian = scales.wide_hessian = scale_for(top_hessian, rules.wide_bits);
    scales.is_narrow = rules.may_narrow && is_within(gradients, NARROW_SPREAD) && is_within(hessians, NARROW_SPREAD);
    if (scales.is_narrow) {
        scales.gradient = NARROW_GRADIENT / top_gradient, scales.hessian = NARROW_HESSIAN / top_hessian;
    } else if (is_within(hessians, rules.packed_bits - SPARE_BITS)) {
        scales.hessian = scale_for(top_hessian, rules.packed_bits);
    }
    return scales;
}

// Return the bits by which a wide gradient is shifted right before it is squared.
DEVICE i32 square_shift(const BoostingRules& rules, const TreeScales& scales) {
    return scales.is_narrow ? 0 : rules.wide_bits - 15;
}

// Return a row's weight as an integer, which is at least 1.
DEVICE i64 wide_weight(const BoostingRules& rules, f64 weight) {
    return greater(__double2ll_rn(weight * power_of_two(rules.wide_bits - 1)), 1LL);
}
