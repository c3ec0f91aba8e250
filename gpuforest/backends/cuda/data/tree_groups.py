"""Groups of consecutive trees that lie together on the device, and how they are uploaded."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cuda.runtime.gpu import Gpu
from gpuforest.backends.cuda.runtime.structs import DeviceTrees
from gpuforest.core.records import INTERNAL_NODE
from gpuforest.model.tree import Tree

MAX_GROUP_BYTES = 2**29
_MAX_GROUP_TREES = 128
_PAD = np.zeros(1, INTERNAL_NODE)


class TreeGroup(NamedTuple):
    """Consecutive trees of a forest, and their copy on the device if they have one."""

    trees: Sequence[Tree]
    on_device: DeviceTrees | None = None


def device_bytes(tree: Tree) -> int:
    """Return the device memory that `upload` takes for one tree."""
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
    """
    by_first = {id(group.trees[0]): group for group in known}
    run: list[Tree] = []
    index = n_bytes = 0
    while index < len(trees):
        group, size = by_first.get(id(trees[index])), device_bytes(trees[index])
        is_known = group is not None and _starts_at(index, group.trees, trees)
        if run and (is_known or n_bytes + size > max_bytes or len(run) == _MAX_GROUP_TREES):
            yield TreeGroup(run)
            run, n_bytes = [], 0
        if group is not None and is_known:
            yield group
            index += len(group.trees)
        else:
            run.append(trees[index])
            index, n_bytes = index + 1, n_bytes + size
    if run:
        yield TreeGroup(run)


def _starts_at(index: int, some: Sequence[Tree], trees: Sequence[Tree]) -> bool:
    """Return whether the very objects in `some` are those of `trees` from `index` on."""
    return list(map(id, some)) == list(map(id, trees[index : index + len(some)]))


def upload(gpu: Gpu, trees: Sequence[Tree], n_outputs: int) -> DeviceTrees:
    """Return a device copy of some trees, with their arrays joined end to end.

    Each tree's internal nodes are padded by one, so that they are as many as its leaves. Offsets
    into the leaf values and the categories are changed to count through the joined arrays.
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
        counts = np.concatenate([tree.category_runs[1] for tree in trees])
        internal_nodes = (
            trees[0]
            ._replace(internal_nodes=internal_nodes)
            .with_categories(counts, trees[0].members)
            .internal_nodes
        )
    return DeviceTrees(
        starts=gpu.upload(np.cumsum([0, *(tree.n_leaves for tree in trees)], dtype=np.int32)),
        n_trees=len(trees),
        internal_nodes=gpu.upload(internal_nodes),
        value=gpu.upload(np.concatenate([tree.value for tree in arrays])),
        first=first,
        label=gpu.upload(np.concatenate([tree.label for tree in arrays])),
        n_outputs=n_outputs,
        members=members,
    )
