"""Listing a node's rows, or a histogram's bins, in the order of their codes, with no sort."""

from gpuforest.backends.cpu.splitters.generic.scratch import Chains
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, lowest_bit, other_bits
from gpuforest.core.jit import inlined, inner


@inlined
def link(chains: Chains, code: int, item: int) -> None:
    chains.following[item], chains.first[code] = chains.first[code], item + 1
    chains.marks[code >> 6] |= 1 << (code & 63)


@inlined
def list_bits(mask: int, first: int, listed: Pointer[int], n: int) -> int:
    """Add them to a list of n, counting from `first`. Returns its new length."""
    while mask:
        listed[n], mask, n = first + lowest_bit(mask), other_bits(mask), n + 1
    return n


@inner
def list_codes(chains: Chains) -> int:
    """Fill in `codes` once all items are linked, and return their number."""
    n = 0
    for word in range(N_BINS // 64):
        n, chains.marks[word] = list_bits(chains.marks[word], 64 * word, chains.codes, n), 0
    return n - (chains.first[MISSING_BIN] != 0)


@inlined
def unlink(chains: Chains, n_codes: int) -> None:
    for j in range(n_codes):
        chains.first[chains.codes[j]] = 0
    chains.first[MISSING_BIN] = 0
