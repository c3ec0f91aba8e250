// An allocator for NumPy and Numba whose arrays end where a page that cannot be read begins.
//
//     | guard | unused ... size | data ................ | guard | unused ... size | data | guard |
//
// All arrays come from one reserved range of addresses, none of which is used twice. So a pointer
// to a freed array faults too, and an address tells whether an array is ours or an earlier one.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

// NumPy's PyDataMemAllocator.
struct NumpyAllocator {
    void* context;
    void* (*allocate)(void* context, size_t size);
    void* (*allocate_zeros)(void* context, size_t count, size_t item_size);
    void* (*resize)(void* context, void* data, size_t size);
    void (*release)(void* context, void* data, size_t size);
};

// NumPy's PyDataMem_Handler.
struct NumpyHandler {
    char name[127];
    uint8_t version;
    NumpyAllocator allocator;
};

// Numba's NRT_MemInfo_alloc_aligned.
using NumbaAllocate = void* (*)(size_t size, unsigned alignment);

// The start of Numba's NRT_api_functions.
struct NumbaApi {
    void* allocate;
    void* allocate_external;
    void* (*manage_memory)(void* data, void (*release)(void* data));
};

// Python's tracemalloc sees Numba's own arrays, and tests of memory need it to see ours too.
extern "C" int PyTraceMalloc_Track(unsigned domain, uintptr_t address, size_t size);
extern "C" int PyTraceMalloc_Untrack(unsigned domain, uintptr_t address);

namespace {

constexpr size_t RESERVED_BYTES = size_t{1} << 43;
constexpr size_t LARGEST_ARRAY = size_t{1} << 32;
// An array takes two of the 65,530 mappings that Linux allows a process by default.
constexpr long MOST_LIVE_ARRAYS = 25000;
constexpr int MAPPING = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

const size_t page_size = sysconf(_SC_PAGESIZE);
char* reserved;
std::atomic<size_t> bytes_used;
std::atomic<long> n_live, n_guarded, n_unguarded;
NumpyAllocator numpy;
NumbaAllocate numba_allocate;
const NumbaApi* numba;

// Returns the bytes of the whole pages that hold an array and the note of its size.
size_t mapped_bytes(size_t size) {
    return (size + sizeof(size_t) + page_size - 1) / page_size * page_size;
}

bool is_guarded(void* data) {
    return uintptr_t(data) - uintptr_t(reserved) < RESERVED_BYTES;
}

size_t size_of(void* data) {
    size_t size;
    memcpy(&size, static_cast<char*>(data) - sizeof size, sizeof size);
    return size;
}

// Returns zeroed memory that ends at a guard page, or null if a limit is reached. The size is a
// multiple of the size of an item, so the array is aligned to its items, and to no more.
void* allocate_guarded(size_t size) {
    if (size <= LARGEST_ARRAY && n_live < MOST_LIVE_ARRAYS) {
        size_t length = mapped_bytes(size);
        size_t end = bytes_used += page_size + length;
        bool fits = end < RESERVED_BYTES;
        if (fits && mprotect(reserved + end - length, length, PROT_READ | PROT_WRITE) == 0) {
            char* data = reserved + end - size;
            memcpy(data - sizeof size, &size, sizeof size);
            n_live++, n_guarded++;
            return data;
        }
    }
    n_unguarded++;
    return nullptr;
}

// Gives an array's pages back to the system, and leaves their addresses reserved.
void release_guarded(void* data) {
    size_t size = size_of(data), length = mapped_bytes(size);
    mmap(static_cast<char*>(data) + size - length, length, PROT_NONE, MAPPING | MAP_FIXED, -1, 0);
    n_live--;
}

void* allocate(void* context, size_t size) {
    void* data = allocate_guarded(size);
    return data ? data : numpy.allocate(context, size);
}

void* allocate_zeros(void* context, size_t count, size_t item_size) {
    void* data = allocate_guarded(count * item_size);
    return data ? data : numpy.allocate_zeros(context, count, item_size);
}

void* resize(void* context, void* data, size_t size) {
    if (!is_guarded(data)) return numpy.resize(context, data, size);
    void* moved = allocate(context, size);
    if (moved) {
        memcpy(moved, data, std::min(size, size_of(data)));
        release_guarded(data);
    }
    return moved;
}

void release(void* context, void* data, size_t size) {
    is_guarded(data) ? release_guarded(data) : numpy.release(context, data, size);
}

void release_for_numba(void* data) {
    PyTraceMalloc_Untrack(0, uintptr_t(data));
    release_guarded(data);
}

void* allocate_for_numba(size_t size, unsigned alignment) {
    void* data = allocate_guarded(size);
    if (!data) return numba_allocate(size, alignment);
    PyTraceMalloc_Track(0, uintptr_t(data), size);
    return numba->manage_memory(data, release_for_numba);
}

}  // namespace

// Takes over NumPy's handler. Returns the function that is to replace Numba's allocator, or null
// if the addresses cannot be reserved.
extern "C" NumbaAllocate install(NumpyHandler* handler, NumbaAllocate original, const NumbaApi* api) {
    void* range = mmap(nullptr, RESERVED_BYTES, PROT_NONE, MAPPING, -1, 0);
    if (range == MAP_FAILED) return nullptr;
    reserved = static_cast<char*>(range);
    numpy = handler->allocator, numba_allocate = original, numba = api;
    handler->allocator = {numpy.context, allocate, allocate_zeros, resize, release};
    return allocate_for_numba;
}

extern "C" long count_guarded() { return n_guarded; }

extern "C" long count_unguarded() { return n_unguarded; }
