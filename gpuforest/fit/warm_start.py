"""What a fit that adds trees to an earlier one must check and carry over."""

import zlib

import numpy as np

from gpuforest.backends import sampling, select
from gpuforest.backends.protocol import Targets
from gpuforest.core.arrays import Matrix, Seeds, Signs
from gpuforest.core.criteria import CRITERIA
from gpuforest.fit.fitted import Cohort, Fitted
from gpuforest.fit.parameters import Parameters

_WITNESS_TREES = 16  # Two exchanged rows escape about half of all trees.


def check_parameters(parameters: Parameters, earlier: Fitted) -> None:
    if parameters.n_estimators < len(earlier.forest.trees):
        raise ValueError(
            f"n_estimators={parameters.n_estimators} must be larger or equal to len(estimators_)="
            f"{len(earlier.forest.trees)} when warm_start=True. Raise it, or set warm_start=False "
            "to fit afresh."
        )
    kinds = {
        (each.is_centred, each.needs_medians)
        for each in (CRITERIA[parameters.criterion], earlier.criterion)
    }
    if len(kinds) > 1:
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
    before, now = (
        each if each is None else each.tolist() for each in (earlier.forest.signs, signs)
    )
    if before != now:
        raise ValueError(
            f"monotonic_cst cannot change in a warm start, and the earlier trees have {before}. "
            "Set it back, or set warm_start=False to fit afresh."
        )


def check_rows(parameters: Parameters, earlier: Fitted, matrix: Matrix, targets: Targets) -> None:
    new = _draws(_cohort(targets, earlier.seeds))
    is_alike = all(_draws(cohort) == new for cohort in earlier.cohorts)
    if not (is_alike and _fill_their_leaves(parameters, earlier, matrix)):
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
    some = targets.values[:: 1 + len(targets.y) // 2**14]
    return Cohort(seeds, len(targets.y), targets.bootstrap, zlib.crc32(some.tobytes()))


def _draws(cohort: Cohort) -> tuple[object, ...]:
    """Equal for cohorts that draw alike."""
    _, n_rows, own, checksum = cohort
    return n_rows, checksum, own and (own.n_draws, own.rotates, own.cumulative.tobytes())


def _fill_their_leaves(parameters: Parameters, earlier: Fitted, matrix: Matrix) -> bool:
    """Send the rows that earlier trees drew down those trees: each leaf must get its own count.

    Unlike a checksum of X, this costs an ordinary fit nothing, and works for a model of any age.
    """
    bootstrap, seeds = earlier.cohorts[0].bootstrap, earlier.seeds
    assert bootstrap is not None
    # After an out-of-bag score, all the trees are known to share their rows.
    step = -(-len(seeds) // _WITNESS_TREES) if earlier.out_of_bag else 1
    for index in range(0, len(seeds), step):
        alone = earlier.forest.part(index, index + 1)
        predictor = select.for_predict(parameters.device, parameters.n_jobs, matrix, alone)
        (leaves,) = predictor.apply(matrix)
        is_drawn, n_rows = np.zeros(len(leaves), bool), alone.trees[0].leaves.n_rows
        is_drawn[sampling.draw_rows(bootstrap, seeds[index])] = True
        if not np.array_equal(np.bincount(leaves[is_drawn], minlength=len(n_rows)), n_rows):
            return False
    return True
