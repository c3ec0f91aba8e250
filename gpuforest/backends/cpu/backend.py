"""The CPU's implementations of `Backend` and `Predictor`.

backends/protocol.py describes each method's arguments and results in full.
"""

from collections.abc import Generator, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.binning.quantize import is_short, quantize, without_bins
from gpuforest.backends.boosting.job import Booster, BoostingJob
from gpuforest.backends.cpu.data.matrix import HostMatrix
from gpuforest.backends.cpu.data.quantize import CpuBinner
from gpuforest.backends.cpu.data.sparse_table import quantize_for_finder, quantize_for_trees
from gpuforest.backends.cpu.explain.contributions import contributions
from gpuforest.backends.cpu.explain.permute import loss_increases
from gpuforest.backends.cpu.explain.quantiles import quantiles
from gpuforest.backends.cpu.explain.shap import shap_values
from gpuforest.backends.cpu.explain.similar import similar_rows
from gpuforest.backends.cpu.finder.column_copy import ColumnCopy
from gpuforest.backends.cpu.finder.partition_rows import CpuRows
from gpuforest.backends.cpu.grow.trees import CpuGrower
from gpuforest.backends.cpu.predict import leaf_sums, links
from gpuforest.backends.cpu.predict.visits import Visits
from gpuforest.backends.cuda import driver
from gpuforest.backends.leaf_targets import list_on_host
from gpuforest.backends.protocol import (
    Bootstrap,
    Finish,
    Grouping,
    PartitionRows,
    Predictor,
    RankedRows,
    Rules,
    Scoring,
    Table,
    Targets,
)
from gpuforest.backends.sampling.bootstrap import Sampler
from gpuforest.backends.sampling.random_choices import hashes
from gpuforest.core.arrays import (
    ON_HOST,
    Array,
    Element,
    Flags,
    Floats,
    Integers,
    Matrix,
    Seeds,
    plain,
)
from gpuforest.core.losses import Link
from gpuforest.core.sparse import SparseMatrix
from gpuforest.model.explain.covers import TreeCovers
from gpuforest.model.explain.explainer import Explainer
from gpuforest.model.explain.kept_targets import KeptTargets, TreeTargets
from gpuforest.model.explain.path_steps import TreeSteps
from gpuforest.model.tree import Forest, Tree, likeliest_classes


def _on_host(matrix: Matrix) -> HostMatrix:
    """Return the matrix itself if it is in host memory, and else a copy from the GPU."""
    return matrix if isinstance(matrix, ON_HOST) else driver.to_host(matrix)


def _as_numpy(array: Array) -> np.ndarray:
    """Return the array itself if it is NumPy's, and else a copy from the GPU."""
    return array if isinstance(array, np.ndarray) else driver.to_host(array)


class CpuBackend:
    """The back end that bins tables, grows trees and loads forests on `n_threads` CPU threads."""

    name = "cpu"

    def __init__(self, n_threads: int) -> None:
        self.n_threads, self._column_copy = n_threads, ColumnCopy()

    def quantize(
        self,
        matrix: Matrix,
        max_bins: int | None,
        rules: Rules | None = None,
        has_weight: Flags | None = None,
        categorical: tuple[int, ...] = (),
    ) -> Table:
        """Bin a matrix, and return it as a `Table`: for trees if `rules` are given, else for the
        split finder.

        A dense table gets no bins if its trees would not read them. That is so if it has no
        categorical feature, and either thresholds are random or the table is short and wide.
        """
        matrix = _on_host(matrix)
        categorical = categorical or (rules.categorical_indices if rules else ())
        if isinstance(matrix, SparseMatrix):
            if rules is None or max_bins is None:
                return quantize_for_finder(matrix, max_bins, self.n_threads, categorical)
            return quantize_for_trees(matrix, max_bins, self.n_threads, has_weight, categorical)
        binner = CpuBinner(matrix, self.n_threads)
        if rules and not categorical and (rules.is_random or is_short(matrix.shape)):
            return without_bins(binner, matrix.itemsize == 8, self.n_threads, has_weight)
        return quantize(binner, max_bins, self.n_threads, has_weight, categorical)

    def partition_rows(self, table: Table, grouping: Grouping) -> PartitionRows:
        """Return the split finder's rows of a table, grouped into nodes as `grouping` says."""
        return CpuRows(table, grouping, self.n_threads, self._column_copy)

    def grow(
        self, table: Table, targets: Targets, rules: Rules, seeds: Seeds, keep: bool = False
    ) -> Generator[Tree, None, None]:
        """Return a generator that grows and yields a tree for each seed.

        `keep`, which lets a GPU keep the trees for `load`, is ignored on the CPU.
        """
        return CpuGrower(table, targets, rules, len(seeds), self.n_threads).trees(seeds)

    def grow_and_finish(
        self, table: Table, targets: Targets, rules: Rules, seeds: Seeds, finish: Finish
    ) -> Generator[Tree, None, None]:
        """Grow a tree for each seed, and yield what `finish` makes of it."""
        return CpuGrower(table, targets, rules, len(seeds), self.n_threads).trees(seeds, finish)

    def boost(self, table: Table, job: BoostingJob) -> Booster:
        """Return a booster of the job's rows, which grows trees on this back end's threads."""
        # Imported here, so that those who only use forests never load the booster's loops.
        from gpuforest.backends.cpu.boost.booster import CpuBooster

        if validation := job.validation:
            job = job._replace(validation=validation._replace(matrix=_on_host(validation.matrix)))
        return CpuBooster(table, job, self.n_threads)

    def load(self, forest: Forest) -> Predictor:
        """Return a predictor that runs the forest on this back end's threads."""
        return CpuPredictor(forest, self.n_threads)


class CpuPredictor:
    """A forest that predicts and explains on `n_threads` CPU threads.

    A matrix that is on a GPU is first copied to the host.
    """

    name = "cpu"

    def __init__(self, forest: Forest, n_threads: int) -> None:
        self.forest, self.n_threads = forest, n_threads

    def predict(self, matrix: Matrix, link: Link = Link.IDENTITY) -> Floats:
        """Return each row's mean leaf values, or a booster's raw scores put through the link."""
        outputs = leaf_sums.predict(self.forest, _on_host(matrix), self.n_threads)
        return links.linked(outputs, link, self.n_threads)

    def labels(self, matrix: Matrix, classes: NDArray[Element]) -> NDArray[Element]:
        """Return the item of `classes` that the forest finds likeliest for each row."""
        return classes.take(leaf_sums.likeliest(self.forest, _on_host(matrix), self.n_threads))

    def stages(self, matrix: Matrix, link: Link = Link.IDENTITY) -> Iterator[Floats]:
        """Yield after each round of a booster what `predict` would return if it ended there."""
        for scores in leaf_sums.staged_scores(self.forest, _on_host(matrix), self.n_threads):
            yield links.linked(scores, link, self.n_threads)

    def staged_labels(
        self, matrix: Matrix, classes: NDArray[Element]
    ) -> Iterator[NDArray[Element]]:
        """Yield after each round of a booster what `labels` would return if it ended there."""
        for scores in self.stages(matrix):
            yield classes.take(likeliest_classes(scores, are_raw_scores=True))

    def predict_trees(self, matrix: Matrix) -> Floats:
        """Return each tree's own prediction for each row."""
        return leaf_sums.predict_trees(self.forest, _on_host(matrix), self.n_threads)

    def apply(self, matrix: Matrix, trees: range | None = None) -> NDArray[np.int32]:
        """Return the leaf that each row reaches in each of these trees, or in all, by tree and
        row."""
        forest = self.forest if trees is None else self.forest.part(trees.start, trees.stop)
        return leaf_sums.apply(forest, _on_host(matrix), self.n_threads)

    def out_of_bag(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, first_row: int = 0
    ) -> Floats:
        """Return each training row's prediction by the trees that did not draw it."""
        forest, matrix = self.forest, _on_host(matrix)
        return leaf_sums.out_of_bag(forest, matrix, bootstrap, seeds, first_row, self.n_threads)

    def shap_values(self, matrix: Matrix, covers: Explainer[TreeCovers]) -> tuple[Floats, Floats]:
        """Return the bias (n_rows, n_outputs) and SHAP values (n_rows, n_features, n_outputs).

        The bias is the expected prediction, and is the same for each row. `covers` is what the SHAP
        algorithm needs to know of each tree, worked out beforehand.
        """
        values = shap_values(self.forest, covers, _on_host(matrix), self.n_threads)
        return covers.bias[None].repeat(len(values), axis=0), values

    def contributions(self, matrix: Matrix, steps: Explainer[TreeSteps]) -> tuple[Floats, Floats]:
        """Return the bias, repeated for each row, and what each feature adds along the row's
        paths."""
        values = contributions(Visits(self.forest, _on_host(matrix), self.n_threads), steps)
        return steps.bias[None].repeat(len(values), axis=0), values

    def quantiles(self, matrix: Matrix, targets: KeptTargets, goals: Integers) -> Floats:
        """Return quantiles of the training targets that share leaves with each row.

        The result is (n_rows, n_goals). Each is the least target at which the running weight in the
        row's leaves reaches that item of `goals`, or else their greatest target.
        """
        return quantiles(Visits(self.forest, _on_host(matrix), self.n_threads), targets, goals)

    def leaf_targets(
        self, matrix: Matrix, rows: RankedRows, seeds: Seeds, trees: range, n_threads: int
    ) -> list[TreeTargets]:
        """Return, for each of these trees, the training targets in each of its leaves."""
        n_leaves = [tree.n_leaves for tree in self.forest.trees]
        return list_on_host(partial(self.apply, matrix), n_leaves, rows, seeds, trees, n_threads)

    def hash_leaves(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, trees: list[int]
    ) -> list[int]:
        """Return a checksum for each of these trees, of the leaves that its drawn rows reach.

        It is the sum, modulo 2**64, of a hash of the leaf of each distinct row that the tree drew.
        """
        matrix, sampler, totals = _on_host(matrix), Sampler(bootstrap), []
        for index in trees:
            (leaves,), is_drawn = self.apply(matrix, range(index, index + 1)), np.zeros(len(matrix))
            is_drawn[sampler.draw(seeds[index])] = 1
            counts = np.bincount(leaves, is_drawn).astype(np.uint64)
            totals.append(int(counts @ hashes(0, 0, len(counts))))
        return totals

    def loss_increases(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, keys: Seeds, scoring: Scoring
    ) -> Integers:
        """Return how much permuting each group of features adds to each tree's out-of-bag loss."""
        y, weights = plain(_as_numpy(scoring.y)), plain(_as_numpy(scoring.weights).ravel())
        scoring = scoring._replace(y=y, weights=weights)
        return loss_increases(
            self.forest, _on_host(matrix), bootstrap, seeds, keys, scoring, self.n_threads
        )

    def similar_rows(self, matrix: Matrix, reference: Matrix, k: int) -> tuple[Integers, Floats]:
        """Return the k reference rows most similar to each row, and their similarities."""
        return similar_rows(self.forest, _on_host(matrix), _on_host(reference), k, self.n_threads)
