// Reductions and scans over a warp, a block, or the segments of a block. Every thread of the warp or block must make
// the call. Operations must be commutative.
#pragma once
#include "common/common.cuh"

constexpr u32 ALL_LANES = 0xFFFFFFFFu;

DEVICE i32 lane() { return threadIdx.x % 32; }
DEVICE i32 warp() { return threadIdx.x / 32; }

// The operations `op` that reductions and scans take. A struct defines + or < to be used with them.
struct Sum { template <class T> DEVICE T operator()(const T& a, const T& b) const { return a + b; } };
struct Least { template <class T> DEVICE T operator()(const T& a, const T& b) const { return lesser(a, b); } };
struct Most { template <class T> DEVICE T operator()(const T& a, const T& b) const { return greater(a, b); } };

// Return `value` with the function `move` applied to each number in it. Warp shuffles move only single numbers, so a
// struct that is passed between lanes overloads `each` to list its fields.
template <class T, class Move> DEVICE T each(const T& value, Move move) { return move(value); }

// Return the `value` that lane number `source` passes. Whole warp.
template <class T> DEVICE T from_lane(const T& value, i32 source) {
    return each(value, [=](auto number) { return __shfl_sync(ALL_LANES, number, source); });
}

// Return, in every lane, the values of all lanes combined by `op`. Whole warp.
template <class T, class Op> DEVICE T warp_reduce(T value, Op op) {
#pragma unroll
    for (i32 step = 16; step; step /= 2) {
        value = op(value, each(value, [=](auto number) { return __shfl_xor_sync(ALL_LANES, number, step); }));
    }
    return value;
}

// Return the values of the lanes from `first` up to and including this one, combined by `op`. Whole warp.
template <class T, class Op> DEVICE T warp_scan(T value, Op op, i32 first = 0) {
#pragma unroll
    for (i32 step = 1; step < 32; step *= 2) {
        const T earlier = each(value, [=](auto number) { return __shfl_up_sync(ALL_LANES, number, step); });
        if (lane() - first >= step) value = op(value, earlier);
    }
    return value;
}

// Return, in every thread, the values of all threads combined by `op`. Whole block.
template <class T, class Op> DEVICE T block_reduce(T value, Op op) {
    __shared__ T partial[N_WARPS];
    value = warp_reduce(value, op);
    if (lane() == 0) partial[warp()] = value;
    __syncthreads();
    value = partial[0];
    for (i32 i = 1; i < N_WARPS; i++) value = op(value, partial[i]);
    __syncthreads();
    return value;
}

// Return the sum of `value` over this thread and those before it, and set `total` to the sum over all. Whole block.
template <class T> DEVICE T block_scan(T value, T& total) {
    __shared__ T partial[N_WARPS];
    value = warp_scan(value, Sum());
    if (lane() == 31) partial[warp()] = value;
    __syncthreads();
    total = {};
#pragma unroll 1
    for (i32 i = 0; i < N_WARPS; i++) {
        if (i == warp()) value = value + total;
        total = total + partial[i];
    }
    __syncthreads();
    return value;
}

// A *segment* is a range of consecutive threads that are reduced or scanned together, such as those that hold the rows
// of one small node. All of its threads pass the same range.
//
//     thread           0  1  2 | 3 | 4  5
//     value            3  1  4 | 1 | 5  9
//     segment_scan     3  4  8 | 1 | 5 14
//     segment_reduce   8  8  8 | 1 | 14 14
//
// Return the segment that holds only this thread. A thread with no work passes it, and a warp of such threads costs
// next to nothing.
DEVICE Span alone() { return {thread(), thread() + 1}; }

// Return the values of the segment's threads up to and including this one, combined by `op`. The caller puts a barrier
// between two calls. Whole block.
template <class T, class Op> DEVICE T segment_scan(T value, Op op, Span segment) {
    __shared__ T tails[N_WARPS];
    if (__any_sync(ALL_LANES, segment.size() > 1)) {
        value = warp_scan(value, op, greater(0, segment.start - 32 * warp()));
        if (lane() == 31) tails[warp()] = value;
    }
    __syncthreads();
#pragma unroll 1
    for (i32 i = (u32)segment.start / 32; i < warp(); i++) value = op(value, tails[i]);
    return value;
}

// Return the values of all threads of this thread's segment, combined by `op`. Whole block.
template <class T, class Op> DEVICE T segment_reduce(T value, Op op, Span segment) {
    __shared__ T heads[N_WARPS], tails[N_WARPS];  // The results of each warp's first and last segment.
    if (__any_sync(ALL_LANES, segment.size() > 1)) {
        value = warp_scan(value, op, greater(0, segment.start - 32 * warp()));
        value = from_lane(value, lesser(31, segment.stop - 1 - 32 * warp()));
        if (lane() == 0) heads[warp()] = value;
        if (lane() == 31) tails[warp()] = value;
    }
    __syncthreads();
    const i32 first = (u32)segment.start / 32, last = (u32)(segment.stop - 1) / 32;
    if (first < last) value = tails[first];
#pragma unroll 1
    for (i32 i = first + 1; i <= last; i++) value = op(value, heads[i]);
    __syncthreads();
    return value;
}

// Return a bit set in shared memory, in which bit t is the `flag` of thread t. The caller puts a barrier between its
// last use of the bits and the next call. Whole block.
DEVICE const u32* block_ballot(bool flag) {
    __shared__ u32 ballots[N_WARPS];
    const u32 ballot = __ballot_sync(ALL_LANES, flag);
    if (lane() == 0) ballots[warp()] = ballot;
    __syncthreads();
    return ballots;
}

// Return how many bits of `ballots` are set from span.start up to, but not including, span.stop.
DEVICE i32 count_bits(const u32* ballots, Span span) {
    const u32 start = span.start, stop = span.stop;
    i32 count = stop % 32 ? __popc(ballots[stop / 32] << (32 - stop % 32)) : 0;
#pragma unroll 1
    for (u32 i = start / 32; i < stop / 32; i++) count += __popc(ballots[i]);
    return start % 32 ? count - __popc(ballots[start / 32] << (32 - start % 32)) : count;
}

// Return the index of the first set bit of `ballots` at or after `start`, or BLOCK if there is none.
DEVICE i32 next_bit(const u32* ballots, u32 start) {
    for (; start < BLOCK; start = start / 32 * 32 + 32) {
        const u32 rest = ballots[start / 32] >> start % 32;
        if (rest) return start + __ffs(rest) - 1;
    }
    return BLOCK;
}

// Return the index of the last set bit of `ballots` at or before `last`. There must be one.
DEVICE i32 previous_bit(const u32* ballots, u32 last) {
    while (!(ballots[last / 32] << (31 - last % 32))) last = last / 32 * 32 - 1;
    return last - __clz(ballots[last / 32] << (31 - last % 32));
}
