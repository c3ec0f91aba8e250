"""Sharing the split finder's work on a batch of nodes among threads."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.finder.view import ALL_WHOLE, PIECE, share_out
from gpuforest.core.arrays import Records
from gpuforest.core.threads import run_all

NO_WORDS = np.empty(0, np.int64)


class Probabilities(NamedTuple):
    pieces: Records
    firsts: list[int]  # The first piece of each share, and after the last.
    n_parts: int  # Pieces that are less than their node.

    def run(self, task: Callable[[Records, bool], None]) -> None:
        """Call `task(pieces, False)` for each share; then if there are parts, with all and True."""
        if self is ALONE:
            return task(self.pieces, False)
        spans = itertools.pairwise(self.firsts)
        run_all(task, [(self.pieces[a:b], False) for a, b in spans], len(self.firsts) - 1)
        if self.n_parts:
            task(self.pieces, True)


ALONE = Probabilities(ALL_WHOLE, [0, 0], 0)


def shares_of(
    nodes: Records, work: int, most_rows: int, n_threads: int, least: int
) -> Probabilities:
    """Of at least `least` rows each. The nodes have at most `most_rows` together."""
    if n_threads == 1 or most_rows < least:
        return ALONE
    pieces, firsts = np.empty(len(nodes) + n_threads, PIECE), np.empty(n_threads + 1, np.int64)
    if (n_shares := share_out(nodes, work, least, pieces, firsts)) == 1:
        return ALONE
    pieces = pieces[: firsts[n_shares]]
    return Probabilities(pieces, firsts[: n_shares + 1].tolist(), int(pieces["part"].max()) + 1)
