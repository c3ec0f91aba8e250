// Checking the split finder's targets and weights, and sorting its rows by node and class.
// CPU twin: cpu/finder/grouping.py.
#include "common/collective.cuh"

constexpr i64 DROPPED = -1, UNSOUND = -2;  // In place of a group: the row is left out, or has a bad value.
constexpr i32 EACH = TILE / BLOCK;  // Listed rows for each thread.

// Returns the group, node * n_classes + class, of the row at an offset in the caller's list; or DROPPED or UNSOUND.
// Sets `row` to its number, and `is_heavy` if it weighs at least given.least_weight. Also writes its target and weight
// to the float64 copies, if there are any.
DEVICE i64 group_at(const GroupingVectors& given, i64 offset, u32& row, bool& is_heavy) {
    const i64 index = given.indices ? given.indices[offset] : offset;
    if (index < 0 || index >= given.y.n_rows) return UNSOUND;
    row = index;
    if (given.mask && !given.mask[row]) return DROPPED;
    const f64 y = value_at(given.y, row, 0), weight = given.weights.data ? value_at(given.weights, row, 0) : 1.0;
    const i64 node = given.nodes ? given.nodes[row] : 0, n_classes = greater<i64>(1, given.n_classes);
    const bool is_sound = given.least_y <= y && y <= given.max_magnitude && 0.0 <= weight && weight <= given.max_magnitude;
    if (!is_sound || node < -1 || node >= MAX_NODES / n_classes) return UNSOUND;
    if (given.y_copy) ((volatile f64*)given.y_copy)[row] = y;  // A row may be listed twice.
    if (given.weights_copy) ((volatile f64*)given.weights_copy)[row] = weight;
    is_heavy |= weight >= given.least_weight;
    if (node < 0 || (given.drops_weightless && weight == 0.0)) return DROPPED;
    return node * n_classes + (given.n_classes ? (i64)y : 0);
}

// Checks the listed rows, and finds those that are kept.
// Grid:   tiles of the list; a warp takes a strip of one.
// Adds:   to the report, zeroed by the caller.
// Writes: keys[offset] = group * 2^32 + row, which is highest for a dropped row; or the kept rows to `rows`, strip by
//         strip in any order; or neither.
KERNEL list_rows(GroupingVectors given, i64* report, u64* keys, u32* rows) {
    const i64 first = (i64)blockIdx.x * TILE + warp() * 32 * EACH + lane();
    u32 own[EACH], ballots[EACH], n_kept = 0;
    bool is_unsound = false, is_heavy = false;
#pragma unroll
    for (i32 j = 0; j < EACH; j++) {
        const i64 offset = first + 32 * j;
        own[j] = 0;
        const i64 group = offset < given.n_listed ? group_at(given, offset, own[j], is_heavy) : DROPPED;
        if (keys && offset < given.n_listed) keys[offset] = (u64)greater(group, DROPPED) << 32 | own[j];
        ballots[j] = __ballot_sync(ALL_LANES, group >= 0);
        n_kept += __popc(ballots[j]), is_unsound |= group == UNSOUND;
    }
    if (is_unsound) ((volatile i64*)report)[IS_UNSOUND] = 1;
    if (__any_sync(ALL_LANES, is_heavy) && lane() == 0) ((volatile i64*)report)[HAS_HEAVY] = 1;
    u32 start = lane() == 0 ? atomicAdd((u64*)report + N_KEPT, (u64)n_kept) : 0;
    if (!rows) return;
    start = from_lane(start, 0);
#pragma unroll
    for (i32 j = 0; j < EACH; j++) {
        if (ballots[j] >> lane() & 1) rows[start + __popc(ballots[j] & ((1u << lane()) - 1))] = own[j];
        start += __popc(ballots[j]);
    }
}

// Grid: tiles of all n rows. Raises the report's N_GIVEN_NODES to the highest node number plus one.
KERNEL top_node(const i64* nodes, i64 n, i64* report) {
    i64 top = -1;
    for (i64 i = (i64)blockIdx.x * TILE + thread(); i < lesser(n, (blockIdx.x + 1LL) * TILE); i += BLOCK) {
        top = greater(top, nodes[i]);
    }
    top = warp_reduce(top, Most());
    if (lane() == 0) atomicMax(report + N_GIVEN_NODES, top + 1);
}

// Writes the row of each sorted key to `rows`, and for the first n_stops nodes, the offset where each ends to `stops`.
// Thread i takes key i and node i.
KERNEL read_keys(const u64* keys, i64 n_keys, i64 n_classes, u32* rows, i64* stops, i64 n_stops) {
    const i64 i = grid_thread();
    if (i < n_keys) rows[i] = (u32)keys[i];
    if (i < n_stops) stops[i] = count_below(keys, n_keys, (u64)((i + 1) * n_classes) << 32);
}
