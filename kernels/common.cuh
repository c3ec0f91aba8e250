// What every kernel uses: thread numbers, ordered keys, the hash, and reading the table.
//
// The scalar types, the constants and the records (Entry, Frame, Node, ...) come first in each
// source, generated from gpuforest/backends/cuda/layout.py. Every block has BLOCK threads.
#pragma once

// The blocks that a multiprocessor should hold: two allow 128 registers, and three 80. A source
// asks for three where that spills nothing.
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

// An integer that sorts as the value does, with -0.0 as 0.0 and every NaN last.
DEVICE i64 ordered(f64 value) {
    const i64 bits = __double_as_longlong(value), magnitude = bits & MAX_KEY;
    // Unsigned, since a compiler may take the magnitude with fabs, which can leave a NaN's sign.
    if ((u64)magnitude > (u64)INFINITY_KEY) return MISSING_KEY;
    return bits < 0 && magnitude ? bits ^ MAX_KEY : magnitude;
}

DEVICE f64 unordered(i64 key) { return __longlong_as_double(key < 0 ? key ^ MAX_KEY : key); }

// Output number `index` of the SplitMix64 generator seeded with `key`.
DEVICE u64 hashed(u64 key, u64 index) {
    u64 z = key + (index + 1) * (u64)HASH_STEP;
    z = (z ^ (z >> 30)) * (u64)HASH_FIRST;
    z = (z ^ (z >> 27)) * (u64)HASH_SECOND;
    return z ^ (z >> 31);
}

// How many of n ascending items are below `value`.
template <class T> DEVICE i64 count_below(const T* items, i64 n, T value) {
    i64 start = 0;
    while (start < n) {
        const i64 middle = (start + n) / 2;
        if (items[middle] < value) start = middle + 1; else n = middle;
    }
    return start;
}

struct Span {
    i32 start, stop;

    DEVICE i32 size() const { return stop - start; }
};

// A float32 or float64 matrix. The offset and the strides count elements.
struct Values {
    const void* data;
    i64 offset;
    i64 row_stride;
    i64 feature_stride;
    i64 n_rows;
    i64 n_features;
    i32 is_double;
};

struct Columns {
    Values values;
    const u8* bins;   // [row][feature]
    i64 bin_stride;   // From row to row: a multiple of 8, so that eight bins are one load.
    const f64* low;   // [feature][bin]; 0 for the missing bin if the feature has missing values
    const f64* high;
};

// The float32 with these bits.
DEVICE f64 widened(u32 bits) {
    if (bits & 0x7F800000u) return (f64)__uint_as_float(bits);
    // CuPy compiles with -ftz=true, under which the conversion would lose a subnormal.
    return (f64)(i32)(bits & 0x007FFFFFu) * (bits >> 31 ? -0x1p-149 : 0x1p-149);
}

DEVICE i64 index_of(const Values& values, i64 row, i64 feature) {
    return values.offset + row * values.row_stride + feature * values.feature_stride;
}

DEVICE f64 value_at(const Values& values, i64 row, i64 feature) {
    const i64 index = index_of(values, row, feature);
    return values.is_double ? ((const f64*)values.data)[index] : widened(((const u32*)values.data)[index]);
}

DEVICE i64 key_at(const Values& values, i64 row, i64 feature) {
    return ordered(value_at(values, row, feature));
}

DEVICE const u8* bins_of(const Columns& columns, u32 row) {
    return columns.bins + (u64)row * (u32)columns.bin_stride;
}

DEVICE bool has_missing(const Columns& columns, i64 feature) {
    return columns.low[feature * N_BINS + MISSING_BIN] == 0.0;
}
