// Finding the best random split of each large node of a level, and making the node's children. CPU twin:
// cpu/splitters/random/search.py.
//
// `find_min_max` finds the min and max of each drawn feature, from which its random split follows. `add_lefts` sums the
// left side of that split, and `split_at_random` picks the best. The blocks' results for one feature of one node meet
// in a RandomSums, its *trial*, which starts as zeros.
//
// A block reads a group of RANDOM_GROUP features. Each thread has one of them, so that neighbouring threads read the
// values of one row.
#include "common/bin_sums.cuh"
#include "split/best_split.cuh"
#include "splitters/random/candidates.cuh"

constexpr i32 ROWS = BLOCK / RANDOM_GROUP;  // The number of rows that a block reads at once.

// These return this thread's feature within its group, and its row among those that are read at once.
DEVICE i32 index_in_group() { return thread() % RANDOM_GROUP; }
DEVICE i32 own_row() { return thread() / RANDOM_GROUP; }

// The feature that this thread reads in a node, and where its results go. A thread with no feature has a null `trial`.
struct OwnFeature {
    const Sample& sample;
    const Node& node;
    i32 feature, position;
    RandomSums* trial;
    bool is_shuffled;  // Whether the feature is categorical, and so is read as shuffled values.

    DEVICE Key key_in(u32 row) const {
        if (is_shuffled) return shuffled_key_of(random_bits(node.key, feature), bins_of(sample.table, row)[feature]);
        return key_of(*raw_value_at(sample.table.matrix, row, feature));
    }

    // Return the min and max in the trial. The min is stored inverted, so that zeroed memory means no rows.
    DEVICE MinMax min_max() const { return {(Key)~trial->not_low, (Key)trial->high, trial->has_missing}; }

    // Return the feature's random split, once its min and max are complete.
    DEVICE RandomCandidate split(const Rules& rules) const {
        return RandomCandidate(node.key, feature, trial ? min_max() : no_min_max(), sign_of(rules, feature));
    }
};

// Return the feature at position `k` of the node's draw. If all features are drawn, return feature `k` instead, so that
// a group's values lie side by side in memory.
DEVICE OwnFeature feature_of(const Sample& sample, const Rules& rules, const Node& node, i32 k, RandomSums* trial) {
    if (!trial) return {sample, node, 0, 0, nullptr, false};
    const Draw draw = draw_of(rules, node.key, sample.table.matrix.n_features);
    if (rules.positions) return {sample, node, k, draw.position_of(rules, k), trial, is_categorical(rules, k)};
    return {sample, node, draw.features(rules)[k], k, trial, is_categorical(rules, draw.features(rules)[k])};
}

// Return the sum of `value` over the warp's threads that have the same feature. Whole warp.
template <class T> DEVICE T feature_sum(T value) {
#pragma unroll
    for (i32 step = RANDOM_GROUP; step < 32; step *= 2) {
        value = value + each(value, [=](auto number) { return __shfl_xor_sync(ALL_LANES, number, step); });
    }
    return value;
}

// Widen the min and max in each thread's trial to cover a range of the node's entries. Whole block.
DEVICE void widen(const OwnFeature& own_feature, Span rows) {
    MinMax min_max = no_min_max();
#pragma unroll 4
    for (u32 i = rows.start + own_row(); i < (u32)rows.stop; i += ROWS) {
        min_max = min_max + min_max_of(own_feature.key_in(own_feature.sample.entries[i].row));
    }
    min_max = feature_sum(min_max);
    if (lane() >= RANDOM_GROUP || !own_feature.trial) return;
    atomicMax(&own_feature.trial->not_low, (u64)(Key)~min_max.low);
    atomicMax(&own_feature.trial->high, (u64)min_max.high);
    if (min_max.has_missing) atomicOr(&own_feature.trial->has_missing, 1);
}

#if KIND == CLASSES
// Return the index of the first entry at or after `start` that begins a class, or node.stop if none does.
DEVICE i32 class_start(const Entry* entries, const Node& node, i32 start) {
    return start == node.start ? start : class_stop(entries, start - 1, node.stop);
}

// Return this thread's part of the statistics on the left of `split`, for the classes that begin within `rows`. The
// parts of all threads that have the same feature add up to the whole. Entries are sorted by class, so they are read
// once, a window of ROWS classes at a time. Whole block.
DEVICE Stat left_of(
    const OwnFeature& own_feature, const RandomCandidate& split, const Rules& rules, Span rows, const Stat& total
) {
    __shared__ WideBinWords lefts, wholes;  // The left and total weights, by class of the window and feature.
    __shared__ i32 window_stop;
    const Entry* entries = own_feature.sample.entries;
    const Node& node = own_feature.node;
    const i32 stop = class_start(entries, node, rows.stop);
    Stat left = {};
    for (i32 start = class_start(entries, node, rows.start); start < stop;) {
        lefts.set(thread(), 0), wholes.set(thread(), 0);
        if (thread() == 0) window_stop = stop;
        __syncthreads();
        const i32 first_class = (i32)entries[start].y;
        i32 counter = index_in_group();
        i64 on_left = 0, whole = 0;
        const auto flush = [&] {
            if (whole) lefts.add(counter, on_left), wholes.add(counter, whole), on_left = whole = 0;
        };
        for (u32 i = start + own_row(); i < (u32)stop; i += ROWS) {
            const Entry entry = entries[i];
            const i32 own_counter = ((i32)entry.y - first_class) * RANDOM_GROUP + index_in_group();
            if (own_counter >= BLOCK) {
                atomicMin(&window_stop, (i32)i);
                break;
            }
            if (own_counter != counter) flush(), counter = own_counter;
            i64 weight = entry.count;
            if (rules.rescale) {
                weight = integer_weight_of(weight_of(own_feature.sample.weights, entry, node.tree), node.scale);
            }
            whole += weight;
            if (split.sends_left(own_feature.key_in(entry.row))) left.count++, on_left += weight;
        }
        flush();
        __syncthreads();
        left.sums = left.sums + purity_of(lefts.at(thread()), wholes.at(thread()), class_shift(total.sums.weight));
        start = window_stop;
        __syncthreads();
    }
    return left;
}

// Return a node's totals as the statistics that `gain` takes.
DEVICE Stat total_in(const Totals& totals) { return {(i32)totals.count, {0, totals.weight, 0}}; }
#else
// Return this thread's part of the statistics of those `rows` that go left of `split`. The parts of all threads that
// have the same feature add up to the whole. A warp converts 32 rows to fixed point at a time. Whole block.
DEVICE Stat left_of(const OwnFeature& own_feature, const RandomCandidate& split, const Rules&, Span rows, const Stat&) {
    const Scale scale = own_feature.node.scale;
    Stat left = {};
    for (u32 first = rows.start + 32 * warp(); first < (u32)rows.stop; first += BLOCK) {
        const Entry entry = own_feature.sample.entries[lesser(first + lane(), (u32)rows.stop - 1)];
        const Sums sums = sums_of(entry, own_feature.sample.weights, own_feature.node.tree, scale);
#pragma unroll
        for (i32 step = 0; step < 32; step += 32 / RANDOM_GROUP) {
            const i32 source = step + lane() / RANDOM_GROUP;
            const bool goes_left = split.sends_left(own_feature.key_in(from_lane(entry.row, source)));
            const Stat own = {1, from_lane(sums, source)};
            if (goes_left && first + source < (u32)rows.stop) left = left + own;
        }
    }
    return left;
}

// Return a node's totals as the statistics that `gain` takes.
DEVICE Stat total_in(const Totals& of) { return {(i32)of.count, {of.sum, of.weight, of.square}}; }
#endif

// Return the statistics that a trial has stored for one side.
DEVICE Stat stat_in(const SideSums& side) { return {side.count, {(i64)side.first, (i64)side.weight, (i64)side.last}}; }

// Add the `rows` that go left under the first placement to the trial's `left`. If there are more placements, a second
// pass adds the rows that have a value to the trial's `present`. Whole block.
DEVICE void add_left(const OwnFeature& own_feature, const Rules& rules, Span rows, const Stat& total) {
    const RandomCandidate split = own_feature.split(rules);
    const bool needs_present = is_constrained(rules) && __any_sync(ALL_LANES, split.n_placements > 1);
#pragma unroll 1
    for (i32 pass = 0; pass <= needs_present; pass++) {
        const Stat left = feature_sum(
            left_of(own_feature, pass ? split.placed(RandomCandidate::MISSING_ALONE) : split, rules, rows, total)
        );
        if (lane() >= RANDOM_GROUP || !own_feature.trial) continue;
        SideSums& side = pass ? own_feature.trial->present : own_feature.trial->left;
        const auto [first, weight, last] = left.sums;
        atomicAdd(&side.count, left.count);
        atomicAdd(&side.first, (u64)first);
        atomicAdd(&side.weight, (u64)weight);
        atomicAdd(&side.last, (u64)last);
    }
}

// Return the statistics of the left side of a trial's split, under one placement of the missing values.
DEVICE Stat left_in(const RandomSums& trial, const Stat& total, i32 placement) {
    const Stat left = stat_in(trial.left), present = stat_in(trial.present);
    if (placement != RandomCandidate::MISSING_LEFT) return placement == RandomCandidate::MISSING_ALONE ? present : left;
    const auto [first, weight, last] = present.sums;
    return left + total + Stat{-present.count, {-first, -weight, -last}};
}

// A scored random split, with its threshold.
struct RandomChoice {
    ScoredSplit split;
    i64 threshold;  // An ordered key.
    f64 middle;     // Under a constraint, the value halfway between the means of the sides.
};

// Score a feature's random split from its finished trial, and return its best placement. The result holds no_split() if
// the feature cannot split the node, whose statistics are `total`.
DEVICE RandomChoice choice_of(const OwnFeature& own_feature, const Rules& rules, const Stat& total) {
    if (!own_feature.trial || !own_feature.min_max().allow_a_split()) return {no_split(), 0, 0.0};
    const RandomSums& trial = *own_feature.trial;
    const Scale& scale = own_feature.node.scale;
    const i32 sign = sign_of(rules, own_feature.feature), n_placements = own_feature.split(rules).n_placements;
    const auto is_missing_alone = [&](i32 placement) {
        return placement == RandomCandidate::MISSING_ALONE || own_feature.min_max().low == own_feature.min_max().high;
    };
    f64 top = no_gain();
    i32 best = 0;
#pragma unroll 1
    for (i32 placement = 0; placement < n_placements; placement++) {
        const Stat left = left_in(trial, total, placement);
        const Limits limits(bounds_of(rules, own_feature.node), scale);
        if (!limits.allow(sign_of_split(sign, is_missing_alone(placement)), left.sums, total.sums)) continue;
        const f64 here = gain(rules, scale, left, total);
        if (here > top) top = here, best = placement;
    }
    if (top == no_gain()) return {no_split(), 0, 0.0};
    const RandomCandidate split = own_feature.split(rules).placed(best);
    const Stat left = left_in(trial, total, best);
    const u32 next_bin = is_missing_alone(best) ? MISSING_WIDE_BIN : 1;
    const ScoredSplit scored =
        new_split(top, left, own_feature.position, 0, next_bin, trial.has_missing ? split.missing_left : -1);
    return {scored, split.threshold, sign ? middle_of(scale, left.sums, total.sums) : 0.0};
}

// The work of one thread in a grid of tiles * groups of drawn features.
struct TileWork {
    i64 index;  // The node's index in its level.
    i32 group;
    Span rows;  // The tile's entries.
    OwnFeature own_feature;
};

// Return the node, tile and feature that this thread works on.
DEVICE TileWork work_of(const Sample& sample, const Rules& rules, const Level& level, RandomSums* trials) {
    const u32 n_groups = (u32)(rules.max_features + RANDOM_GROUP - 1) / RANDOM_GROUP, tile = blockIdx.x / n_groups;
    const i64 index = level.tile_nodes[tile];
    const Node& node = level.nodes[index];
    const i32 group = blockIdx.x % n_groups, k = group * RANDOM_GROUP + index_in_group();
    RandomSums* trial = k < rules.max_features ? trials + index * rules.max_features + k : nullptr;
    return {index, group, span_of(node, tile - node.first_tile, TILE), feature_of(sample, rules, node, k, trial)};
}

// Add the count and the fixed-point sums of a range of a node's entries to `totals`. Whole block.
DEVICE void add_total(const Sample& sample, const Node& node, Span rows, Totals& totals) {
    Moments sums = {};
    for (u32 i = rows.start + thread(); i < (u32)rows.stop; i += BLOCK) {
        const Entry entry = sample.entries[i];
        sums = sums + row_moments(entry, weight_of(sample.weights, entry, node.tree), node.scale);
    }
    sums = warp_reduce(sums, Sum());
    if (thread() == 0) atomicAdd((u64*)&totals.count, (u64)rows.size());
    if (lane()) return;
    atomicAdd((u64*)&totals.sum, (u64)sums.sum);
    atomicAdd((u64*)&totals.weight, (u64)sums.weight);
    atomicAdd((u64*)&totals.square, (u64)sums.square);
}

// Find the min and max of each drawn feature in trials[node][drawn feature], and add up each node's statistics in
// totals[node]. Grid: tiles * groups.
KERNEL find_min_max(Sample sample, Rules rules, Level level, Totals* totals, RandomSums* trials) {
    const TileWork work = work_of(sample, rules, level, trials);
    const Node& node = work.own_feature.node;
    if (node.low == node.high) return;
    widen(work.own_feature, work.rows);
    if (work.group == 0) add_total(sample, node, work.rows, totals[work.index]);
}

// Add up the left side of each drawn feature's random split, in trials[node][drawn feature]. Grid: tiles * groups.
KERNEL add_lefts(Sample sample, Rules rules, Level level, const Totals* totals, RandomSums* trials) {
    const TileWork work = work_of(sample, rules, level, trials);
    if (work.own_feature.node.low == work.own_feature.node.high) return;
    add_left(work.own_feature, rules, work.rows, total_in(totals[work.index]));
}

// Pick the best of each node's trials. If none is a split, the features that were not drawn are tried, a group at a
// time, and the first that can split is taken. The node then becomes a leaf, or an internal node with two children in
// the queue.
//
// Grid:   nodes.
// Writes: chosen[node].
KERNEL split_at_random(
    Sample sample, Rules rules, const Node* nodes, const Totals* totals, RandomSums* trials, Choice* chosen,
    Queue queue, Marks marks
) {
    __shared__ RandomChoice best;
    const Node& node = nodes[blockIdx.x];
    const Stat total = total_in(totals[blockIdx.x]);
    const i32 n_features = sample.table.matrix.n_features;
    trials += (i64)blockIdx.x * rules.max_features;
    RandomChoice own = {no_split(), 0, 0.0};
    for (i32 k = thread(); k < rules.max_features; k += BLOCK) {
        const RandomChoice next = choice_of(feature_of(sample, rules, node, k, trials + k), rules, total);
        if (standing_of(own.split) < standing_of(next.split)) own = next;
    }
    for (i32 first = rules.max_features; first < n_features && node.low != node.high; first += RANDOM_GROUP) {
        __shared__ RandomSums further[RANDOM_GROUP];
        if (__syncthreads_or(is_split(own.split))) break;
        if (thread() < RANDOM_GROUP) further[thread()] = {};
        const i32 k = first + index_in_group();
        const OwnFeature own_feature =
            feature_of(sample, rules, node, k, k < n_features ? further + index_in_group() : nullptr);
        __syncthreads();
        widen(own_feature, {node.start, node.stop});
        __syncthreads();
        add_left(own_feature, rules, {node.start, node.stop}, total);
        __syncthreads();
        if (thread() < RANDOM_GROUP) own = choice_of(own_feature, rules, total);
        if (is_split(own.split)) own.split.gain = 0.0;  // So that position decides.
    }
    if (is_best(own.split)) best = own, chosen[blockIdx.x] = choice_by_values(own.split);
    __syncthreads();
    if (!is_split(best.split)) {
        if (thread() == 0) mark_leaf(marks, node.start, node.depth % 2);
        return;
    }
    const i32 feature = draw_of(rules, node.key, n_features).features(rules)[best.split.position];
    if (thread() == 0) bound_children(rules, node, best.split, feature, best.middle);
    split_node(queue, marks, rules, node, best.split, feature, [&] { return best.threshold; });
    if (thread() == 0 && is_categorical(rules, feature)) {
        InternalNode& internal_node = marks.internal_nodes[node.start + best.split.count];
        u32* mask = make_categorical(rules, internal_node);
        write_random_mask(mask, random_bits(node.key, feature), best.threshold, internal_node.test % 2);
    }
}
