"""The vectors of rows that have several classes, made from a bit for each: see Labels.

A class that all of a node's rows have, or none, adds nothing to a gain. Deep nodes have few others.
"""

import numpy as np

from gpuforest.backends.cpu.simd import fill_where
from gpuforest.backends.cpu.split.statistics import RowSet
from gpuforest.backends.cpu.splitters.generic.scratch import OutputScorer
from gpuforest.backends.growth import Plan
from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.constants import QUAD
from gpuforest.core.intrinsics import (
    Pointer,
    as_int,
    at,
    count_bits,
    lowest_bit,
    other_bits,
    pointers,
)
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.records import Entry


def class_bits(plan: Plan) -> Integers:
    """For each row, bit 0 for its weight, and bit c + 1 for each of its classes c."""
    if not plan.is_generic or plan.sizes in ((), (2,)):
        return plan.class_bits
    labels = plan.padded_outputs[1:-3].reshape(-1, plan.n_outputs)
    bits = np.zeros((len(labels), plan.n_columns // 64 + 1), np.int64)
    _set_bits(labels, bits)
    return bits


@compiled
def _set_bits(labels: Floats, bits: Integers) -> None:
    for row in range(len(labels)):
        own = at(pointers(bits), row * bits.shape[1])
        own[0] = 1
        for k in range(labels.shape[1]):
            place = as_int(labels[row, k]) + 1
            own[place >> 6] |= 1 << (place & 63)


@inlined
def _common_bits(of: OutputScorer, rows: RowSet, word: int) -> tuple[int, int]:
    """Those of a word that any row has, and those that all have."""
    bits, of_any, of_all = at(of.labels.bits, word), 0, -1
    for i in range(rows.n):
        own = bits[rows.entries[i].row * of.labels.n_words]
        of_any, of_all = of_any | own, of_all & own
    return of_any, of_all


@inlined
def find_columns(of: OutputScorer, rows: RowSet) -> bool:
    """Shape a node's vectors. Returns whether they have any columns."""
    shape, width, n_constant = of.shape[0], 0, -1
    for word in range(of.labels.n_words):
        of_any, of_all = _common_bits(of, rows, word)
        bits, n_constant = of_any & ~of_all | (word == 0), n_constant + count_bits(of_all)
        of.labels.columns[word] = bits
        while bits or width % QUAD:
            of.labels.words[width // QUAD], of.labels.masks[width] = word, bits ^ other_bits(bits)
            bits, width = other_bits(bits), width + 1
    shape.n_outputs, shape.n_columns, shape.width = of.n_outputs - n_constant, width - 1, width
    shape.n_listed = (1 + shape.n_outputs) * (width > QUAD * (1 + shape.n_outputs))
    return shape.n_outputs > 0


@inlined
def fill_vectors(of: OutputScorer, entries: Pointer[Entry], n: int) -> None:
    """A register at a time, which takes half as long as a row at a time."""
    (bits, n_words, _, words, masks, _), width, own = of.labels, of.shape[0].width, of.counts
    for place in range(0, width, QUAD):
        word = words[place // QUAD]
        if place == 0 or word != words[place // QUAD - 1]:
            for i in range(n):
                own[i] = bits[entries[i].row * n_words + word]
        for i in range(n):
            fill_where(at(of.vectors, i * width + place), own[i], at(masks, place), of.steps[i])


@inlined
def list_places(of: OutputScorer, entries: Pointer[Entry], n: int) -> None:
    (bits, n_words, columns, _, _, listed), n_listed = of.labels, 0
    for i in range(n):
        first = 0
        for word in range(n_words):
            own = bits[entries[i].row * n_words + word] & columns[word]
            while own:
                listed[n_listed] = first + count_bits(columns[word] & ~(-1 << lowest_bit(own)))
                own, n_listed = other_bits(own), n_listed + 1
            first += count_bits(columns[word]) + QUAD - 1 & -QUAD
