// What grow/small.cu passes to the two searches of small nodes, the exact one and the random one.
#pragma once
#include "split/monotonic.cuh"

// One thread's row, and what the search needs to know of the small node that the row is in.
struct RowInNode {
    Span node;  // The node's threads, or this one alone if there is nothing to search.
    u32 row;    // The row's index in the table.
    u64 key;    // The node's random key.
    const Scale& scale;
    const i32* features;  // The node's features, by position in its draw.
    Limits limits;
};
