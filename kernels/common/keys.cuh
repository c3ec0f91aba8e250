// Unsigned keys that sort as the table's values do and have the same width, for the sources that compare values in
// bulk. Those sources are compiled for each width: IS_DOUBLE is 0 or 1. A `RawValue` is a value as the matrix stores
// it.
#pragma once
#include "common/common.cuh"

#if IS_DOUBLE
using RawValue = f64;
using Key = u64;
#else
using RawValue = u32;  // The bits of a float32.
using Key = u32;
#endif

// A missing value has LAST_KEY, zero has ZERO_KEY, and every value's key is above FIRST_KEY.
constexpr Key FIRST_KEY = 1, LAST_KEY = ~(Key)0, ZERO_KEY = LAST_KEY / 2 + 1;

// `key_of` returns the Key of a stored value. `wide_key` turns a Key into the 64-bit key that `ordered` gives the same
// value.
#if IS_DOUBLE
DEVICE Key key_of(RawValue raw) { return ordered(raw) ^ ZERO_KEY; }
DEVICE i64 wide_key(Key key) { return key ^ ZERO_KEY; }
#else
DEVICE Key key_of(RawValue raw) {
    if ((raw & ~ZERO_KEY) > 0x7F800000u) return LAST_KEY;
    return raw & ZERO_KEY ? 0 - raw : raw + ZERO_KEY;
}

DEVICE i64 wide_key(Key key) {
    return key == LAST_KEY ? MISSING_KEY : ordered(widened(key < ZERO_KEY ? 0 - key : key - ZERO_KEY));
}
#endif

// Return count + (a > b). For 32-bit keys it is written as the carry of a + ~b, since one instruction can add two
// carries.
DEVICE u32 count_if_greater(u32 count, Key a, Key b) {
#if IS_DOUBLE
    return count + (a > b);
#else
    return (((u64)count << 32 | (u32)~b) + a) >> 32;
#endif
}

// Return a pointer to one row's stored value of a feature.
DEVICE const RawValue* raw_value_at(const Matrix& matrix, i64 row, i64 feature) {
    return (const RawValue*)matrix.data + index_of(matrix, row, feature);
}
