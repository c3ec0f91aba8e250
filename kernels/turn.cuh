// What the searches of small.cu are given.
#pragma once
#include "monotonic.cuh"

// A thread's place in the search of a level.
struct Turn {
    Span node;  // Its threads, or this one alone if there is nothing to search.
    u32 row;
    u64 key;
    const Scale& scale;
    const i32* features;  // As drawn.
    Limits limits;
};
