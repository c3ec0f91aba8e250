// The running sums of sorted rows under a class criterion. A line is the count of missing rows,
// and then two weights for each class: of all its rows, and of the missing.
#pragma once
#include "finder/sorted.cuh"

// Returns a row's fixed-point weight.
DEVICE i64 integer_weight_at(const SortedTile& tile, const Entry& entry) {
    return integer_weight_of(weight_of(tile.sample.weights, entry, 0), tile.node.scale);
}

// Adds the tile's rows to its line, which comes as zeros.
DEVICE void sum_tile(const SortedTile& tile, i64* line) {
    for (i64 i = (i64)tile.span.start + thread(); i < tile.span.stop; i += BLOCK) {
        const Entry entry = tile.entry(i);
        const i64 first = 1 + 2 * (i64)entry.y, steps = integer_weight_at(tile, entry);
        const i64 words[] = {first, first + 1, 0};
        for (i32 k = 0; k < (tile.bin(i) == MISSING_WIDE_BIN ? 3 : 1); k++) {
            atomicAdd((u64*)line + words[k], (u64)(k < 2 ? steps : 1));
        }
    }
}

// Goes through a tile in rounds of one row for each thread. It advances the line before the tile in place.
struct Sweep {
    i64* before;
    const i64* whole;
    i64 weight;

    DEVICE Sweep(const SortedTile& tile, i64* first, const i64* last) : before(first), whole(last), weight(0) {
        for (i64 word = 1; word < tile.sorted.line_words; word += 2) weight += whole[word];
    }

    // Returns the statistics left of the threshold after row i. The whole block must call it, with consecutive rows.
    DEVICE SortedSides through(const SortedTile& tile, i64 i) {
        const Entry entry = tile.entry(lesser<i64>(i, tile.span.stop - 1));
        const i64 steps = i < tile.span.stop ? integer_weight_at(tile, entry) : 0;
        const i32 shift = class_shift(weight), count = (i32)(i + 1);
        SortedSides sides = {{count, {}}, {count + (i32)whole[0], {}}, {tile.n_rows, {0, weight, 0}}};
        for (i64 word = 1; word < tile.sorted.line_words; word += 2) {
            if (!whole[word]) continue;
            i64 chunk, left = block_scan(word == 1 + 2 * (i64)entry.y ? steps : 0, chunk);
            left += before[word];
            __syncthreads();
            if (thread() == 0) before[word] += chunk;
            const auto purity_of = [&](i64 own) {
                return Purity{class_term(own, shift), own, class_term(whole[word] - own, shift)};
            };
            sides.without.sums = sides.without.sums + purity_of(left);
            // Past the last row that is not missing, this would count some twice.
            if (whole[0]) sides.with.sums = sides.with.sums + purity_of(lesser(left + whole[word + 1], whole[word]));
        }
        return sides;
    }
};
