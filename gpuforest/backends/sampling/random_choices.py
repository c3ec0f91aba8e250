"""The random choices of a fit, as far as they are made once for every back end.

Randomness is a hash of a seed and an index, never a stream, so the order of work is free.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import Bootstrap, Targets
from gpuforest.backends.sampling.bootstrap import Sampler, fill_hashes
from gpuforest.core.arrays import Floats, Integers, Seeds
from gpuforest.core.constants import SUM_BITS
from gpuforest.core.threads import even_ranges

# The forest seed OWN_SEEDS + s gives its trees the very seed s, and so grows the tree of that seed
# again.
OWN_SEEDS = 2**64


def hashes(key: int, start: int, stop: int) -> Seeds:
    """Return outputs number `start` to `stop` of the SplitMix64 generator seeded with `key`."""
    out = np.empty(stop - start, np.uint64)
    fill_hashes(np.uint64(key), start, out)
    return out


def tree_seeds(seed: int, start: int, stop: int) -> Seeds:
    """Return the seeds of trees `start` to `stop` of the forest that has this seed.

    A seed of OWN_SEEDS + s gives every tree the seed s itself.
    """
    if seed >= OWN_SEEDS:
        return np.full(stop - start, seed - OWN_SEEDS, np.uint64)
    return hashes(int(hashes(seed % 2**64, 0, 1)[0]), start, stop)


def bootstrap(n_rows: int, n_draws: int, weights: Floats | None) -> Bootstrap:
    """Return a `Bootstrap` of `n_draws` draws with replacement, in proportion to `weights`.

    The weights are scaled to integers and rounded up, so that no positive weight becomes zero.
    """
    steps = np.empty(0, np.int64)
    if weights is not None and weights.min() < weights.max():
        exponent = SUM_BITS - n_rows.bit_length() - int(np.frexp(weights.max())[1])
        steps = np.ceil(np.ldexp(weights, exponent)).astype(np.int64)
    return Bootstrap(n_rows, n_draws, steps.cumsum())


def draw_rows(bootstrap: Bootstrap, seed: np.uint64) -> NDArray[np.int32]:
    """Return the rows that the tree with this seed draws, with repeats."""
    return Sampler(bootstrap).draw(seed).view(np.int32)


def row_order(targets: Targets, by_target: bool = False) -> NDArray[np.uint32] | None:
    """Return the rows that a root may hold, or None for every row in order.

    Rows of weight zero are left out. The rest are sorted by class, or with `by_target` by target.
    Partitions are stable, so each class is then one run in every node.
    """
    weights, order = targets.weights, None
    if targets.n_classes or by_target:
        keys = targets.y if by_target else targets.y.astype(np.uint16)
        order = np.argsort(keys, kind="stable").astype(np.uint32)
    if weights is None or weights.all():
        return order
    return np.flatnonzero(weights).astype(np.uint32) if order is None else order[weights[order] > 0]


def balancing_weights(class_draws: Integers) -> Floats:
    """Return class weights that divide a tree's total equally among the classes that it drew.

    `class_draws` has the number of draws of each class along its last axis.
    """
    n_drawn = np.count_nonzero(class_draws, axis=-1, keepdims=True)
    return class_draws.sum(axis=-1, keepdims=True) / (n_drawn * np.maximum(class_draws, 1))


def count_shuffles(n_features: int, n_drawn: int) -> int:
    """Return how many shuffles of the features to prepare: a power of two, up to 256.

    The more features there are, the fewer shuffles, which bounds their memory. If all features are
    drawn, their order only breaks ties, which is not worth megabytes.
    """
    budget = 2**12 if n_drawn == n_features >= 1024 else 2**18
    return max(1, min(256, budget >> n_features.bit_length()))


@functools.lru_cache(maxsize=8)
def feature_orders(n_features: int, n_shuffles: int) -> NDArray[np.int32]:
    """Return the shuffles from which nodes draw features, as (2 * n_shuffles, 2 * n_features).

    `n_shuffles` is a power of two. Each row holds one shuffle twice over. A node's key picks a row
    and an offset in it, and the next `n_features` items are its draw. That costs no work or memory
    per node, and each feature is equally likely at each position. With each shuffle comes its
    reverse, so either of two features is first half of the time.
    """
    orders = np.empty((2, n_shuffles, 2, n_features), np.int32)
    for start, stop in even_ranges(n_shuffles, 1, 1, 1 + 2**14 // n_features):
        orders[0, start:stop] = _shuffles(start, stop, n_features)[:, None]
    orders[1] = orders[0, ..., ::-1]
    return orders.reshape(2 * n_shuffles, -1)


def _shuffles(start: int, stop: int, n: int) -> np.ndarray:
    """Return shuffles number `start` to `stop` of range(n), one in each row.

    Each is the `argsort` of its n hashes. A sort with the indices in the low bits is several times
    quicker, and gives the same unless two hashes agree in all the other bits.
    """
    keys, n_bits = hashes(0, start * n, stop * n).reshape(-1, n), n.bit_length()
    keys >>= n_bits
    keys <<= n_bits
    keys |= np.arange(n, dtype=np.uint32)
    keys.sort()
    indices = keys.astype(np.uint32)
    indices &= 2**n_bits - 1
    keys >>= n_bits
    if (keys[:, 1:] == keys[:, :-1]).any():
        return hashes(0, start * n, stop * n).reshape(-1, n).argsort()
    return indices


@functools.lru_cache(maxsize=8)
def feature_positions(n_features: int, n_shuffles: int) -> NDArray[np.int32]:
    """Return each feature's index in each shuffle from which nodes draw features.

    The result is [shuffle][feature], and its rows are the inverses of those of `feature_orders`.
    """
    shuffles = feature_orders(n_features, n_shuffles)[:, :n_features]
    positions = np.empty(shuffles.shape, np.int32)
    for own, shuffle in zip(positions, shuffles, strict=True):
        own[shuffle] = np.arange(n_features, dtype=np.int32)
    return positions
