// Summing a node's rows by bin, with no bank conflicts.
//
// A block sums one *plane* (counts, gradients or hessians) of 32 features over a chunk of a node's entries, in 32-bit
// cells[bin][bank]. A lane reads one *octet* of a row's bins, and adds to those eight features in an order of its own:
// in turn t it takes bank lane ^ t. So in every turn the 32 lanes are in 32 banks, whatever their bins are.
//
//     lane                 0  1  2 ...  7 |  8  9 ... 15 | 16 ... 31
//     row                  a  b  c ...  h |  a  b ...  h |  a ...  h
//     feature in turn 0    0  1  2 ...  7 |  8  9 ... 15 | 16 ... 31
//     feature in turn 1    1  0  3 ...  6 |  9  8 ... 14 | 17 ... 30
//
// With only 8 or 16 features, the other lanes take further rows, and their banks hold further copies of the features.
// Wide integers are summed 16 bits at a time, so that no cell overflows.
#define MIN_BLOCKS 3
#include "boost/tree.cuh"

constexpr i32 LIMB_BITS = 16, N_LIMBS = WIDE_BITS / LIMB_BITS + 1;
constexpr i32 IN_FLIGHT = 8;  // The entries whose loads a lane has under way together.
static_assert(HISTOGRAM_FEATURES == 32 && HISTOGRAM_ROWS <= 1 << (31 - LIMB_BITS), "a cell overflows");

struct __align__(8) Octet {
    u32 low, high;
};

struct __align__(16) Cells {
    i32 of[N_BINS][HISTOGRAM_FEATURES];
};

// A lane's share of a block's work.
struct Share {
    Part<SeenRow> entries;  // Those of the block's chunk.
    u32 n_entries;
    u32 team, n_teams;  // The lanes that read one row are a team.
    u32 feature;        // The one that is in this lane's own bank. It may be past the last.
};

// Add `value` to the eight features of this lane's octet of a row.
DEVICE void add_octet(Cells& cells, const Octet& bins, i32 value) {
    const u32 words[] = {lane() & 4 ? bins.high : bins.low, lane() & 4 ? bins.low : bins.high};
#pragma unroll
    for (u32 turn = 0; turn < 8; turn++) {
        // One dot product picks the bin's byte, multiplies it by the bytes of a bin's cells, and adds the bank's.
        const u32 bank = lane() ^ turn, factors = (u32)sizeof(cells.of[0]) << bank % 4 * 8;
        atomicAdd((i32*)((u8*)cells.of + __dp4a(words[turn / 4], factors, bank * 4)), value);
    }
}

// Sum `value_of(entry)` by bin over the block's chunk, and add the sums, times 2^shift, to `plane`. The cells must be
// zero. Whole block.
template <class Value>
DEVICE void sum_chunk(const Boosting& job, Cells& cells, const Share& share, u64* plane, i32 shift, Value value_of) {
    const u32 stride = job.rows.bin_stride;
    const u8* octets = job.rows.bins + share.feature / 8 * 8;
    const auto bins_of = [&](const SeenRow& entry) { return *(const Octet*)(octets + (u64)entry.row * stride); };
    if (share.feature < stride) {
        const u32 n_whole = share.n_entries / IN_FLIGHT * IN_FLIGHT;
#pragma unroll 1
        for (u32 first = share.team * IN_FLIGHT; first < n_whole; first += share.n_teams * IN_FLIGHT) {
            const SeenRow* own = &share.entries[first];
            Octet bins[IN_FLIGHT];
            i32 values[IN_FLIGHT];
#pragma unroll
            for (i32 j = 0; j < IN_FLIGHT; j++) {
                const SeenRow entry = own[j];
                bins[j] = bins_of(entry), values[j] = value_of(entry);
            }
#pragma unroll
            for (i32 j = 0; j < IN_FLIGHT; j++) add_octet(cells, bins[j], values[j]);
        }
        if (n_whole + share.team < share.n_entries) {
            const SeenRow entry = share.entries[n_whole + share.team];
            add_octet(cells, bins_of(entry), value_of(entry));
        }
    }
    __syncthreads();
    if (share.feature >= (u32)job.rules.n_features) return;
    u64* sums = plane + (u64)warp() * stride + share.feature;
#pragma unroll 8
    for (u32 bin = 0; bin < N_BINS; bin += N_WARPS) {
        atomicAdd(sums + (u64)bin * stride, (u64)cells.of[bin + warp()][lane()] << shift);
    }
}

// Set all cells to zero, and wait for that. Whole block.
DEVICE void clear_cells(Cells& cells) {
    struct __align__(16) Words { u64 low, high; };
#pragma unroll
    for (i32 i = 0; i < (i32)(sizeof(Cells) / sizeof(Words)); i += BLOCK) ((Words*)&cells)[i + thread()] = {};
    __syncthreads();
}

// Add the rows of each search that `is_summed` to its planes.
//
// Grid: at least the step's chunks * groups of HISTOGRAM_FEATURES * `n_planes`. Unit hessians need no plane.
KERNEL sum_histograms(Boosting job, u32 n_groups, u32 n_planes) {
    __shared__ Cells cells;
    const Tree tree = {job};
    const TreeState& state = tree.state();
    if (blockIdx.x >= state.progress.n_chunks * n_groups * n_planes) return;
    const u32 kind = blockIdx.x % n_planes, group = blockIdx.x / n_planes % n_groups;
    const i32 chunk = blockIdx.x / n_planes / n_groups;
    const Part<NodeSearch> searches = tree.searches();
    const bool is_begun = thread() < state.progress.n_searches && searches[thread()].first_chunk <= chunk;
    const i32 search = __syncthreads_count(is_begun) - 1;
    const GrowingNode& node = tree.nodes()[searches[search].node];

    const u32 offset = (chunk - searches[search].first_chunk) * HISTOGRAM_ROWS, first = group * HISTOGRAM_FEATURES;
    const u32 width_bits = 3 + lesser((job.rows.bin_stride - first) / 8 - 1, 2u);  // For 8, 16 or 32 features.
    const Share share = {
        tree.entries(node.depth) + node.start + offset,
        lesser<u32>(node.total.count - offset, HISTOGRAM_ROWS),
        (threadIdx.x >> width_bits) * 8 + threadIdx.x % 8,
        8u * BLOCK >> width_bits,
        first + (threadIdx.x & ((1 << width_bits) - 1)),
    };
    u64* plane = tree.plane(search, kind);
    const auto sum = [&](i32 shift, auto value_of) {
        clear_cells(cells);
        sum_chunk(job, cells, share, plane, shift, value_of);
    };
    if (kind == COUNT_PLANE) {
        sum(0, [](const SeenRow&) { return 1; });
    } else if (state.scales.is_narrow && kind == GRADIENT_PLANE) {
        sum(0, [](const SeenRow& entry) { return (i32)entry.pair >> 16; });
    } else if (state.scales.is_narrow) {
        sum(0, [](const SeenRow& entry) { return (i32)(entry.pair & 0xFFFF); });
    } else {
        const Part<f64> values = kind == GRADIENT_PLANE ? tree.gradients() : tree.hessians();
        const f64 scale = kind == GRADIENT_PLANE ? state.scales.gradient : state.scales.hessian;
#pragma unroll 1
        for (i32 limb = 0; limb < N_LIMBS; limb++) {
            const i32 shift = limb * LIMB_BITS, mask = limb + 1 < N_LIMBS ? 0xFFFF : -1;  // The last has the sign.
            sum(shift, [&](const SeenRow& entry) {
                return (i32)(__double2ll_rn(values[entry.row] * scale) >> shift) & mask;
            });
            __syncthreads();
        }
    }
}
