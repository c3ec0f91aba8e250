// One integer sum for each bin, in shared memory. Any thread may add to any bin. A warp then scans the bins, and each
// of its lanes takes RUN consecutive ones.
#pragma once
#include "common/collective.cuh"

constexpr i32 RUN = N_BINS / 32;

// A 32-bit sum for each bin.
struct __align__(16) BinWords {
    u32 of[N_BINS];

    // Add `value` to a bin atomically, and return the bin's sum from before.
    DEVICE u32 add(u32 bin, u32 value) { return atomicAdd(of + bin, value); }
};

// A 64-bit sum for each bin. Only 32-bit atomics are native in shared memory, so a sum is two words, and the carry out
// of the low word is added to the high one.
struct WideBinWords {
    BinWords low, high;

    DEVICE void add(u32 bin, i64 value) {
        const u32 before = low.add(bin, (u32)value);
        high.add(bin, ((u64)value + before) >> 32);
    }

    DEVICE i64 at(u32 bin) const { return (i64)((u64)high.of[bin] << 32 | low.of[bin]); }
    DEVICE void set(u32 bin, i64 value) { low.of[bin] = (u32)value, high.of[bin] = (u32)(value >> 32); }
};

// Set a struct of per-bin sums to zero. Its size must be a multiple of 512 bytes. Whole warp.
template <class T> DEVICE void clear(T& sums) {
    struct __align__(16) Words { u64 low, high; };
#pragma unroll
    for (i32 i = 0; i < (i32)(sizeof(T) / sizeof(Words)); i += 32) ((Words*)&sums)[i + lane()] = {};
}

// Return the sum of `own` over the lanes before this one, and set `total` to the sum over all lanes. Whole warp.
template <class T> DEVICE T sum_before(const T& own, T& total) {
    const T through = warp_scan(own, Sum()), before = from_lane(through, lane() - 1);
    total = from_lane(through, 31);
    return lane() ? before : T{};
}
