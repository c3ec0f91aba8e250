"""Runs of trees that lie together on the device, and how they are uploaded."""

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
    trees: Sequence[Tree]
    on_device: DeviceTrees | None = None


def device_bytes(tree: Tree) -> int:
    arrays = tree.arrays
    n_labels = len(arrays.value) * (len(arrays.value) > tree.n_leaves or len(arrays.label) > 0)
    of_leaves = (INTERNAL_NODE.itemsize + 4) * tree.n_leaves
    return of_leaves + arrays.value.nbytes + 2 * n_labels + arrays.members.nbytes


def divide_into_groups(
    trees: Sequence[Tree], known: list[TreeGroup], room: int
) -> Iterator[TreeGroup]:
    """The trees in order: those `known` parts that hold them, and new ones of `room` bytes."""
    by_first = {id(part.trees[0]): part for part in known}
    run: list[Tree] = []
    place = n_bytes = 0
    while place < len(trees):
        part, size = by_first.get(id(trees[place])), device_bytes(trees[place])
        is_known = part is not None and _starts_at(place, part.trees, trees)
        if run and (is_known or n_bytes + size > room or len(run) == _MAX_GROUP_TREES):
            yield TreeGroup(run)
            run, n_bytes = [], 0
        if part is not None and is_known:
            yield part
            place += len(part.trees)
        else:
            run.append(trees[place])
            place, n_bytes = place + 1, n_bytes + size
    if run:
        yield TreeGroup(run)


def _starts_at(place: int, some: Sequence[Tree], trees: Sequence[Tree]) -> bool:
    return list(map(id, some)) == list(map(id, trees[place : place + len(some)]))


def upload(gpu: Gpu, trees: Sequence[Tree], n_outputs: int) -> DeviceTrees:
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
