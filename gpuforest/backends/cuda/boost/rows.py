"""Putting a booster's rows, labels and rules on the device. Kernels: boost/thresholds.cu."""

import numpy as np

from gpuforest.backends.binning.categories import categories_of
from gpuforest.backends.boosting.job import BoostingJob, BoostingRules, Labels, Validation
from gpuforest.backends.boosting.plan import BoostingPlan, weighing_of
from gpuforest.backends.cuda.boost.sizes import TreeShape
from gpuforest.backends.cuda.data.matrix import on_device
from gpuforest.backends.cuda.runtime.boost_structs import (
    CategoryLists,
    DeviceBoostingRules,
    DeviceLoss,
    ScoredRows,
)
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import bin_stride, blocks
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import Floats
from gpuforest.core.constants import MAX_ROWS, N_BINS
from gpuforest.core.losses import Link


def device_loss(rules: BoostingRules, plan: BoostingPlan) -> DeviceLoss:
    """Return the job's loss as kernels take it."""
    slopes = plan.quantile, plan.above, plan.below
    return DeviceLoss(
        int(rules.loss.kind), plan.n_scores, rules.loss.power, *slopes, plan.least_size
    )


def device_rules(
    gpu: Gpu, table: Table, job: BoostingJob, plan: BoostingPlan
) -> DeviceBoostingRules:
    """Return the job's rules as kernels take them, with the thresholds of the table's bins."""
    rules, n_features = job.rules, table.n_features

    def upload(array: np.ndarray | None, dtype: type) -> Buffer | None:
        """Return a device copy of an array as `dtype`, or None unless it has a nonzero item."""
        return gpu.upload(array.astype(dtype)) if array is not None and array.any() else None

    thresholds = gpu.empty(n_features * N_BINS, np.float64)
    gpu.launch(
        "list_thresholds", n_features, gpu.upload(table.low), gpu.upload(table.high), thresholds
    )
    interactions = rules.interactions
    return DeviceBoostingRules(
        learning_rate=rules.learning_rate,
        l2=plan.l2,
        min_hessian=plan.min_hessian,
        max_step=plan.max_step,
        max_features=rules.max_features,
        category_penalty=plan.category_penalty,
        weight_unit=plan.weight_unit,
        seed=rules.seed % 2**64,
        seen_below=plan.seen_below,
        n_features=n_features,
        max_splits=TreeShape(rules, plan.n_rows, n_features).max_splits,
        max_depth=min(rules.max_depth, MAX_ROWS),
        min_samples_leaf=min(rules.min_samples_leaf, MAX_ROWS),
        max_path_features=rules.max_path_features,
        wide_bits=plan.wide_bits,
        packed_bits=plan.packed_bits,
        may_narrow=plan.may_narrow,
        refits=plan.refits,
        has_unit_hessians=job.labels.weights is None and rules.loss.link is Link.IDENTITY,
        n_orders=len(plan.orders),
        n_groups=0 if interactions is None else len(interactions),
        orders=gpu.upload(plan.orders) if plan.orders.size else None,
        interactions=None if interactions is None else gpu.upload(interactions.astype(np.uint8)),
        signs=upload(rules.signs, np.int32),
        is_categorical=upload(np.isin(np.arange(n_features), rules.categorical_indices), np.uint8),
        thresholds=thresholds,
    )


def training_rows(gpu: Gpu, table: Table, job: BoostingJob, plan: BoostingPlan) -> ScoredRows:
    """Return the rows that the job fits. A subset of the table gets a copy of its bins."""
    bins, stride, labels = table.bins, bin_stride(table.n_features), job.labels
    if job.rows is not None:
        y, weights, scores = labels
        labels = Labels(
            y[job.rows],
            None if weights is None else weights[job.rows],
            scores if len(scores) == 1 else scores[job.rows],
        )
        bins = gpu.empty(plan.n_rows * stride, np.uint8)
        listed = gpu.upload(job.rows.astype(np.int32))
        gpu.launch(
            "gather", blocks(plan.n_rows), table.bins, stride // 4, listed, plan.n_rows, bins
        )
    return _scored_rows(gpu, bins, stride, labels, plan.weight_unit)


def validation_rows(
    gpu: Gpu,
    table: Table,
    validation: Validation,
    categorical: tuple[int, ...],
    rules: DeviceBoostingRules,
) -> tuple[ScoredRows, float]:
    """Return the validation rows, binned by the table's thresholds, and their total weight."""
    matrix, stride = on_device(gpu, validation.matrix), bin_stride(table.n_features)
    bins = gpu.empty(matrix.n_rows * stride, np.uint8)
    lists = _category_lists(gpu, table, categorical)
    arguments = matrix, rules.thresholds, rules.is_categorical, lists, bins, stride
    gpu.launch("bin_by_thresholds", blocks(matrix.n_rows * table.n_features), *arguments)
    unit, total = weighing_of(validation.labels.weights, matrix.n_rows)
    return _scored_rows(gpu, bins, stride, validation.labels, unit), total


def _category_lists(gpu: Gpu, table: Table, categorical: tuple[int, ...]) -> CategoryLists:
    """Return the categories of these features with their bins. Other features list none."""
    features = sorted(categorical)
    found = [categories_of(table, feature) for feature in features]
    counts = np.zeros(table.n_features + 1, np.int64)
    counts[1:][features] = [len(each.values) for each in found]
    return CategoryLists(
        gpu.upload(counts.cumsum()),
        gpu.upload(np.concatenate([np.empty(0), *(each.values for each in found)])),
        gpu.upload(np.concatenate([np.empty(0, np.uint8), *(each.bins for each in found)])),
    )


def _scored_rows(gpu: Gpu, bins: Buffer, stride: int, labels: Labels, unit: float) -> ScoredRows:
    """Return rows that have these bins, with their labels. Weights are taken times `unit`."""
    n_rows, n_scores = len(labels.y), labels.scores.shape[1]
    scores = gpu.empty(n_scores * n_rows, np.float64)
    if len(labels.scores) == 1:
        initial = gpu.upload(labels.scores)
        gpu.launch("fill_scores", blocks(len(scores)), initial, n_rows, len(scores), scores)
    else:
        gpu.write(scores, labels.scores.T)
    weights = None if labels.weights is None else gpu.upload(labels.weights * unit)
    return ScoredRows(bins, stride, n_rows, gpu.upload(labels.y), weights, scores)


def download_scores(gpu: Gpu, rows: ScoredRows) -> Floats:
    """Return the raw scores of some rows on the host, as (n_rows, n_scores)."""
    return np.ascontiguousarray(gpu.download(rows.scores).reshape(-1, rows.n_rows).T)
