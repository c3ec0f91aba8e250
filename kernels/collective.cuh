// Reductions and scans over a warp or a block. Every thread of it must make the call.
#pragma once
#include "common.cuh"

constexpr u32 ALL_LANES = 0xFFFFFFFFu;
constexpr i32 N_WARPS = BLOCK / 32;

DEVICE i32 lane() { return threadIdx.x % 32; }
DEVICE i32 warp() { return threadIdx.x / 32; }

struct Sum { DEVICE i64 operator()(i64 a, i64 b) const { return a + b; } };
struct Least { DEVICE i64 operator()(i64 a, i64 b) const { return lesser(a, b); } };
struct Most { DEVICE i64 operator()(i64 a, i64 b) const { return greater(a, b); } };

template <class Op> DEVICE i64 warp_reduce(i64 value, Op op) {
    for (i32 step = 16; step; step /= 2) value = op(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

template <class Op> DEVICE i64 block_reduce(i64 value, Op op) {
    __shared__ i64 partial[N_WARPS];
    value = warp_reduce(value, op);
    if (lane() == 0) partial[warp()] = value;
    __syncthreads();
    value = partial[0];
    for (i32 i = 1; i < N_WARPS; i++) value = op(value, partial[i]);
    __syncthreads();
    return value;
}

// N int64 words that add element by element.
template <i32 N> struct __align__(16) Words {
    i64 word[N];

    DEVICE void operator+=(const Words& other) {
#pragma unroll
        for (i32 i = 0; i < N; i++) word[i] += other.word[i];
    }
};

// The sum over this thread and those before it; `total` gets the sum over the block.
template <i32 N> DEVICE Words<N> block_scan(Words<N> value, Words<N>& total) {
    __shared__ Words<N> partial[N_WARPS];
    for (i32 step = 1; step < 32; step *= 2) {
#pragma unroll
        for (i32 i = 0; i < N; i++) {
            const i64 earlier = __shfl_up_sync(ALL_LANES, value.word[i], step);
            if (lane() >= step) value.word[i] += earlier;
        }
    }
    if (lane() == 31) partial[warp()] = value;
    __syncthreads();
    total = {};
#pragma unroll 1
    for (i32 i = 0; i < N_WARPS; i++) {
        if (i == warp()) value += total;
        total += partial[i];
    }
    __syncthreads();
    return value;
}

// Which threads pass true: a bit for each, in shared memory until the next call.
DEVICE const u32* block_ballot(bool flag) {
    __shared__ u32 ballots[N_WARPS];
    const u32 ballot = __ballot_sync(ALL_LANES, flag);
    __syncthreads();
    if (lane() == 0) ballots[warp()] = ballot;
    __syncthreads();
    return ballots;
}

// How many bits are set before bit `stop`.
DEVICE i32 count_bits(const u32* ballots, i32 stop) {
    i32 count = stop % 32 ? __popc(ballots[stop / 32] << (32 - stop % 32)) : 0;
    for (i32 i = 0; i < stop / 32; i++) count += __popc(ballots[i]);
    return count;
}

// The first set bit from `start` on, or BLOCK.
DEVICE i32 next_bit(const u32* ballots, i32 start) {
    for (; start < BLOCK; start = start / 32 * 32 + 32) {
        const u32 rest = ballots[start / 32] >> start % 32;
        if (rest) return start + __ffs(rest) - 1;
    }
    return BLOCK;
}
