// A block grows a whole small subtree, exactly, with no histogram and no return to the host.
// CPU twin: small.py.
//
// Thread t stands at entry t and follows the node that covers that place, so all nodes of a depth
// are searched at once. It scores the cut just above its own entry's value by a pass over the
// node: at these sizes that is cheaper than sorting, and the reads are broadcasts.
//
// Grid: small nodes. Reorders their entries in place.
#include "criteria.cuh"
#include "frontier.cuh"

struct Subtree {
    Entry entries[BLOCK];
    f64 weights[BLOCK];
    RowStat stats[BLOCK];  // For classes: the class's whole weight at its last row, and the row's.
    i64 keys[BLOCK];
    i64 gains[BLOCK];
    i32 tags[BLOCK];
    i32 found[BLOCK];  // At a node's start: how many of its threads have found a cut.
};

// The left side of a cut after `key`, with or without missing values.
DEVICE Stat left_of(const Subtree& own, const Rules& rules, Span node, i64 key, bool with, i64 total) {
    const i64 also = with ? MISSING_KEY : key;
    Stat left = {};
#if KIND == CLASSES
    i64 count = 0, weight = 0;
    for (i32 i = node.start; i < node.stop; i++) {
        const RowStat stat = own.stats[i];
        if (own.keys[i] <= key || own.keys[i] == also) count++, weight += stat.word[1];
        if (stat.word[0]) {
            add_class(rules, left, count, weight, stat.word[0], total);
            count = weight = 0;
        }
    }
#else
    for (i32 i = node.start; i < node.stop; i++) {
        if (own.keys[i] <= key || (with && own.keys[i] == also)) left += own.stats[i];
    }
#endif
    return left;
}

// Fill `stats` and return the node's total. Whole block.
DEVICE Stat add_up(Subtree& own, Span node, const Frame& frame, bool is_active) {
    const i32 t = thread();
    if (is_active) own.stats[t] = row_stat(own.entries[t], own.weights[t], frame);
    __syncthreads();
    Stat total = {};
#if KIND == CLASSES
    i64 whole = 0;
    for (i32 i = node.start; is_active && i < node.stop; i++) {
        total += {{1, 0, own.stats[i].word[1], 0}};
        if (own.entries[i].y == own.entries[t].y) whole = i > t ? 0 : whole + own.stats[i].word[1];
    }
    __syncthreads();
    if (is_active) own.stats[t].word[0] = whole;
#else
    for (i32 i = node.start; is_active && i < node.stop; i++) total += own.stats[i];
#endif
    return total;
}

struct Best {
    i64 gain, key;
    i32 tag;  // 2 * position + missing_left
};

// The node's best cut, the same in each of its threads. Whole block.
DEVICE Best search(
    Subtree& own, const Columns& columns, const Rules& rules, Span node, const Frame& frame, u64 key,
    bool is_active
) {
    const i32 t = thread(), n_features = columns.values.n_features;
    const i32* order = rules.orders + order_of(rules, key, n_features);
    const i32 n_drawn = node.stop - node.start == 2 ? 1 : rules.max_features;  // Two rows: all tie.
    const Stat total = add_up(own, node, frame, is_active);
    const u32 row = is_active ? own.entries[t].row : 0;
    Best best = {NO_GAIN, 0, 0};
    own.found[t] = 0;
    bool is_searching = is_active;
    for (i32 position = 0; __syncthreads_or(is_searching); position++) {
        if (position >= n_drawn && is_searching && own.found[node.start]) is_searching = false;
        const i64 value = is_searching ? key_at(columns.values, row, order[position]) : MISSING_KEY;
        own.keys[t] = value;
        __syncthreads();
        if (value != MISSING_KEY) {
            const bool had_none = best.gain == NO_GAIN;
            const i64 weight = stat_weight(total);
            i64 here = gain(rules, frame, left_of(own, rules, node, value, false, weight), total);
            if (here > best.gain) best = {here, value, 2 * position};
            if (has_missing(columns, order[position])) {
                here = gain(rules, frame, left_of(own, rules, node, value, true, weight), total);
                if (here > best.gain) best = {here, value, 2 * position + 1};
            }
            if (had_none && best.gain != NO_GAIN) atomicAdd(own.found + node.start, 1);
        }
        is_searching &= position + 1 < n_features;
    }
    own.gains[t] = best.gain, own.keys[t] = best.key, own.tags[t] = best.tag;
    __syncthreads();
    for (i32 i = node.start; is_active && i < node.stop; i++) {
        const Best other = {own.gains[i], own.keys[i], own.tags[i]};
        const bool is_earlier = other.tag / 2 != best.tag / 2 || other.key == best.key
            ? other.tag < best.tag : other.key < best.key;
        if (other.gain > best.gain || (other.gain == best.gain && is_earlier)) best = other;
    }
    __syncthreads();
    return best;
}

KERNEL grow_small(
    Columns columns, Weights weights, Rules rules, const Node* nodes, Entry* entries, Marks marks
) {
    __shared__ Subtree own;
    const Node& root = nodes[blockIdx.x];
    const i32 t = thread(), base = root.start, n_rows = root.stop - base;
    Span node = {0, n_rows};
    Frame frame = root.frame;
    u64 key = root.key;
    i32 left_turns = root.left_turns;
    bool is_active = t < n_rows;
    if (is_active) {
        own.entries[t] = entries[base + t];
        own.weights[t] = weight_of(weights, own.entries[t], root.tree);
    }
    for (i32 depth = root.depth; __syncthreads_or(is_active); depth++) {
        const i32 n = node.stop - node.start;
        bool is_split = is_active && may_split(rules, n, depth);
        if (is_split) {
            Extremes ends;
            for (i32 i = node.start; i < node.stop; i++) ends.add(own.entries[i].y, own.weights[i]);
            frame = settle_frame(rules, frame, ends, n);
            is_split = ends.low != ends.high;
        }
        const Best best = search(own, columns, rules, node, frame, key, is_split);
        is_split &= best.gain != NO_GAIN;
        if (is_active && !is_split && t == node.start) mark_leaf(marks, base + t, root.depth % 2);
        is_active = is_split;

        Entry entry = {};
        f64 weight = 0.0;
        i32 feature = 0;
        if (is_active) {
            feature = rules.orders[order_of(rules, key, columns.values.n_features) + best.tag / 2];
            entry = own.entries[t], weight = own.weights[t];
            own.keys[t] = key_at(columns.values, entry.row, feature);
        }
        __syncthreads();
        if (!is_active) continue;
        i32 n_left = 0, rank = 0, missing_left = -1;
        i64 right_min = MISSING_KEY;
        bool goes_left = false;
        for (i32 i = node.start; i < node.stop; i++) {
            const i64 value = own.keys[i];
            const bool is_left = value == MISSING_KEY ? best.tag % 2 : value <= best.key;
            if (value == MISSING_KEY) missing_left = is_left;
            if (value > best.key) right_min = lesser(right_min, value);
            if (i == t) rank = n_left, goes_left = is_left;
            n_left += is_left;
        }
        const i32 place = goes_left ? node.start + rank : t - rank + n_left, middle = node.start + n_left;
        own.entries[place] = entry, own.weights[place] = weight;
        if (t == node.start) {
            const Branch branch = new_branch(feature, best.key, right_min, missing_left, n_left, n);
            mark_branch(marks, branch, base + t, base + middle, left_turns);
        }
        const i32 side = t >= middle;
        if (side) node.start = middle; else node.stop = middle;
        left_turns += 1 - side;
        key = hashed(key, side);
    }
    if (t < n_rows) entries[base + t] = own.entries[t];
}
