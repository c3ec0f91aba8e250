// What the searches of small nodes return.
#pragma once
#include "common/common.cuh"

// A cut of a small node, as a Standing's tag. The first three fields order cuts of equal gain.
struct Tag {
    u32 position;
    u32 n_below;  // Rows on the left that are not missing.
    u32 missing_left;
    u32 n_left;
    u32 left_row, right_row;  // Those beside the threshold.

    DEVICE i64 packed() const {
        const u32 low = missing_left << 24 | n_left << 16 | left_row << 8 | right_row;
        return (i64)(position << 8 | n_below) << 25 | low;
    }

    DEVICE static Tag of(i64 bits) {
        const auto byte = [=](i32 shift) { return (u8)(bits >> shift); };
        return {(u32)(bits >> 33), byte(25), byte(24) & 1u, byte(16), byte(8), byte(0)};
    }
};
