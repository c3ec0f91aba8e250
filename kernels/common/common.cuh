// What every kernel uses: thread numbers, ordered keys, the hash, and reading the table.
//
// The scalar types, the constants, the records (Entry, Scale, Node, ...) and the structs that kernels take (Matrix,
// Rules, ...) are put in front of each source. They are generated from layout.py and structs.py in
// gpuforest/backends/cuda/runtime/. Every block has BLOCK threads.
//
// In all of kernels/, a comment that ends in "Whole block" or "Whole warp" says that every thread of the block or
// warp must make the call. "Grid: a * b" means one block for each pair of an a and a b. A "CPU twin" is the Python
// file that computes the same bits; cpu/ stands for gpuforest/backends/cpu/.
#pragma once

// MIN_BLOCKS is the number of blocks that a multiprocessor should hold at once. Two allow a thread 128 registers, and
// three allow 80. A source asks for three where that spills no register to memory.
#ifndef MIN_BLOCKS
#define MIN_BLOCKS 2
#endif
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK, MIN_BLOCKS)
#define DEVICE __device__ __forceinline__

constexpr i64 MAX_KEY = 0x7FFFFFFFFFFFFFFFLL;
constexpr i64 MIN_KEY = -MAX_KEY - 1;
constexpr i64 MISSING_KEY = MAX_KEY;
constexpr i64 INFINITY_KEY = 0x7FF0000000000000LL;

static_assert(BLOCK == N_BINS && BLOCK > SMALL_NODE, "a thread for each bin, or each small row");

DEVICE i32 thread() { return threadIdx.x; }
DEVICE i64 grid_thread() { return (i64)blockIdx.x * BLOCK + threadIdx.x; }
template <class T> DEVICE T lesser(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE T greater(T a, T b) { return a < b ? b : a; }
DEVICE i32 bit_length(u64 value) { return 64 - __clzll((i64)value); }

// Return the *ordered key* of a value: an integer that sorts as the value does. The key of -0.0 is that of 0.0, and
// every NaN has MISSING_KEY, which sorts last.
DEVICE i64 ordered(f64 value) {
    const i64 bits = __double_as_longlong(value), magnitude = bits & MAX_KEY;
    // Unsigned, since a compiler may take the magnitude with fabs, which can leave a NaN's sign.
    if ((u64)magnitude > (u64)INFINITY_KEY) return MISSING_KEY;
    return bits < 0 && magnitude ? bits ^ MAX_KEY : magnitude;
}

// Return the value that has this ordered key. MISSING_KEY gives a NaN.
DEVICE f64 unordered(i64 key) { return __longlong_as_double(key < 0 ? key ^ MAX_KEY : key); }

// Return output number `index` of the SplitMix64 generator seeded with `key`.
DEVICE u64 hashed(u64 key, u64 index) {
    u64 z = key + (index + 1) * (u64)HASH_STEP;
    z = (z ^ (z >> 30)) * (u64)HASH_FIRST;
    z = (z ^ (z >> 27)) * (u64)HASH_SECOND;
    return z ^ (z >> 31);
}

// Return how many of n ascending items are less than `value`, by binary search.
template <class T> DEVICE i64 count_below(const T* items, i64 n, T value) {
    i64 start = 0;
    while (start < n) {
        const i64 middle = (start + n) / 2;
        if (items[middle] < value) start = middle + 1; else n = middle;
    }
    return start;
}

// A range of indices, from `start` up to but not including `stop`.
struct Span {
    i32 start, stop;

    DEVICE i32 size() const { return stop - start; }
};

// Return, as a float64, the float32 that has these bits.
DEVICE f64 widened(u32 bits) {
    if (bits & 0x7F800000u) return (f64)__uint_as_float(bits);
    // CuPy compiles with -ftz=true, under which the conversion would lose a subnormal.
    return (f64)(i32)(bits & 0x007FFFFFu) * (bits >> 31 ? -0x1p-149 : 0x1p-149);
}

// Return the index in matrix.data of one row's value of a feature.
DEVICE i64 index_of(const Matrix& matrix, i64 row, i64 feature) {
    return matrix.offset + row * matrix.row_stride + feature * matrix.feature_stride;
}

// Return one row's value of a feature as a float64, whether the matrix holds float32 or float64.
DEVICE f64 value_at(const Matrix& matrix, i64 row, i64 feature) {
    const i64 index = index_of(matrix, row, feature);
    return matrix.is_double ? ((const f64*)matrix.data)[index] : widened(((const u32*)matrix.data)[index]);
}

// Return the ordered key of one row's value of a feature.
DEVICE i64 key_at(const Matrix& matrix, i64 row, i64 feature) {
    return ordered(value_at(matrix, row, feature));
}

// Return a pointer to a row's one-byte bins, to be indexed by feature.
DEVICE const u8* bins_of(const Table& table, u32 row) {
    return table.bins + (u64)row * (u32)table.bin_stride;
}

// Return whether any row of the table lacks this feature. Binning records that as a minimum of 0 in the missing bin.
DEVICE bool has_missing(const Table& table, i64 feature) {
    return table.low[feature * N_BINS + MISSING_BIN] == 0.0;
}
