"""From a back end's cuts to the figures that users get."""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.records import Cut, Held, dtype_of
from gpuforest.core.arrays import Features, Floats, Integers, Records
from gpuforest.core.constants import CLASS_BITS, MISSING_WIDE_BIN
from gpuforest.core.criteria import Outcome, Parting, Scored, by_criterion, every_criterion
from gpuforest.core.intrinsics import as_int, bit_length, bits_float
from gpuforest.core.jit import compiled, inlined
from gpuforest.finder.midpoints import midpoint
from gpuforest.finder.units import Terms, is_coarse, sides_of, summary_of, unscaled, whole_of
from gpuforest.model.nodes import decrease_of, impurity_of

_outcome = by_criterion({criterion: criterion.outcome for criterion in every_criterion()})


class Ends(NamedTuple):
    """Bin b of a feature holds the values from low[first[feature] + b] to `high` there."""

    low: Floats
    high: Floats
    first: Integers
    float_widths: Integers


class Found(Protocol):
    """The fields of a Split, in their order."""

    feature: int
    threshold: float
    left_max: float
    right_min: float
    score: float
    n_left: int
    n_right: int
    missing_left: bool
    gain: float  # -inf if the node has no cut.
    weight_left: float
    weight_right: float
    value_left: float
    value_right: float


FOUND = dtype_of(Found)


@inlined
def _place(ends: Ends, node: Held, cut: Cut, feature: int, out: Found) -> None:
    first = ends.first[feature]
    out.feature, out.left_max, out.right_min = feature, ends.high[first + cut.bin], np.nan
    if cut.next_bin != MISSING_WIDE_BIN:
        out.right_min = ends.low[first + cut.next_bin]
    out.threshold = midpoint(out.left_max, out.right_min, ends.float_widths[feature])
    out.n_left, out.n_right = cut.count, node.stop - node.start - cut.count
    out.missing_left = out.n_left > out.n_right if cut.missing_left < 0 else cut.missing_left == 1


@inlined
def _scored(terms: Terms, node: Held, spread: float, gain: float, sum_scale: float) -> Outcome:
    scale, total = node.scale, node.total
    sums = np.float64(total.weight), total.sum / sum_scale, spread
    of = Scored(gain, *sums, terms.l2 * scale.weight_scale, scale.weight_scale, sum_scale)
    score, gain = _outcome(terms.criterion)(of)
    return Outcome(unscaled(terms, score, scale), unscaled(terms, gain, scale))


@compiled
def describe_best(terms_fields: tuple, ends_fields: tuple, nodes: Records, out: Records) -> None:
    """Of each node's cut. For classes, `describe_classes` must follow.

    Plain tuples are quicker to pass than named ones.
    """
    terms, ends = Terms(*terms_fields), Ends(*ends_fields)
    for i in range(len(nodes)):
        node, found = nodes[i], out[i]
        found.gain, scale = -np.inf, node.scale
        if node.cut.gain > -np.inf:
            _place(ends, node, node.cut, as_int(node.feature), found)
            spread, (left, right) = summary_of(terms, whole_of(node), scale).spread, sides_of(node)
            found.score, found.gain = _scored(terms, node, spread, node.cut.gain, scale.sum_scale)
            found.weight_left = left.weight / scale.weight_scale
            found.weight_right = right.weight / scale.weight_scale
            found.value_left = summary_of(terms, left, scale).value
            found.value_right = summary_of(terms, right, scale).value


@compiled
def describe_classes(terms: Terms, class_weights: Integers, out: Records) -> None:
    """Scores and gains from the class weights, which are finer than a back end's gain."""
    impurity, decrease = impurity_of(terms.criterion), decrease_of(terms.criterion)
    for i in range(len(out)):
        found, n_steps, n_left = out[i], class_weights[i, 0].sum(), class_weights[i, 1].sum()
        if found.gain == -np.inf:
            continue
        shares, gain, score = (n_left / n_steps, (n_steps - n_left) / n_steps), 0.0, 0.0
        for k in range(class_weights.shape[2]):
            whole, left = class_weights[i, 0, k], class_weights[i, 1, k]
            on_left, on_right = left / n_left, (whole - left) / (n_steps - n_left)
            gain += decrease(Parting(*shares, on_left, on_right, whole / n_steps, 0.0))
            score += found.weight_left * impurity(on_left) + found.weight_right * impurity(on_right)
        found.score, found.gain = score, max(gain, 0.0) * (found.weight_left + found.weight_right)


@compiled
def describe_all(
    terms: Terms,
    ends: Ends,
    nodes: Records,
    features: Features,
    cuts: Records,
    out: Records,
) -> None:
    """The place and score of each cut of the only node."""
    node: Held = nodes[0]
    spread, sum_scale = summary_of(terms, whole_of(node), node.scale).spread, node.scale.sum_scale
    if terms.is_for_classes:
        sum_scale = 1.0 / (1 << max(0, bit_length(node.total.weight) - CLASS_BITS))
    for i in range(len(cuts)):
        _place(ends, node, cuts[i], as_int(features[cuts[i].position]), out[i])
        score = _scored(terms, node, spread, cuts[i].gain, sum_scale).score
        out[i].score = score if cuts[i].gain > -np.inf else np.inf


@compiled
def first_blurred(terms: Terms, nodes: Records) -> int:
    """The first node, or -1, whose light rows matter though its scale cannot weigh them."""
    for i in range(len(nodes)):
        node: Held = nodes[i]
        is_light = bits_float(node.lightest) * node.scale.weight_scale < 2**20
        if node.is_fresh and is_light and node.low < node.high:
            spread = summary_of(terms, whole_of(node), node.scale).spread
            if is_coarse(node.total.count, spread):
                return i
    return -1
