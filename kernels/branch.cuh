// Where a cut's threshold lies, and which way missing values go. CPU twin: partition.py.
#pragma once
#include "common.cuh"

// `right_min` is MISSING_KEY if only missing values go right. `missing_left` is as in a Cut.
DEVICE Branch new_branch(i32 feature, i64 left_max, i64 right_min, i32 missing_left, i32 n_left, i32 n) {
    const f64 low = unordered(left_max), high = unordered(right_min);
    const f64 middle = low * 0.5 + high * 0.5;
    f64 threshold = unordered(ordered(low <= middle && middle < high ? middle : low));
    if (right_min == MISSING_KEY) threshold = unordered(INFINITY_KEY);
    return {threshold, (u32)(2 * feature + (missing_left < 0 ? n_left > n - n_left : missing_left)), 0};
}
