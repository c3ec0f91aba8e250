"""Making the trees of a fit obey `monotonic_cst`, which `tables/monotonic_cst.py` reads."""

from gpuforest.backends import select
from gpuforest.core.arrays import Signs
from gpuforest.core.threads import run_all
from gpuforest.model.monotonic import clipped
from gpuforest.model.tree import Tree


def constrained(trees: list[Tree], signs: Signs | None, n_jobs: int | None) -> list[Tree]:
    """Return the trees with their values clipped to obey the monotonic constraints `signs`, or
    unchanged if that is None. The trees must have been pruned already."""
    if signs is None:
        return trees
    return run_all(clipped, [(tree, signs) for tree in trees], select.count_threads(n_jobs))
