"""The `Booster` of backends/boosting/job.py on one GPU."""

import math

import numpy as np

from gpuforest.backends.boosting.constants import LOSS_ROWS
from gpuforest.backends.boosting.job import BoostingJob, MeanLosses, Round
from gpuforest.backends.boosting.nodes import trees_of
from gpuforest.backends.boosting.plan import mean_loss, plan_boosting
from gpuforest.backends.cuda.boost import rows
from gpuforest.backends.cuda.boost.rounds import BatchGrower, DeviceJob, GrownBatch
from gpuforest.backends.cuda.boost.sizes import TreeShape, plan_batches
from gpuforest.backends.cuda.runtime.gpu import Gpu
from gpuforest.backends.cuda.runtime.layout import blocks
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import Floats
from gpuforest.core.constants import CATEGORY_WORDS
from gpuforest.core.losses import Link

# The card is idle while the host makes the trees of a call, which costs less for each when there
# are several. Rounds on so many bins, times scores, take long enough by themselves.
_MOST_ROUNDS, _CELLS_AT_ONCE = 8, 2**28


def kernels_of(job: BoostingJob, table: Table) -> list[str]:
    """Return the name of one kernel from each file that a job needs, the slow to compile first."""
    is_needed = {
        "gather": job.rows is not None,
        "allow_features": TreeShape(job.rules, table.n_rows, table.n_features).limits_features,
        "weigh_digits": job.rules.loss.refits_leaves,
        "sum_losses": job.tracks_loss,
    }
    usual = "search_features", "plan_step", "measure_gradients", "sum_histograms", "sum_leaves"
    return [*usual, "move_seen_rows", "list_thresholds", *filter(is_needed.get, is_needed)]


class CudaBooster:
    """A job's rows and their raw scores on a GPU."""

    def __init__(self, gpu: Gpu, table: Table, job: BoostingJob) -> None:
        """Put the job on the table's GPU, and allocate the memory in which its trees grow."""
        plan = plan_boosting(table, job)
        self._gpu, self._table, self._n_scores = gpu, table, plan.n_scores
        rules, validation = rows.device_rules(gpu, table, job, plan), None
        self._total_weights = {"training": plan.total_weight}
        if job.validation is not None:
            validation, self._total_weights["validation"] = rows.validation_rows(
                gpu, table, job.validation, job.rules.categorical_indices, rules
            )
        training = rows.training_rows(gpu, table, job, plan)
        has_classes = job.rules.loss.link is Link.SOFTMAX
        normalizers = gpu.empty(2 * plan.n_rows, np.float64) if has_classes else None
        loss = rows.device_loss(job.rules, plan)
        self._job = DeviceJob(loss, rules, training, validation, normalizers, job.tracks_loss)

        shape = TreeShape(job.rules, plan.n_rows, table.n_features)
        capacities, self._batch_size = plan_batches(shape, plan.n_scores, gpu.free_bytes())
        self._grower = BatchGrower(gpu, self._job, shape, capacities, self._batch_size)
        n_cells = plan.n_rows * table.n_features * plan.n_scores
        self.rounds_at_once = max(1, min(_MOST_ROUNDS, _CELLS_AT_ONCE // n_cells))

    def grow(self, rounds: range) -> list[Round]:
        """Grow the rounds with these numbers, and add each one's trees to the scores."""
        if not rounds:
            return []
        grown = [self._grow_round(number) for number in rounds]
        nodes = [tree for batches in grown for batch in batches for tree in batch.nodes]
        masks = [tree for batches in grown for batch in batches for tree in batch.masks]
        roots = np.cumsum([0, *map(len, nodes[:-1])], dtype=np.int64)
        # Joining records field by field is slow, so they are joined as bytes.
        joined = np.concatenate([tree.view(np.uint8) for tree in nodes]).view(nodes[0].dtype)
        words = np.concatenate([np.empty((0, CATEGORY_WORDS), np.int64), *masks])
        trees, gains = trees_of(joined, roots, words, self._table)
        n = self._n_scores
        return [
            Round(
                trees[i * n : (i + 1) * n],
                gains[i * n : (i + 1) * n],
                self._means(batches[-1].loss_sums) if self._job.tracks_loss else None,
            )
            for i, batches in enumerate(grown)
        ]

    def _grow_round(self, number: int) -> list[GrownBatch]:
        """Grow a tree for each score, in batches that all start from the present scores."""
        job, scores, size = self._job, range(self._n_scores), self._batch_size
        if job.normalizers:
            arguments = job.loss, job.training, job.normalizers
            self._gpu.launch("normalize_scores", blocks(job.training.n_rows), *arguments)
        return [self._grower.grow(number, scores[first : first + size]) for first in scores[::size]]

    def losses(self) -> MeanLosses:
        """Return the losses at the present scores."""
        gpu, found = self._gpu, {}
        for name, own in self._job.row_sets.items():
            sums = gpu.empty(blocks(own.n_rows, LOSS_ROWS), np.float64)
            gpu.launch("sum_losses", len(sums), self._job.loss, own, sums)
            found[name] = gpu.download(sums)
        return self._means(found)

    def _means(self, loss_sums: dict[str, Floats]) -> MeanLosses:
        """Return the mean losses, given the sums over the blocks of each set of rows."""
        means = {
            name: mean_loss(sums, self._total_weights[name]) for name, sums in loss_sums.items()
        }
        return MeanLosses(means["training"], means.get("validation", math.nan))

    def scores(self) -> tuple[Floats, Floats | None]:
        """Return the raw scores of the job's training rows, and of its validation rows if any.

        They are on the host, as (n_rows, n_scores).
        """
        gpu, job = self._gpu, self._job
        validation = None if job.validation is None else rows.download_scores(gpu, job.validation)
        return rows.download_scores(gpu, job.training), validation
