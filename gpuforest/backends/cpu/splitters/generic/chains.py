"""Grouping items by local bin, and listing the occupied bins in order, without a sort.

Each bin has a *chain*, which is a linked list of its items, and a bit that marks it as occupied.
"""

from gpuforest.backends.cpu.splitters.generic.scratch import Chains
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, lowest_bit, other_bits
from gpuforest.core.jit import inlined, inner


@inlined
def link(chains: Chains, bin: int, item: int) -> None:
    """Put an item at the front of a bin's linked list, and mark the bin as occupied.

    A link is an item's number plus one, so that 0 ends a list.
    """
    chains.following[item], chains.first[bin] = chains.first[bin], item + 1
    chains.marks[bin >> 6] |= 1 << (bin & 63)


@inlined
def list_bits(mask: int, first: int, listed: Pointer[int], n: int) -> int:
    """Append `first` plus the index of each set bit of `mask`, in ascending order, to a list that
    has n elements. Return the list's new length."""
    while mask:
        listed[n], mask, n = first + lowest_bit(mask), other_bits(mask), n + 1
    return n


@inner
def list_occupied_bins(chains: Chains) -> int:
    """Write the bins whose linked lists have items to `chains.local_bins`, in ascending order, and
    clear the bits that marked them. Return their number, without the bin of missing values."""
    n = 0
    for word in range(N_BINS // 64):
        n, chains.marks[word] = list_bits(chains.marks[word], 64 * word, chains.local_bins, n), 0
    return n - (chains.first[MISSING_BIN] != 0)


@inlined
def unlink(chains: Chains, n_bins: int) -> None:
    """Empty the linked lists of the first `n_bins` bins in `chains.local_bins`, and that of missing
    values."""
    for j in range(n_bins):
        chains.first[chains.local_bins[j]] = 0
    chains.first[MISSING_BIN] = 0
