// Finds data races, whichever schedule was drawn.
//
// Kernels built with -fsanitize=thread call a hook at each access, and these hooks stand in for
// ThreadSanitizer's own. Two threads race if they touch the same device or shared memory in one
// launch, one of them writes, and no barrier lies between them: only __syncthreads orders a block,
// only __syncwarp a warp, and nothing orders two blocks. Atomic and volatile accesses do not race
// with each other.
//
// Memory is watched by word for accesses of four bytes or more, and by byte for smaller ones, so a
// race between one of each kind goes unseen.
#include "races.h"

#include <cstdint>
#include <map>
#include <memory>

#include "scheduler.h"

namespace emu::races {

void* instruction;

namespace {

struct Access {
    Word time : 53;  // 0 for none
    Word thread : 10;
    Word is_atomic : 1;
};

// Of one word or byte. One read is enough, if a plain read is never replaced by one beside it.
struct History {
    Access write, read;
};

constexpr size_t PAGE = 1024;  // Histories are allocated this many at a time, when first touched.

struct Region {
    uintptr_t start, stop;
    bool is_shared;
    std::unique_ptr<std::unique_ptr<History[]>[]> pages[2];  // By byte, and by word.

    History& history(uintptr_t address, bool by_word) {
        auto& table = pages[by_word];
        if (!table) table.reset(new std::unique_ptr<History[]>[(stop - start) / PAGE + 1]);
        const size_t index = (address - start) >> 2 * by_word;
        if (!table[index / PAGE]) table[index / PAGE].reset(new History[PAGE]());
        return table[index / PAGE][index % PAGE];
    }
};

std::map<uintptr_t, Region> regions;
Region* recent[64];

// The clock ticks at each event below. An access at an earlier time came before the event.
Word now = 1, block_start, barrier, warp_barrier[MAX_THREADS / WARP_SIZE];

Region* region_of(uintptr_t address) {
    Region*& guess = recent[address >> 8 & 63];
    if (guess && address - guess->start < guess->stop - guess->start) return guess;
    auto after = regions.upper_bound(address);
    if (after == regions.begin() || address >= (--after)->second.stop) return nullptr;
    return guess = &after->second;
}

bool is_unordered(const Access& earlier, bool is_shared) {
    if (earlier.time < block_start) return earlier.time && !is_shared;
    const unsigned thread = running.thread.x, warp = thread / WARP_SIZE;
    if (earlier.time < barrier || earlier.thread == thread) return false;
    return earlier.thread / WARP_SIZE != warp || earlier.time >= warp_barrier[warp];
}

[[noreturn]] void report(const Access& earlier, const char* its, const char* ours, void* caller) {
    instruction = static_cast<char*>(caller) - 1;
    fail("data race: a %s meets a %s by thread %u of %s block", ours, its, unsigned(earlier.thread),
         earlier.time < block_start ? "another" : "the same");
}

inline void touch(void* pointer, size_t size, bool is_write, bool is_atomic, void* caller) {
    const uintptr_t first = uintptr_t(pointer);
    if (first - uintptr_t(__builtin_frame_address(0)) < 1 << 16) return;  // The thread's own stack.
    Region* region = region_of(first);
    if (!region) return;
    const Access access = {now, running.thread.x, is_atomic};
    const auto clashes = [&](const Access& earlier) {
        return !(is_atomic && earlier.is_atomic) && is_unordered(earlier, region->is_shared);
    };
    const bool by_word = size >= 4;
    for (uintptr_t at = first; at < first + size && at < region->stop; at += by_word ? 4 : 1) {
        History& history = region->history(at, by_word);
        if (clashes(history.write)) report(history.write, "write", is_write ? "write" : "read", caller);
        if (is_write && clashes(history.read)) report(history.read, "read", "write", caller);
        Access& kept = is_write ? history.write : history.read;
        const bool is_kept = kept.is_atomic <= is_atomic && is_unordered(kept, region->is_shared);
        if (!is_kept) kept = access;
    }
}

}  // namespace

void start_launch() {
    regions.clear();
    for (Region*& region : recent) region = nullptr;
    instruction = nullptr;
}

void watch(const char* start, size_t size, bool is_shared) {
    regions[uintptr_t(start)] = {uintptr_t(start), uintptr_t(start) + size, is_shared, {}};
}

void start_block() { block_start = barrier = ++now; }
void pass_barrier() { barrier = ++now; }
void pass_warp_barrier(unsigned warp) { warp_barrier[warp] = ++now; }

#define HOOK(name, size, is_write, is_atomic) \
    extern "C" void name(void* at) { touch(at, size, is_write, is_atomic, __builtin_return_address(0)); }
#define HOOKS(size)                                     \
    HOOK(__tsan_read##size, size, false, false)         \
    HOOK(__tsan_write##size, size, true, false)         \
    HOOK(__tsan_volatile_read##size, size, false, true) \
    HOOK(__tsan_volatile_write##size, size, true, true)
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

extern "C" void __tsan_read_range(void* at, size_t size) {
    touch(at, size, false, false, __builtin_return_address(0));
}
extern "C" void __tsan_write_range(void* at, size_t size) {
    touch(at, size, true, false, __builtin_return_address(0));
}
extern "C" void __tsan_init() {}

}  // namespace emu::races
