// What the scheduler tells the race detector.
#pragma once
#include <cstddef>

namespace emu::races {

// Forget all accesses, and watch no memory.
void start_launch();
void watch(const char* start, size_t size, bool is_shared);

void start_block();
void pass_barrier();
void pass_warp_barrier(unsigned warp);

// The access that the last failure was found at.
extern void* instruction;

}  // namespace emu::races
