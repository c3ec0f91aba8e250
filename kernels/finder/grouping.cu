// Checking the split finder's vectors, and putting its rows in order. CPU twin: cpu/finder/grouping.py.
#include "common/collective.cuh"

constexpr i64 DROPPED = -1, UNSOUND = -2;
constexpr i32 EACH = TILE / BLOCK;  // Places for a thread.

// The place's node * n_classes + class, if it is kept. It also copies its row's numbers, if asked.
DEVICE i64 group_at(const Given& given, i64 place, u32& row, bool& is_heavy) {
    const i64 index = given.indices ? given.indices[place] : place;
    if (index < 0 || index >= given.y.n_rows) return UNSOUND;
    row = index;
    if (given.mask && !given.mask[row]) return DROPPED;
    const f64 y = value_at(given.y, row, 0), weight = given.weights.data ? value_at(given.weights, row, 0) : 1.0;
    const i64 node = given.nodes ? given.nodes[row] : 0, n_classes = greater<i64>(1, given.n_classes);
    const bool is_sound = given.least_y <= y && y <= given.most && 0.0 <= weight && weight <= given.most;
    if (!is_sound || node < -1 || node >= MAX_NODES / n_classes) return UNSOUND;
    if (given.y_copy) ((volatile f64*)given.y_copy)[row] = y;  // A row may be listed twice.
    if (given.weights_copy) ((volatile f64*)given.weights_copy)[row] = weight;
    is_heavy |= weight >= given.least_weight;
    if (node < 0 || (given.drops_weightless && weight == 0.0)) return DROPPED;
    return node * n_classes + (given.n_classes ? (i64)y : 0);
}

// Grid:   tiles of the listed places; a warp takes a strip of one.
// Adds:   to the report, zeroed by the caller.
// Writes: keys[place] = group * 2^32 + row, which is highest for a dropped row; or the kept rows
//         to `rows`, strip by strip in any order; or neither.
KERNEL list_rows(Given given, i64* report, u64* keys, u32* rows) {
    const i64 first = (i64)blockIdx.x * TILE + warp() * 32 * EACH + lane();
    u32 own[EACH], ballots[EACH], n_kept = 0;
    bool is_unsound = false, is_heavy = false;
#pragma unroll
    for (i32 j = 0; j < EACH; j++) {
        const i64 place = first + 32 * j;
        own[j] = 0;
        const i64 group = place < given.n_listed ? group_at(given, place, own[j], is_heavy) : DROPPED;
        if (keys && place < given.n_listed) keys[place] = (u64)greater(group, DROPPED) << 32 | own[j];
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

// Grid: tiles of all n rows. Raises the report's N_GIVEN_NODES.
KERNEL top_node(const i64* nodes, i64 n, i64* report) {
    i64 top = -1;
    for (i64 i = (i64)blockIdx.x * TILE + thread(); i < lesser(n, (blockIdx.x + 1LL) * TILE); i += BLOCK) {
        top = greater(top, nodes[i]);
    }
    top = warp_reduce(top, Most());
    if (lane() == 0) atomicMax(report + N_GIVEN_NODES, top + 1);
}

// A thread for each sorted key, and for each of the first n_stops nodes: where its rows end.
KERNEL read_keys(const u64* keys, i64 n_keys, i64 n_classes, u32* rows, i64* stops, i64 n_stops) {
    const i64 i = grid_thread();
    if (i < n_keys) rows[i] = (u32)keys[i];
    if (i < n_stops) stops[i] = count_below(keys, n_keys, (u64)((i + 1) * n_classes) << 32);
}
