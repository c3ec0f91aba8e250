// Where the split finder keeps the histograms of its nodes.
#pragma once
#include "common/common.cuh"

constexpr i32 SLOT_WORDS = (KIND == PACKED ? 2 : KIND == WIDE ? 4 : CLASS_SLOT_WORDS) * N_BINS;  // For each feature.

DEVICE u64* slot_of(const Slots& slots, const Rules& rules, i64 slot) {
    const i64 size = (i64)rules.max_features * SLOT_WORDS;
    return slot < slots.n_pooled ? slots.pool + slot * size : slots.spare + (slot - slots.n_pooled) * size;
}
