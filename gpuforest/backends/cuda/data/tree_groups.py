"""Groups of consecutive trees that lie together on the device, and how they are uploaded."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cuda.runtime.gpu import Gpu
from gpuforest.backends.cuda.runtime.structs import DeviceTrees
from gpuforest.core.constants import IS_CATEGORICAL
from gpuforest.core.records import INTERNAL_NODE
from gpuforest.model.pools import NO_POOLS
from gpuforest.model.tree import MEMBER_STEP, Tree

MAX_GROUP_BYTES = 2**29
_MAX_GROUP_TREES = 128
_PAD = np.zeros(1, INTERNAL_NODE)


class TreeGroup(NamedTuple):
    """Consecutive trees of a forest, and their copy on the device if they have one."""

    trees: Sequence[Tree]
    on_device: DeviceTrees | None = None


def device_bytes(tree: Tree) -> int:
    """Return the device memory that `upload` takes for one tree, beside any shared pools."""
    arrays = tree.arrays
    n_labels = len(arrays.value) * (len(arrays.value) > tree.n_leaves or len(arrays.label) > 0)
    of_leaves = (INTERNAL_NODE.itemsize + 4) * tree.n_leaves
    return of_leaves + arrays.value.nbytes + 2 * n_labels + arrays.members.nbytes


def divide_into_groups(
    trees: Sequence[Tree], known: list[TreeGroup], max_bytes: int
) -> Iterator[TreeGroup]:
    """Yield groups of consecutive trees that between them hold all the trees, in order.

    A `known` group is reused, with its device copy, where the same tree objects come next. The
    other trees form new groups of at most `max_bytes` on the device, or of a single larger tree.
    Those trees of a group that have pools have the same.
    """
    by_first = {id(group.trees[0]): group for group in known}
    run: list[Tree] = []
    index, n_bytes, pools = 0, 0, NO_POOLS
    while index < len(trees):
        group, size = by_first.get(id(trees[index])), device_bytes(trees[index])
        is_known = group is not None and _starts_at(index, group.trees, trees)
        is_full = n_bytes + size > max_bytes or len(run) == _MAX_GROUP_TREES
        own_pools = trees[index].pools or pools
        if run and (is_known or is_full or (pools and own_pools is not pools)):
            yield TreeGroup(run)
            run, n_bytes = [], 0
        if group is not None and is_known:
            yield group
            index += len(group.trees)
        else:
            run.append(trees[index])
            index, n_bytes, pools = index + 1, n_bytes + size, own_pools
    if run:
        yield TreeGroup(run)


def _starts_at(index: int, some: Sequence[Tree], trees: Sequence[Tree]) -> bool:
    """Return whether the very objects in `some` are those of `trees` from `index` on."""
    return list(map(id, some)) == list(map(id, trees[index : index + len(some)]))


def upload(gpu: Gpu, trees: Sequence[Tree], n_outputs: int) -> DeviceTrees:
    """Return a device copy of some trees, with their arrays joined end to end.

    Each tree's internal nodes are padded by one, so that they are as many as its leaves. Offsets
    into the leaf values and the categories are changed to count through the joined arrays. Those
    trees that have pools must have the same.
    """
    arrays, first, members = [tree.listed(n_outputs) for tree in trees], None, None
    if len(arrays[0].first):
        sizes = np.concatenate([[0], *(np.diff(tree.first) for tree in arrays)])
        first = gpu.upload(sizes.cumsum(dtype=np.int32))
    # As plain bytes, which NumPy joins far faster than records.
    parts = [part.view(np.uint8) for tree in arrays for part in (tree.internal_nodes, _PAD)]
    internal_nodes = np.concatenate(parts).view(INTERNAL_NODE)
    if any(len(tree.members) for tree in trees):
        members = gpu.upload(np.concatenate([tree.members for tree in trees]))
        starts = np.cumsum([0, *(len(tree.members) for tree in trees[:-1])])
        shifts = MEMBER_STEP * starts.repeat([tree.n_leaves for tree in trees])
        is_categorical = internal_nodes["test"] >= IS_CATEGORICAL
        internal_nodes["threshold"][is_categorical] += shifts[is_categorical]
    pools = next((tree.pools for tree in trees if tree.pools), NO_POOLS)
    return DeviceTrees(
        starts=gpu.upload(np.cumsum([0, *(tree.n_leaves for tree in trees)], dtype=np.int32)),
        n_trees=len(trees),
        internal_nodes=gpu.upload(internal_nodes),
        value=gpu.upload(np.concatenate([tree.value for tree in arrays])),
        first=first,
        label=gpu.upload(np.concatenate([tree.label for tree in arrays])),
        n_outputs=n_outputs,
        members=members,
        pools=gpu.upload(pools.runs) if pools else None,
    )
