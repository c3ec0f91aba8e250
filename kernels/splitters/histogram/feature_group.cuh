// Dividing a large node's drawn features into groups, each of which one block searches. `Rows` is a Sample, or the
// split finder's PartitionSample.
#pragma once
#include "split/own_bins.cuh"

// The most features in a group, as limited by the shared memory that their histograms take.
constexpr i32 GROUP = KIND == PACKED ? PACKED_GROUP : KIND == WIDE ? WIDE_GROUP : 1;

// The features that one block searches: the n from position `first` of a node's draw. If all features are drawn, they
// are the n from feature `first` instead, whose bins lie side by side in memory.
struct Group {
    Draw draw;
    i32 first, n;

    // Return the table's number for the group's k-th feature.
    DEVICE i32 feature(const Rules& rules, i32 k) const {
        return rules.positions ? first + k : draw.features(rules)[first + k];
    }

    // Return the position of the group's k-th feature in the node's draw.
    DEVICE i32 position(const Rules& rules, i32 k) const {
        return rules.positions ? draw.position_of(rules, first + k) : first + k;
    }
};

// Return how many groups cover the drawn features of one node.
DEVICE u32 count_groups(const Rules& rules) { return (u32)(rules.max_features + GROUP - 1) / GROUP; }

// Return group number `index` of a node's drawn features.
template <class Rows> DEVICE Group group_of(const Rows& sample, const Rules& rules, const Node& node, i32 index) {
    const Draw draw = draw_of(rules, node.key, sample.table.matrix.n_features);
    return {draw, index * GROUP, lesser(GROUP, rules.max_features - index * GROUP)};
}
