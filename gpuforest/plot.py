"""Pictures of threshold scores, importances, learning curves and trees, as new figures."""

import math
import textwrap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuforest.core.arrays import Floats
from gpuforest.estimators.docstrings import documented
from gpuforest.finder.results import ThresholdScores
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.parameters.record import is_integer
from gpuforest.fit.task import Task, task_of
from gpuforest.model.structure import TreeStructure
from gpuforest.model.tree import Forest
from gpuforest.tables import Column, Schema
from gpuforest.tables.values import BOOLEAN, TEMPORAL

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("Pictures need matplotlib: pip install matplotlib") from error

__all__ = ["importances", "learning_curve", "thresholds", "tree"]

# Past these, a picture takes minutes to draw and cannot be read.
MAX_PANELS = 100
MAX_BARS = 500
MAX_BOXES = 511
MAX_DEPTH = 32

_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # For all of the user's text.
_BLUE, _ORANGE, _RED, _GREY = "#2b6cb0", "#dd8a1f", "#c53030", "#666666"


def _check_count(name: str, value: int, low: int, high: int) -> None:
    if not (is_integer(value) and low <= value <= high):
        raise ValueError(f"{name} must be an integer from {low} to {high}, not {value!r}.")


def _short(text: object, width: int) -> str:
    """Return text on one line of at most `width` characters.

    The middle is dropped, since long names tend to differ at their start or their end.
    """
    line = " ".join(str(text).split())
    return line if len(line) <= width else f"{line[: width // 2]}…{line[-((width - 1) // 2) :]}"


def _name(schema: Schema, feature: int, width: int) -> str:
    """Return a feature's name, shortened to `width`, or "x[i]" if features have no names."""
    return f"x[{feature}]" if schema.names is None else _short(schema.names[feature], width)


def _condition(schema: Schema, feature: int, threshold: float, width: int) -> str:
    """Return the test that sends rows left at a split, in a few lines of `width` characters."""
    name = _name(schema, feature, width)
    text = _short(schema.columns[feature].describe(name, float(threshold)), 4 * width)
    if len(text) <= width or len(rest := text[len(name) + 1 :]) > width:
        return textwrap.fill(text, width, break_on_hyphens=False)
    return f"{name}\n{rest}"


@documented
def thresholds(scores: ThresholdScores, *, top: int = 12) -> Figure:
    """Plot score against threshold, in a panel for each of the `top` features that split best.

    A panel's title is its best split, and a star marks the best of all.

    Parameters
    ----------
    scores : ThresholdScores
        From `SplitFinder.score_thresholds`.
    top : int, default=12
        The most panels, up to 100.

    Returns
    -------
    $figure

    Examples
    --------
    >>> from gpuforest import SplitFinder, plot
    >>> scores = SplitFinder({"age": [1, 2, 8, 9]}).score_thresholds([0, 0, 1, 1])
    >>> plot.thresholds(scores).axes[0].get_title()
    'age <= 5'
    """
    if not isinstance(scores, ThresholdScores):
        raise TypeError(
            f"Pass the result of SplitFinder.score_thresholds, not a {type(scores).__name__}."
        )
    _check_count("top", top, 1, MAX_PANELS)
    lowest = np.full(scores.schema.n_features, np.inf)
    np.minimum.at(lowest, scores.feature, scores.score)
    n_features = int(np.isfinite(lowest).sum())
    if not n_features:
        raise ValueError(
            "There is no split to draw: each feature is constant, or min_samples_leaf is too large."
        )
    if scores.sum.any() and not (scores.sum_squares.any() or lowest[np.isfinite(lowest)].any()):
        raise ValueError(
            "The squares of y are too small for a float64. Scale y up, and score again."
        )
    shown = np.argsort(lowest, kind="stable")[: min(top, n_features)].tolist()
    n_columns = 2 if len(shown) == 4 else min(len(shown), 3 if len(shown) <= 12 else 5)
    n_rows = math.ceil(len(shown) / n_columns)
    size = max(6.0, 3.7 * n_columns), 2.7 * n_rows + 0.8
    figure = pyplot.figure(figsize=size, layout="constrained")
    grid = figure.subplots(n_rows, n_columns, sharey=True, squeeze=False)
    legend: dict[str, Any] = {}
    for axes, feature in zip(grid.flat, shown, strict=False):
        _draw_scores(axes, scores, feature, is_best=feature == shown[0])
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    for axes in grid.flat[len(shown) :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel("score (lower is better)")
    if len(shown) < n_features:
        figure.suptitle(f"The best {len(shown)} of {n_features:,} features")
    look: dict[str, Any] = {"loc": "outside lower center", "frameon": False, "fontsize": 9}
    figure.legend(handles=list(legend.values()), ncols=2 * n_columns, **look)
    return figure


def _draw_scores(axes: Axes, scores: ThresholdScores, feature: int, is_best: bool) -> None:
    """Draw one feature's scores against its thresholds, and mark its best split.

    The mark is a star if the feature `is_best` of all.
    """
    own = np.flatnonzero(scores.feature == feature)
    x, score, missing_left = scores.threshold[own], scores.score[own], scores.missing_left[own]
    on_axis = np.isfinite(x) & np.isfinite(score)
    has_missing = (x[1:] == x[:-1]).any()  # Then each threshold comes twice.
    sides = (~missing_left, _BLUE, "missing go right"), (missing_left, _ORANGE, "missing go left")
    for side, color, label in sides if has_missing else [(on_axis, _BLUE, "_unlisted")]:
        drawn = side & on_axis
        marker = "." if drawn.sum() <= 40 else None
        axes.plot(x[drawn], score[drawn], color=color, marker=marker, linewidth=1.2, label=label)
    for split in np.flatnonzero(np.isinf(x) & np.isfinite(score)):
        label = "missing against the rest" if x[split] > 0 else "-inf against the rest"
        axes.axhline(
            score[split], color=_GREY, linestyle="--" if x[split] > 0 else ":", label=label
        )

    best = int(score.argmin())
    look: dict[str, Any] = {"marker": "o", "fillstyle": "none", "label": "best of its feature"}
    if is_best:
        look = {"marker": "*", "markersize": 15, "label": "best split"}
    if not np.isfinite(at := x[best]):  # At the end of its line.
        look["transform"], at = axes.get_yaxis_transform(), float(at > 0)
    axes.plot(at, score[best], color=_RED, linestyle="", clip_on=False, zorder=3, **look)
    title = _condition(scores.schema, feature, x[best], 36)
    if has_missing and missing_left[best]:
        title += "\nor missing"
    axes.set_title(title, fontsize=10, fontweight="bold" if is_best else "normal", **_PLAIN)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    _label_values(axes, scores.schema.columns[feature], x[on_axis])


def _label_values(axes: Axes, column: Column, x: Floats) -> None:
    """Set the x axis's ticks over the thresholds `x`, in the user's values and not encoded ones."""
    if not len(x):
        axes.set_xticks([])
        return
    low, high = math.floor(x.min()), math.floor(x.max()) + 1
    categories = (False, True) if column.kind == BOOLEAN else column.categories
    if categories is not None:
        codes = range(low, high + 1, math.ceil((high + 1 - low) / 16))
        labels = [_short(categories[code], 16) for code in codes]
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        is_crowded = len(labels) * (max(map(len, labels)) + 1) > 44
        axes.set_xticks(codes, labels, **(slant if is_crowded else {}), **_PLAIN)
    elif column.kind in TEMPORAL or column.origin:
        ticks = sorted({round(low + fraction * (high - low)) for fraction in (0.15, 0.5, 0.85)})
        ticks = ticks if column.kind in TEMPORAL else ticks[:: max(1, len(ticks) - 1)]
        labels = [column.describe("", tick).removeprefix(" <= ") for tick in ticks]
        axes.set_xticks(ticks, [textwrap.fill(text, 12, break_long_words=False) for text in labels])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _fitted(model: object) -> Fitted:
    from gpuforest.estimators.base import fitted_of  # `thresholds` need not wait for scikit-learn.

    return fitted_of(model)


@documented
def importances(model: Any, *, top: int = 20) -> Figure:
    """Draw bars for the `top` largest importances: a model's own, or from `oob_importances`.

    Parameters
    ----------
    model : tree, forest, booster or Bunch
        A fitted gpuforest estimator, for its `feature_importances_`. Or what `oob_importances`
        returned: each bar then has a line of one standard deviation over the trees to each side.
    top : int, default=20
        The most bars, up to 500. The other features are summed up under them.

    Returns
    -------
    $figure

    Examples
    --------
    $regressor
    >>> from gpuforest import plot
    >>> plot.importances(model).savefig("importances.png")
    >>> plot.importances(model.oob_importances(X, y)).savefig("permuted.png")
    """
    _check_count("top", top, 1, MAX_BARS)
    if isinstance(model, Mapping) and "importances_std" in model:
        return _draw_loss_increases(model, top)
    fitted = _fitted(model)
    order = np.argsort(-fitted.importances, kind="stable")
    fractions, rest = np.split(fitted.importances[order], [top])
    names = [_name(fitted.schema, feature, 44) for feature in order[:top]]
    measure = "total gain" if fitted.history else "decrease in impurity"
    figure, axes = _bar_axes(names, f"Share of the {measure}")
    bars = axes.barh(range(len(fractions)), fractions, color=_BLUE)
    axes.bar_label(
        bars, [f"{fraction:.1%}" for fraction in fractions], padding=3, fontsize=9, **_PLAIN
    )
    axes.set(xticks=[], xlim=(0, 1.12 * fractions[0] or 1))
    axes.spines["bottom"].set_visible(False)
    if len(rest):
        axes.set_xlabel(f"{len(rest):,} more, with {rest.sum():.1%} in all", loc="left", **_PLAIN)
    return figure


def _draw_loss_increases(found: Mapping[str, np.ndarray], top: int) -> Figure:
    """Return a bar chart of the `top` largest importances that `oob_importances` found."""
    means, spreads = found["importances_mean"], found["importances_std"]
    shown, rest = np.split(np.argsort(-means, kind="stable"), [top])
    names = [_short(found.get("names", range(len(means)))[index], 44) for index in shown]
    figure, axes = _bar_axes(names, "Rise in out-of-bag error when permuted, ± its spread")
    axes.barh(range(len(shown)), means[shown], xerr=spreads[shown], color=_BLUE)
    if len(rest):
        axes.set_xlabel(f"{len(rest):,} more, up to {means[rest[0]]:.3g}", loc="left", **_PLAIN)
    return figure


def _bar_axes(names: list[str], title: str) -> tuple[Figure, Axes]:
    """Return a new figure and its axes, set up for a horizontal bar for each name."""
    figure, axes = pyplot.subplots(figsize=(8, 1 + 0.26 * len(names)), layout="constrained")
    axes.set_yticks(range(len(names)), names, **_PLAIN)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(title, loc="left")
    return figure, axes


@documented
def learning_curve(model: Any) -> Figure:
    """Plot a booster's `train_score_` and `validation_score_` against its rounds.

    A line marks where the model ends. Under `scoring="loss"` a score is minus the loss.

    Parameters
    ----------
    model : booster
        One that was fitted with early stopping, since only such a fit records scores.

    Returns
    -------
    $figure

    Examples
    --------
    >>> from gpuforest import HistGradientBoostingRegressor, plot
    >>> X, y = [[i] for i in range(200)], [i // 50 for i in range(200)]
    >>> model = HistGradientBoostingRegressor(early_stopping=True, random_state=0).fit(X, y)
    >>> plot.learning_curve(model).savefig("rounds.png")
    """
    fitted = _fitted(model)
    if (history := fitted.history) is None:
        raise TypeError(
            f"A learning curve is of a booster's rounds, and a {type(model).__name__} has none. "
            "Pass a HistGradientBoostingRegressor or HistGradientBoostingClassifier."
        )
    if not len(history.train_score):
        raise ValueError(
            "This booster has no scores to draw, since its fit did not use early stopping. "
            "Fit it with early_stopping=True."
        )
    figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    for scores, color, label in (
        (history.train_score, _BLUE, "training rows"),
        (history.validation_score, _ORANGE, "validation rows"),
    ):
        if len(scores):
            axes.plot(scores, color=color, marker="." if len(scores) <= 40 else None, label=label)
    n_rounds = fitted.forest.n_rounds
    kept = f"the model's {n_rounds:,} round{'s' * (n_rounds != 1)}"
    axes.axvline(n_rounds, color=_GREY, linestyle="--", linewidth=1, label=kept)
    axes.set(xlabel="round", ylabel="score (higher is better)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


@documented
def tree(model: Any, *, index: int = 0, max_depth: int = 3) -> Figure:
    """Draw the first `max_depth` splits on each path of a tree, or of tree `index` of many.

    The root is on the left, so that long names have room. The figure grows to fit its text.

    Parameters
    ----------
    $model
    index : int, default=0
        Which tree of a forest or a booster. With over two classes, a booster has a tree for each
        class in each round. Its boxes say what the tree adds to the raw score.
    max_depth : int, default=3
        The most splits on a path, up to 32. A picture of over 511 nodes is refused.

    Returns
    -------
    $figure

    Examples
    --------
    $classifier
    >>> from gpuforest import plot
    >>> plot.tree(model, index=2).savefig("tree.png")
    """
    fitted = _fitted(model)
    if not fitted.forest.trees:
        raise ValueError(
            "This booster has no tree to draw: early stopping kept none of its rounds."
        )
    _check_count("index", index, 0, len(fitted.forest.trees) - 1)
    _check_count("max_depth", max_depth, 0, MAX_DEPTH)
    if fitted.history:  # Whatever a booster predicts, each of its trees holds numbers.
        own = Forest(fitted.forest.trees[index : index + 1], fitted.forest.n_features)
        fitted, index = replace(fitted, forest=own, task=task_of([None])), 0
    nodes = TreeStructure(fitted.forest, index, fitted.criterion)
    depths, children = _top_of(nodes, max_depth)
    values = nodes.value[list(depths)]
    colors = _colors(values[:, 0, : fitted.task.sizes[0]], fitted.task.parts[0])

    figure = pyplot.figure(layout="none")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    boxes = {}
    for node, value, color in zip(depths, values, colors, strict=True):
        text = _box_text(fitted, nodes, node, value, is_open=node in children)
        box = {"boxstyle": "round,pad=0.4", "facecolor": color, "edgecolor": _GREY}
        boxes[node] = axes.text(
            0, 0, text, fontsize=9, color="black", va="center", bbox=box, **_PLAIN
        )

    # Data coordinates are inches from the top left corner.
    sizes = np.array([box.get_window_extent().size for box in boxes.values()]) / figure.dpi
    widths = np.zeros(max(depths.values()) + 1)
    np.maximum.at(widths, list(depths.values()), sizes[:, 0])
    gap, margin, pitch = 1.05, 0.2, sizes[:, 1].max() + 0.2
    x = margin + np.append(0, (widths + gap).cumsum())
    tips = sorted(depths.keys() - children.keys())
    y = {node: margin + pitch * (row + 0.5) for row, node in enumerate(tips)}
    for node in sorted(children, reverse=True):
        y[node] = (y[children[node][0]] + y[children[node][1]]) / 2
    lines = []
    for node, depth in depths.items():
        boxes[node].set_position((x[depth], y[node]))
        fork = x[depth + 1] - gap + 0.18
        for child, answer in zip(children.get(node, ()), _answers(nodes, node), strict=False):
            corners = (x[depth], y[node]), (fork, y[node]), (fork, y[child])
            lines.append([*corners, (x[depth + 1], y[child])])
            axes.text(fork + 0.04, y[child] - 0.02, answer, fontsize=7, color=_GREY, va="bottom")
    axes.add_collection(LineCollection(lines, colors=_GREY, linewidths=0.8, zorder=1))
    width, height = x[-1] - gap + margin, pitch * len(tips) + 2 * margin
    axes.set(xlim=(0, width), ylim=(height, 0))
    figure.set_size_inches(width, height)
    return figure


def _top_of(nodes: TreeStructure, max_depth: int) -> tuple[dict[int, int], dict[int, list[int]]]:
    """Return the depth of each node to draw, and the children of those whose split is drawn."""
    depths, children, queue = {0: 0}, {}, [0]
    for node in queue:
        if nodes.feature[node] < 0 or depths[node] == max_depth:
            continue
        children[node] = [int(nodes.children_left[node]), int(nodes.children_right[node])]
        depths.update(dict.fromkeys(children[node], depths[node] + 1))
        queue += children[node]
        if len(depths) > MAX_BOXES:
            raise ValueError(
                f"max_depth={max_depth} would draw more than {MAX_BOXES} nodes. "
                f"For this tree, use {depths[node]} or less."
            )
    return depths, children


def _answers(nodes: TreeStructure, node: int) -> tuple[str, str]:
    """Return the labels of the lines to a node's left and right child, such as "yes or missing"."""
    if nodes.threshold[node] == np.inf:
        return "yes", "no"
    if node in nodes.levels and nodes.missing_go_to_left[node]:
        return "no or missing", "yes"
    return ("yes or missing", "no") if nodes.missing_go_to_left[node] else ("yes", "no or missing")


def _summary(task: Task, value: Floats) -> str:
    """Return a node's prediction for one output as text: a number, or its likeliest class."""
    if task.is_for_classes:
        return f"{_short(task.classes[value.argmax()], 24)}: {value.max():.0%}"
    return f"{value[0]:,.0f}" if 1e4 <= abs(value[0]) < 1e15 else f"{value[0]:.4g}"


def _membership(schema: Schema, feature: int, members: Floats, width: int) -> str:
    """Return the test of a categorical split as text, listing up to five of its categories."""
    column = schema.columns[feature]
    categories = column.categories
    first = [categories[int(x)] if categories else column.decode(x) for x in members[:5]]
    shown = [_short(x, 16).removesuffix(".0" if isinstance(x, float) else "") for x in first]
    more = f", and {len(members) - 5} more" * (len(members) > 5)
    return textwrap.fill(f"{_name(schema, feature, width)} in {{{', '.join(shown)}{more}}}", width)


def _box_text(fitted: Fitted, nodes: TreeStructure, node: int, value: Floats, is_open: bool) -> str:
    """Return the text of a node's box: its test, its prediction `value` and its row count.

    The test is shown only if the node `is_open`, which means that its children are drawn.
    """
    rows = f"{nodes.n_node_samples[node]:,} row{'s' * int(nodes.n_node_samples[node] != 1)}"
    shown = [_summary(part, own) for part, own in zip(fitted.task.parts[:3], value, strict=False)]
    summary = f"{', '.join(shown)}{', …' * (len(value) > 3)} · {rows}"
    if not fitted.task.is_for_classes:
        statistic = "median" if fitted.criterion.needs_medians else "mean"
        summary = f"{'adds' if fitted.history else statistic} {summary}"
    feature = int(nodes.feature[node])
    if not is_open:
        return summary if feature < 0 else f"{summary}\n(splits further)"
    if node in nodes.levels:
        return f"{_membership(fitted.schema, feature, nodes.levels[node], 32)}\n{summary}"
    return f"{_condition(fitted.schema, feature, nodes.threshold[node], 32)}\n{summary}"


def _colors(values: Floats, task: Task) -> Floats:
    """Return each node's fill color: deeper for a higher mean or a likelier top class."""
    if not task.is_for_classes:
        means = values[:, 0]
        strength = (means - means.min()) / (np.ptp(means) or 1)
        hue = np.array([pyplot.colormaps["tab10"](0)])
    else:
        strength = (values.max(axis=1) * task.n_classes - 1) / max(1, task.n_classes - 1)
        hue = pyplot.colormaps["tab10"](values.argmax(axis=1) % 10)
    return 1 - (0.05 + 0.5 * strength[:, None]) * (1 - hue)
