// What the searches of grow/small.cu are given.
#pragma once
#include "split/monotonic.cuh"

// A thread's place in the search of a level.
struct RowInNode {
    Span node;  // Its threads, or this one alone if there is nothing to search.
    u32 row;
    u64 key;
    const Scale& scale;
    const i32* features;  // As drawn.
    Limits limits;
};
