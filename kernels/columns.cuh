// The gains of a node's cuts between codes, for a sum of errors over columns. CPU twin: columns.py,
// operation for operation. A column is an output, or for classes, a class.
#pragma once
#include "coders.cuh"
#include "criteria.cuh"

struct Scorer {
    const f64* centre;
    f64 unit, weight_scale, sum_scale;
    bool differs;

    // Whole block.
    DEVICE Scorer(const Place& place, const Coding& coding) : centre(targets_of(place, coding, 0)) {
        Extremes most = {0, 0, 0};  // The bits of the farthest target and of the highest.
        i64 n_draws = 0;
        for (i64 i = thread(); i < place.n; i += BLOCK) {
            const f64* targets = targets_of(place, coding, (i32)i);
            n_draws += place.entry((i32)i).count;
            for (i32 k = 0; k < coding.n_outputs; k++) {
                most = most + Extremes{0, __double_as_longlong(targets[k] - centre[k]) & MAX_KEY, ordered(targets[k])};
            }
        }
        most = block_reduce(most, Sum()), n_draws = block_reduce(n_draws, Sum());
        const bool is_counted = !place.sample.weights.by_row && !place.sample.weights.by_class;
        unit = room_for(unordered(STATISTIC == OF_DEVIANCE ? most.heaviest : most.high), 0);
        weight_scale = is_counted ? 1.0 : place.node.scale.weight_scale * power_of_two(COLUMN_BITS - SUM_BITS);
        sum_scale = is_counted ? power_of_two(COLUMN_BITS - bit_length(n_draws)) : 1.0;
        differs = most.high != 0;
    }

    DEVICE static const f64* targets_of(const Place& place, const Coding& coding, i32 i) {
        return coding.targets + place.entry(i).row * coding.n_outputs;
    }

    DEVICE i64 steps(const Place& place, i32 i) const {
        return greater<i64>(1, __double2ll_rn(place.weight(place.entry(i)) * weight_scale));
    }

    DEVICE i64 share(const Place& place, const Coding& coding, i32 column, i32 i) const {
        const f64* targets = targets_of(place, coding, i);
        if (coding.output_of) return targets[coding.output_of[column]] == column ? steps(place, i) : 0;
        const f64 target = STATISTIC == OF_DEVIANCE ? targets[column] : targets[column] - centre[column];
        const i64 rounded = __double2ll_rn((f64)steps(place, i) * (target * unit) * sum_scale);
        return STATISTIC == OF_DEVIANCE ? greater<i64>(rounded, target > 0) : rounded;  // A positive count stays so.
    }

    DEVICE i64 level_sum(const Place& place, const Coding& coding, i32 i) const {
        return share(place, coding, coding.n_columns - 1, i);
    }

    // Of the only output, or the share of the second class, from the sum of the last column.
    DEVICE f64 mean_of(const Coding& coding, i64 sum, i64 weight) const {
        const f64 steps = (f64)sum / (f64)weight;
        return coding.output_of ? steps : (STATISTIC == OF_DEVIANCE ? 0.0 : centre[0]) + steps / sum_scale / unit;
    }

    // `is_cut` has a bit for each side of missing values that is to be scored. Whole block.
    DEVICE Gains gains(const Place& place, const Coding& coding, const Coder& coder, const ByCode& weights, const Order& order, u32 is_cut) const {
        const auto code_of = [&](i32 i) { return coder.code(place, i); };
        const i32 shift = greater(0, bit_length(weights.total) - CLASS_BITS);
        const auto terms = [=](i64 left, i64 total) {
            return (f64)(Gain<ENTROPY>::term(left >> shift) + Gain<ENTROPY>::term((total - left) >> shift));
        };
        // A class that all rows have, or none, is left out. Under squared error, the others add to
        // the CPU's lanes in turn: the first to lane 1, and each word of 64 from lane 0 again.
        f64 lanes[2][4] = {};
        ByCode sums = {};
        i32 turn = 0, n_varying = coding.n_outputs;
        for (i32 column = 0; column < coding.n_columns; column++) {
            sums = sum_by_code(place.n, code_of, [&](i32 i) { return share(place, coding, column, i); });
            if ((column + 1) % 64 == 0) turn = -1;
            if (coding.output_of && sums.total == weights.total) n_varying--;
            if (coding.output_of && (sums.total == 0 || sums.total == weights.total)) continue;
            turn++;
#pragma unroll
            for (i32 side = 0; side < 2; side++) {
                if (!(is_cut >> side & 1)) continue;
                const Side left = {(f64)weights.left(side), (f64)sums.left(side), 0.0};
                const Side right = {(f64)(weights.total - weights.left(side)), (f64)(sums.total - sums.left(side)), 0.0};
                if (STATISTIC == OF_CLASSES) lanes[side][0] += terms(sums.left(side), sums.total);
                if (STATISTIC == OF_DEVIANCE) {
                    lanes[side][0] += Gain<POISSON>::of(left, right, {}) * greater((f64)sums.total, 1.0);
                }
                const f64 gap = left.sum * right.weight - right.sum * left.weight;
#pragma unroll
                for (i32 lane = 0; STATISTIC == OF_SUM && lane < 4; lane++) {
                    if (lane == turn % 4) lanes[side][lane] += gap * gap;
                }
            }
        }
        Gains gains = {};
#pragma unroll
        for (i32 side = 0; side < 2; side++) {
            if (!(is_cut >> side & 1)) continue;
            const f64* own = lanes[side];
            const f64 product = (f64)weights.left(side) * (f64)(weights.total - weights.left(side));
            gains.of[side] = STATISTIC == OF_SUM ? ((own[0] + own[1]) + (own[2] + own[3])) / product : own[0];
            if (STATISTIC == OF_CLASSES) gains.of[side] -= (f64)n_varying * terms(weights.left(side), weights.total);
            if (order.sign == 0) continue;
            const f64 left = mean_of(coding, sums.left(side), weights.left(side));
            const f64 right = mean_of(coding, sums.total - sums.left(side), weights.total - weights.left(side));
            gains.middle[side] = (left + right) * 0.5;
            if (!order.allows(left, right)) gains.of[side] = no_gain();
        }
        return gains;
    }
};
