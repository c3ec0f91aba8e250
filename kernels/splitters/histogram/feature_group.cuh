// What the search of a large node reads: its rows, and their bins in a group of features.
// `Rows` is a Sample, or the split finder's PartitionSample.
#pragma once
#include "split/own_bins.cuh"

constexpr i32 GROUP = KIND == PACKED ? PACKED_GROUP : KIND == WIDE ? WIDE_GROUP : 1;

// The features that one block searches: n from position `first` of a node's draw. If all are
// drawn, then n from feature `first` instead, whose bins lie side by side.
struct Group {
    Draw draw;
    i32 first, n;

    DEVICE i32 feature(const Rules& rules, i32 k) const {
        return rules.places ? first + k : draw.features(rules)[first + k];
    }

    DEVICE i32 position(const Rules& rules, i32 k) const {
        return rules.places ? draw.position_of(rules, first + k) : first + k;
    }
};

DEVICE u32 count_groups(const Rules& rules) { return (u32)(rules.max_features + GROUP - 1) / GROUP; }

template <class Rows> DEVICE Group group_of(const Rows& sample, const Rules& rules, const Node& node, i32 index) {
    const Draw draw = draw_of(rules, node.key, sample.table.matrix.n_features);
    return {draw, index * GROUP, lesser(GROUP, rules.max_features - index * GROUP)};
}
