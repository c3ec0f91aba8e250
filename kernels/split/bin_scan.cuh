// The scan of one histogram by one warp, for any statistic and any score. CPU twin: cpu/split/candidates.py.
//
// Each lane takes RUN consecutive bins. The lanes total their bins, and a scan over the warp tells each what lies
// before its own. Each lane then walks its bins, and scores the split after each one that has rows. With runs of three
// bins, and only counts:
//
//     lane             0       | 1       | 2
//     rows in bin      2  0  1 | 0  4  1 | 3  0  0
//     before           0       | 3       | 8
//     rows on left     2  .  3 | .  7  8 | .  .  .      The bin that reaches all 11 rows has no split after it.
//
// A statistic T has a `count` of rows, + and `each`. A histogram is given as a function `at(bin)` that returns a T.
#pragma once
#include "common/bin_sums.cuh"
#include "split/criteria.cuh"

// What a lane needs to know of a histogram to score the splits in its own run of bins. A whole warp constructs it.
template <class T> struct BinPrefix {
    T before, total;  // The statistics of the bins before this lane's run, and of all bins.
    u32 occupied;     // A bit for each bin of the run that has rows, the missing bin aside.
    u32 lanes;        // A bit for each lane that has such a bin.
    u32 after;        // The first such bin of a later lane, or MISSING_WIDE_BIN if there is none.

    template <class At> DEVICE explicit BinPrefix(At at) : occupied(0) {
        T run = {};
#pragma unroll
        for (i32 j = 0; j < RUN; j++) {
            const T stat = at(lane() * RUN + j);
            run = run + stat, occupied |= (u32)(stat.count != 0) << j;
        }
        before = sum_before(run, total);
        if (lane() == 31) occupied &= ~(1u << (RUN - 1));
        lanes = __ballot_sync(ALL_LANES, occupied);
        const u32 later = lanes >> lane() >> 1, found = from_lane(first_bin(), lane() + __ffs(later));
        after = later ? found : MISSING_WIDE_BIN;
    }

    // Return the first bin of this lane's run that has rows.
    DEVICE u32 first_bin() const { return lane() * RUN + __ffs(occupied) - 1; }
    // Return whether all present values lie in a single bin, and that bin is this lane's.
    DEVICE bool has_only_bin() const { return __popc(lanes) == 1 && __popc(occupied) == 1; }

    // Return the first bin with rows after the j-th of this lane's run, or MISSING_WIDE_BIN if there is none.
    DEVICE u32 next_bin(i32 j) const {
        const u32 rest = occupied >> j >> 1;
        return rest ? lane() * RUN + j + __ffs(rest) : after;
    }
};

// A split after the j-th bin of a lane's run. `side` is 1 if missing values go left, and otherwise 0.
template <class T> struct BinSplit {
    f64 gain;
    T left;
    i32 j, side;
};

// Return a histogram's best split in one lane, and a gain of no_gain() in the others. `missing` is at(MISSING_BIN), and
// `score(left, j, side)` returns the gain of a split. Of equal gains the lowest bin wins, and then missing values on
// the right. Whole warp.
template <class T, class At, class Score>
DEVICE BinSplit<T> best_bin_split(const BinPrefix<T>& prefix, const T& missing, At at, Score score) {
    f64 top = no_gain();
    i32 top_index = 0;  // The best split so far, as 2 * j + side.
#pragma unroll 1
    for (i32 side = 0; side <= (missing.count != 0); side++) {
        T left = side ? prefix.before + missing : prefix.before;
#pragma unroll 1
        for (i32 first = 0; first < RUN; first += 4) {
            T four[4];  // Read together, since that takes a quarter of the loads.
#pragma unroll
            for (i32 i = 0; i < 4; i++) four[i] = at(lane() * RUN + first + i);
#pragma unroll
            for (i32 i = 0; i < 4; i++) {
                const i32 j = first + i, index = 2 * j + side;
                left = left + four[i];
                if (!(prefix.occupied >> j & 1) || left.count == prefix.total.count) continue;
                const f64 here = score(left, j, side);
                if (index < top_index ? here >= top : here > top) top = here, top_index = index;
            }
        }
    }

    const i64 key = ordered(top);  // Of lanes with equal gains the first wins, since it has the lowest threshold.
    const u32 winners = __ballot_sync(ALL_LANES, key == warp_reduce(key, Most()));
    if (lane() != __ffs(winners) - 1 || top == no_gain()) return {no_gain(), {}, 0, 0};
    T left = top_index % 2 ? prefix.before + missing : prefix.before;
#pragma unroll 1
    for (i32 j = 0; j <= top_index / 2; j++) left = left + at(lane() * RUN + j);
    return {top, left, top_index / 2, top_index % 2};
}
