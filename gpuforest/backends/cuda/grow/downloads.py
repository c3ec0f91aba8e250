"""Bringing grown batches of trees to the host, while the GPU grows the next."""

import threading
from collections.abc import Callable, Sequence

from gpuforest.backends.cuda.data.tree_groups import TreeGroup
from gpuforest.backends.cuda.grow.leaves import ClosedBatch
from gpuforest.backends.cuda.runtime.gpu import Gpu
from gpuforest.core.arrays import Rows
from gpuforest.model.tree import Tree

# Takes a tree that has just reached the host, and its rows leaf by leaf. It runs on another thread.
OnArrival = Callable[[Tree, Rows], None]


class Downloads:
    """Brings grown batches of trees to the host on another thread, one batch at a time.

    If the list `kept` is given, it gathers the batches whose device copies are to be reused for
    prediction. `on_arrival` is called for each tree as it reaches the host.
    """

    def __init__(
        self, gpu: Gpu, kept: list[TreeGroup] | None, on_arrival: OnArrival | None
    ) -> None:
        """Prepare to download batches of trees from this GPU.

        The list `kept`, if given, gathers the batches that stay on the device for prediction.
        `on_arrival`, if given, is called with each downloaded tree and its rows, leaf by leaf.
        """
        self._gpu, self._kept, self._on_arrival = gpu, kept, on_arrival
        self._thread: threading.Thread | None = None
        self._done: list[TreeGroup] = []
        self._errors: list[BaseException] = []

    @property
    def holds_memory(self) -> bool:
        """Whether some batch that was handed over still takes device memory."""
        return bool(self._thread or self._done or self._kept)

    def start(self, grown: ClosedBatch, keep: bool) -> None:
        """Start downloading a batch. With `keep`, its device copy outlives the download."""
        thread = threading.Thread(target=self._run, args=(grown, keep), name="gpuforest-download")
        try:
            thread.start()
            self._thread = thread
        except RuntimeError:  # At the system's limit, or while Python exits.
            self._run(grown, keep)

    def _run(self, grown: ClosedBatch, keep: bool) -> None:
        """Download a batch, and leave its trees or the error for `finish`."""
        try:
            trees = grown.download(self._gpu)
            if self._on_arrival:
                for tree, rows in zip(trees, grown.download_rows(self._gpu, trees), strict=True):
                    self._on_arrival(tree, rows)
            self._done.append(TreeGroup(trees, grown.trees if keep else None))
        except BaseException as error:
            self._errors.append(error)

    def finish(self) -> Sequence[Tree]:
        """Wait for the batch that is being downloaded, and return its trees: none if there is no
        such batch. An error of the download is raised here."""
        if self._thread:
            self._thread.join()
            self._thread = None
        if self._errors:
            raise self._errors.pop()  # Kept by nothing, since its traceback holds device memory.
        if not self._done:
            return ()
        group = self._done.pop()
        if group.on_device is not None and self._kept is not None:
            self._kept.append(group)
        return group.trees

    def drop_kept(self) -> None:
        """Free the device copies that were kept for prediction."""
        if self._kept:
            self._kept.clear()
