// Unsigned keys that sort as the table's values do and are as wide, for the sources that compare
// values in bulk. Those are compiled for each width: IS_DOUBLE is 0 or 1.
#pragma once
#include "common/common.cuh"

#if IS_DOUBLE
using Cell = f64;
using Key = u64;
#else
using Cell = u32;  // The bits of a float32.
using Key = u32;
#endif

// Missing values have LAST_KEY, and every value is above FIRST_KEY.
constexpr Key FIRST_KEY = 1, LAST_KEY = ~(Key)0, ZERO_KEY = LAST_KEY / 2 + 1;

// `wide_key` is the key that `ordered` gives the same value.
#if IS_DOUBLE
DEVICE Key key_of(Cell cell) { return ordered(cell) ^ ZERO_KEY; }
DEVICE i64 wide_key(Key key) { return key ^ ZERO_KEY; }
#else
DEVICE Key key_of(Cell cell) {
    if ((cell & ~ZERO_KEY) > 0x7F800000u) return LAST_KEY;
    return cell & ZERO_KEY ? 0 - cell : cell + ZERO_KEY;
}

DEVICE i64 wide_key(Key key) {
    return key == LAST_KEY ? MISSING_KEY : ordered(widened(key < ZERO_KEY ? 0 - key : key - ZERO_KEY));
}
#endif

// count + (a > b), written as the carry of a + ~b, since one instruction can add two carries.
DEVICE u32 count_if_greater(u32 count, Key a, Key b) {
#if IS_DOUBLE
    return count + (a > b);
#else
    return (((u64)count << 32 | (u32)~b) + a) >> 32;
#endif
}

DEVICE const Cell* cell_at(const Matrix& matrix, i64 row, i64 feature) {
    return (const Cell*)matrix.data + index_of(matrix, row, feature);
}
