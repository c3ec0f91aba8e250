// Where the split finder keeps the histograms of its nodes.
#pragma once
#include "common/common.cuh"

constexpr i32 SLOT_WORDS = (KIND == PACKED ? 2 : KIND == WIDE ? 4 : CLASS_SLOT_WORDS) * N_BINS;  // For each feature.

// Returns a slot's histograms. The slots of the cache come first, and then the spare ones that last for one search.
DEVICE u64* slot_of(const Slots& slots, const Rules& rules, i64 slot) {
    const i64 size = (i64)rules.max_features * SLOT_WORDS;
    return slot < slots.n_pooled ? slots.pool + slot * size : slots.spare + (slot - slots.n_pooled) * size;
}
