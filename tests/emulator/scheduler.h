// What a running kernel shares with the scheduler.
#pragma once

namespace emu {

constexpr int WARP_SIZE = 32;
constexpr int MAX_THREADS = 1024;

using Word = unsigned long long;

struct Index {
    unsigned x, y, z;
};

// A place where threads meet. All that meet there must agree on all three fields.
enum Scope { EXIT, BLOCK_WIDE, WARP_WIDE, WARP_BARRIER };  // Only barriers order memory.
struct Site {
    const char* file;
    int line;
    Scope scope;
};

struct Running {
    Index thread, block, block_size, grid_size;
    // From the last meeting: each lane's value, and which lanes or how many threads gave non-zero.
    Word lanes[WARP_SIZE];
    unsigned ballot;
    int count;
};
extern Running running;

// Offer a value, and sleep until the whole warp or block has come.
void meet(const char* file, int line, Scope scope, Word value);
[[noreturn]] void fail(const char* format, ...);

}  // namespace emu
