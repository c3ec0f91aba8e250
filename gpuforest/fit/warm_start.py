"""What a fit that adds trees to an earlier one must check and carry over."""

import numpy as np

from gpuforest.backends import select
from gpuforest.backends.protocol import Targets
from gpuforest.core.arrays import Matrix, Seeds, Signs
from gpuforest.core.criteria import CRITERIA
from gpuforest.fit import witnesses
from gpuforest.fit.fitted import Cohort, Fitted
from gpuforest.fit.parameters import Parameters

_WITNESS_TREES = 16


def check_parameters(parameters: Parameters, earlier: Fitted) -> None:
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
    before = None if earlier.forest.signs is None else earlier.forest.signs.tolist()
    if before != (None if signs is None else signs.tolist()):
        raise ValueError(
            f"monotonic_cst cannot change in a warm start, and the earlier trees have {before}. "
            "Set it back, or set warm_start=False to fit afresh."
        )


def check_rows(parameters: Parameters, earlier: Fitted, matrix: Matrix, targets: Targets) -> None:
    new = _draws(_cohort(targets, earlier.seeds))
    is_alike = all(_draws(cohort) == new for cohort in earlier.cohorts)
    # After an out-of-bag score, all the trees are known to share their rows.
    n_trees = _WITNESS_TREES if earlier.out_of_bag else len(earlier.seeds)
    predictor = select.for_predict(parameters.device, parameters.n_jobs, matrix, earlier.forest)
    if not (is_alike and witnesses.fill_their_leaves(earlier, predictor, matrix, n_trees)):
        raise ValueError(
            "oob_score with warm_start needs the same rows in the same order, and the same "
            "weights, bootstrap and max_samples, in every fit, or it is unknown which rows the "
            "earlier trees saw. Set oob_score=False or warm_start=False."
        )


def extended(cohorts: tuple[Cohort, ...], targets: Targets, seeds: Seeds) -> tuple[Cohort, ...]:
    """With new trees. Cohorts that draw alike are joined, to keep one table of draw weights."""
    new = _cohort(targets, seeds)
    if cohorts and _draws(last := cohorts[-1]) == _draws(new):
        return (*cohorts[:-1], last._replace(seeds=np.concatenate([last.seeds, seeds])))
    return (*cohorts, new)


def _cohort(targets: Targets, seeds: Seeds) -> Cohort:
    return Cohort(seeds, len(targets.y), targets.bootstrap, witnesses.checksum(targets.values))


def _draws(cohort: Cohort) -> tuple[object, ...]:
    """Equal for cohorts that draw alike."""
    _, n_rows, own, checksum = cohort
    return n_rows, checksum, own and (own.n_draws, own.rotates, own.cumulative.tobytes())
