"""What a fit that adds trees to an earlier one must check and carry over."""

import numpy as np

from gpuforest.backends import select
from gpuforest.backends.protocol import Targets
from gpuforest.backends.sampling import bagging
from gpuforest.core.arrays import Matrix, Seeds, Signs
from gpuforest.core.criteria import CRITERIA
from gpuforest.fit import fingerprint
from gpuforest.fit.fitted import Fitted, Settings, TreeBatch
from gpuforest.fit.parameters.record import Parameters

_FINGERPRINT_TREES = 16  # How many trees have their leaf counts checked, where a few will do.


def check_parameters(parameters: Parameters, earlier: Fitted) -> None:
    """Raise a ValueError if trees with these parameters cannot be added to the earlier model."""
    if parameters.n_estimators < len(earlier.forest.trees):
        raise ValueError(
            f"n_estimators={parameters.n_estimators} must be larger or equal to len(estimators_)="
            f"{len(earlier.forest.trees)} when warm_start=True. Raise it, or set warm_start=False "
            "to fit afresh."
        )
    old, new = earlier.criterion, CRITERIA[parameters.criterion]
    if (old.is_centred, old.needs_medians) != (new.is_centred, new.needs_medians):
        raise ValueError(
            f"A warm start cannot change the criterion from {earlier.criterion.name!r} to "
            f"{parameters.criterion!r}. Set warm_start=False to fit afresh."
        )
    if parameters.keep_targets and earlier.targets is None:
        raise ValueError(
            "keep_targets=True cannot begin with a warm start, since the earlier trees kept no "
            "targets. Set warm_start=False to fit afresh."
        )


def check_signs(signs: Signs | None, earlier: Fitted) -> None:
    """Raise a ValueError unless the monotonic constraints are those of the earlier model."""
    before = None if earlier.forest.signs is None else earlier.forest.signs.tolist()
    if before != (None if signs is None else signs.tolist()):
        raise ValueError(
            f"monotonic_cst cannot change in a warm start, and the earlier trees have {before}. "
            "Set it back, or set warm_start=False to fit afresh."
        )


def check_rows(parameters: Parameters, earlier: Fitted, matrix: Matrix, targets: Targets) -> None:
    """Raise a ValueError unless the rows, targets and draws are those of the earlier model.

    An out-of-bag score needs this, since it must know which rows the earlier trees saw.
    """
    new = _tree_batch(targets, earlier.seeds)
    is_alike = all(
        tree_batch.draws_like(new) and fingerprint.targets_match(tree_batch, targets.y)
        for tree_batch in earlier.tree_batches
    )
    # After an out-of-bag score, all the trees are known to share their rows.
    n_trees = _FINGERPRINT_TREES if earlier.out_of_bag else len(earlier.seeds)
    predictor = select.for_predict(parameters.device, parameters.n_jobs, matrix, earlier.forest)
    if not (is_alike and fingerprint.leaf_counts_match(earlier, predictor, matrix, n_trees)):
        raise ValueError(
            "oob_score with warm_start needs the same rows in the same order, and the same "
            "weights, bootstrap and max_samples, in every fit, or it is unknown which rows the "
            "earlier trees saw. Set oob_score=False or warm_start=False."
        )


def extended(
    tree_batches: tuple[TreeBatch, ...], targets: Targets, seeds: Seeds, settings: Settings
) -> tuple[TreeBatch, ...]:
    """Return the tree batches with the new trees of these seeds added. A batch records the seeds of
    consecutive trees that drew from the same rows in the same way.

    The new trees join the last batch if they drew as it did, under the same stored settings, so
    that only one table of weights is stored. `settings` are stored only if some rows are so heavy
    that nearly every tree draws them.
    """
    new = _tree_batch(targets, seeds)
    if targets.bootstrap is not None and bagging.has_heavy_rows(targets.bootstrap):
        new = new._replace(settings=settings)
    if not tree_batches:
        return (new,)
    last = tree_batches[-1]
    if last.checks_all and last.draws_like(new) and last.settings == new.settings:
        return (*tree_batches[:-1], last._replace(seeds=np.concatenate([last.seeds, seeds])))
    return (*tree_batches, new) if len(seeds) else tree_batches


def _tree_batch(targets: Targets, seeds: Seeds) -> TreeBatch:
    """Return the record of trees with these seeds that draw from these targets."""
    checksum = 0 if targets.bootstrap is None else fingerprint.checksum(targets.y)
    return TreeBatch(seeds, len(targets.y), targets.bootstrap, checksum, checks_all=True)
