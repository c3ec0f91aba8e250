"""The vectors of rows in classification, made from a bit for each class: see `RowLabels`.

A class that all of a node's rows have, or none, adds nothing to a gain, so it is left out of the
node's vectors. That leaves deep nodes with few classes to sum.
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
    """Return the classes of each row as 64-bit words, in an array of shape (rows, words).

    Bit 0 is always set, and stands for the row's weight. Bit c + 1 is set for each class c of the
    row, where classes are numbered across all outputs. The array is empty if the fit needs no bits:
    if it does not use the generic splitter, or is a regression.
    """
    if not plan.is_generic or not plan.sizes:
        return plan.class_bits
    labels = plan.padded_outputs[1:-3].reshape(-1, plan.n_outputs)
    bits = np.zeros((len(labels), plan.n_columns // 64 + 1), np.int64)
    _set_bits(labels, bits)
    return bits


@compiled
def _set_bits(labels: Floats, bits: Integers) -> None:
    """Set in each row of `bits`, which must be zero, bit 0 and bit c + 1 for each of its labels
    c."""
    for row in range(len(labels)):
        own = at(pointers(bits), row * bits.shape[1])
        own[0] = 1
        for k in range(labels.shape[1]):
            bit = as_int(labels[row, k]) + 1
            own[bit >> 6] |= 1 << (bit & 63)


@inlined
def _common_bits(state: OutputScorer, rows: RowSet, word: int) -> tuple[int, int]:
    """Return the OR and the AND, over these rows, of one 64-bit word of their class bits.

    A row has a bit set for each of its classes, so these are the classes that any row has, and
    those that all have.
    """
    bits, of_any, of_all = at(state.labels.bits, word), 0, -1
    for i in range(rows.n):
        own = bits[rows.entries[i].row * state.labels.n_words]
        of_any, of_all = of_any | own, of_all & own
    return of_any, of_all


@inlined
def lay_out_vectors(state: OutputScorer, rows: RowSet) -> bool:
    """Choose the layout of the vectors in which a node's class weights are summed, and store it in
    `state`. Return whether any output varies in the node.

    A vector has an element for the weight, and one for each class that some of the rows have and
    some do not, padded to groups of four. If it has more such groups than a row has nonzero
    elements, each row is to get a list of the indexes of those elements in place of a vector.
    """
    shape, width, n_constant = state.shape[0], 0, -1
    for word in range(state.labels.n_words):
        of_any, of_all = _common_bits(state, rows, word)
        bits, n_constant = of_any & ~of_all | (word == 0), n_constant + count_bits(of_all)
        state.labels.varying_bits[word] = bits
        while bits or width % QUAD:
            state.labels.words[width // QUAD], state.labels.masks[width] = (
                word,
                bits ^ other_bits(bits),
            )
            bits, width = other_bits(bits), width + 1
    shape.n_outputs, shape.n_columns, shape.width = state.n_outputs - n_constant, width - 1, width
    shape.n_listed = (1 + shape.n_outputs) * (width > QUAD * (1 + shape.n_outputs))
    return shape.n_outputs > 0


@inlined
def fill_vectors(state: OutputScorer, entries: Pointer[Entry], n: int) -> None:
    """Write a vector for each of n rows to `state.vectors`: the row's weight first and at each of
    its classes that vary in the node, and zero elsewhere.

    The weights must be in `state.row_weights`. It fills four elements of all rows at a time, which
    takes half as long as one row at a time.
    """
    (bits, n_words, _, words, masks, _), width, own = (
        state.labels,
        state.shape[0].width,
        state.counts,
    )
    for element in range(0, width, QUAD):
        word = words[element // QUAD]
        if element == 0 or word != words[element // QUAD - 1]:
            for i in range(n):
                own[i] = bits[entries[i].row * n_words + word]
        for i in range(n):
            fill_where(
                at(state.vectors, i * width + element),
                own[i],
                at(masks, element),
                state.row_weights[i],
            )


@inlined
def list_nonzero_indexes(state: OutputScorer, entries: Pointer[Entry], n: int) -> None:
    """Write to `state.labels.listed`, for each of n rows, the indexes at which it adds its weight
    to a vector of class weights.

    Those are index 0, for the total weight, and the indexes of its classes that vary in the node.
    Such lists replace the rows' own vectors where those would be mostly zeros.
    """
    (bits, n_words, varying_bits, _, _, listed), n_listed = state.labels, 0
    for i in range(n):
        first = 0
        for word in range(n_words):
            own = bits[entries[i].row * n_words + word] & varying_bits[word]
            while own:
                listed[n_listed] = first + count_bits(varying_bits[word] & ~(-1 << lowest_bit(own)))
                own, n_listed = other_bits(own), n_listed + 1
            first += count_bits(varying_bits[word]) + QUAD - 1 & -QUAD
