// Sorting the rows of many small nodes by counting. CPU twin: cpu/split/ranks.py.
//
// Each thread has a row, and each node is a segment of threads. A thread counts the greater values in
// its node, which gives the last rank that its own value takes. Rows that tie count down from there:
//
//     key          7  3  7  5
//     greater      0  3  0  2
//     last rank    3  0  3  1      The two sevens take the ranks 3 and 2, in either order.
#pragma once
#include "common/keys.cuh"

// One row's keys of N features, aligned so that they load together.
template <i32 N> struct __align__(N * sizeof(Key) < 16 ? N * sizeof(Key) : 16) Keys {
    Key of[N];
};

// For each of N features, the last rank that is taken by a row with the same value as this thread's.
template <i32 N> struct LastRanks {
    u32 of[N];
};

// Rank this thread's row, whose keys are `own`, among the rows of its node. For each of N features, write the thread's
// number to rows[feature][rank], and return the last rank of its value. Ranks count from node.start, and `keys` is
// indexed by thread. `ties` must start as zeros. Afterwards byte k of ties[r] counts the rows whose value of feature k
// has the last rank r.
template <i32 N> DEVICE LastRanks<N> rank_row(
    const Keys<N>* keys, const Keys<N>& own, Span node, u8 (*rows)[BLOCK], u32* ties
) {
    u32 above[N] = {};
    const Keys<N>*next = keys + node.start, *stop = next + node.size();
    const auto count = [&](const Keys<N> other) {
#pragma unroll
        for (i32 k = 0; k < N; k++) above[k] = count_if_greater(above[k], other.of[k], own.of[k]);
    };
    if (node.size() & 1) count(*next++);
    if (node.size() & 2) count(next[0]), count(next[1]), next += 2;
#pragma unroll 1
    for (; next < stop; next += 4) count(next[0]), count(next[1]), count(next[2]), count(next[3]);
    LastRanks<N> last;
#pragma unroll
    for (i32 k = 0; k < N; k++) {
        last.of[k] = node.stop - 1 - above[k];
        rows[k][last.of[k] - (u8)(atomicAdd(ties + last.of[k], 1u << 8 * k) >> 8 * k)] = thread();
    }
    return last;
}
