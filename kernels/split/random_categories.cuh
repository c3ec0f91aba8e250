// Shuffled values as Keys, for the sources that are compiled for the table's width: see split/random_split.cuh.
#pragma once
#include "common/keys.cuh"
#include "split/random_split.cuh"
#include "split/tag.cuh"

// Return the Key of a bin's shuffled value, or LAST_KEY for the missing bin.
DEVICE Key shuffled_key_of(u64 bits, u32 bin) {
    if (bin == MISSING_BIN) return LAST_KEY;
#if IS_DOUBLE
    return key_of((f64)shuffled_value(bits, bin));
#else
    return ZERO_KEY + __float_as_uint((f32)shuffled_value(bits, bin));
#endif
}

// The methods that `grow_subtree` needs for categorical splits, in a scratch whose splits are random.
struct RandomCategories {
    DEVICE static Key key_of_category(u32 bin, Span, u64 bits) { return shuffled_key_of(bits, bin); }

    DEVICE static void write_mask(u32* mask, const Tag&, bool missing_left, Span, u64 bits, i64 threshold) {
        write_random_mask(mask, bits, threshold, missing_left);
    }
};
