// A number for each bin, in shared memory. Threads add to any bin; then a warp scans the bins, a
// run of RUN for each lane.
#pragma once
#include "common/collective.cuh"

constexpr i32 RUN = N_BINS / 32;

struct __align__(16) Cells {
    u32 of[N_BINS];

    DEVICE u32 add(u32 bin, u32 value) { return atomicAdd(of + bin, value); }
};

// Only 32-bit atomics are native in shared memory, so these are two cells and a carry.
struct WideCells {
    Cells low, high;

    DEVICE void add(u32 bin, i64 value) {
        const u32 before = low.add(bin, (u32)value);
        high.add(bin, ((u64)value + before) >> 32);
    }

    DEVICE i64 at(u32 bin) const { return (i64)((u64)high.of[bin] << 32 | low.of[bin]); }
    DEVICE void set(u32 bin, i64 value) { low.of[bin] = (u32)value, high.of[bin] = (u32)(value >> 32); }
};

// Zero a struct of cells. Whole warp.
template <class T> DEVICE void clear(T& cells) {
    struct __align__(16) Chunk { u64 low, high; };
#pragma unroll
    for (i32 i = 0; i < (i32)(sizeof(T) / sizeof(Chunk)); i += 32) ((Chunk*)&cells)[i + lane()] = {};
}

// The sum over the lanes before this one; `total` gets the sum over the warp. Whole warp.
template <class T> DEVICE T sum_before(const T& own, T& total) {
    const T through = warp_scan(own, Sum()), before = from_lane(through, lane() - 1);
    total = from_lane(through, 31);
    return lane() ? before : T{};
}
