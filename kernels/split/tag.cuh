// What the searches of small nodes return.
#pragma once
#include "common/common.cuh"

// A split of a small node, which packs into the 64-bit tag of a Standing. The first three fields break ties between
// splits of equal gain, and the lower wins.
struct Tag {
    u32 position;  // The feature's position in the node's draw.
    u32 n_below;   // The number of rows on the left whose value is not missing.
    u32 missing_left;
    u32 n_left;               // The number of all rows on the left. 0 means that there is no split.
    u32 left_row, right_row;  // The threads of the rows just below and just above the threshold.

    // Return the fields as one integer, with `position` in the highest bits.
    DEVICE i64 packed() const {
        const u32 low = missing_left << 24 | n_left << 16 | left_row << 8 | right_row;
        return (i64)(position << 8 | n_below) << 25 | low;
    }

    // Return the Tag that `packed` turned into these bits.
    DEVICE static Tag of(i64 bits) {
        const auto byte = [=](i32 shift) { return (u8)(bits >> shift); };
        return {(u32)(bits >> 33), byte(25), byte(24) & 1u, byte(16), byte(8), byte(0)};
    }
};
