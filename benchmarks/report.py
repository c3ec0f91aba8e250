"""Results as Markdown tables, and as a chart."""

import statistics

LARGE = 100_000  # Rows.


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def error(value):
    return f"{value:#.4g}".rstrip(".")


def ratio(ours, theirs):
    return f"1/{theirs / ours:.1f}" if theirs > 2 * ours else f"{ours / theirs:.2f}x"


def amount(value, unit):
    if unit == "s" and value < 0.1:
        value, unit = (value * 1e3, "ms") if value >= 1e-4 else (value * 1e6, "µs")
    return f"{number(value)} {unit}"


def lead(results, stage):
    """The fastest peer at "fit" or "predict", and its time over ours."""
    times = {name: result[stage] for name, result in results.items() if stage in result}
    ours = times.pop("gpuforest")
    peer = min(times, key=times.get)
    return peer, times[peer] / ours


def _cell(result):
    if "over" in result:
        return f"over {number(result['over'])}"
    if "failed" in result:
        return "failed"
    fit, predict = number(result["fit"]), number(result["predict"])
    return f"**{fit}**, {predict}<br>{error(result['error'])}<br>{result['MiB']:,.0f}"


def forest_header(libraries):
    print("\nIn each cell: seconds to **fit** and to predict; held-out error; peak MiB.")
    header("Workload", "Fit lead", "Predict lead", *libraries)


def forest_row(workload, results):
    leads = (f"{lead(results, stage)[1]:.1f}x" for stage in ("fit", "predict"))
    row(workload.name, *leads, *map(_cell, results.values()))


def forest_summary(found):
    header("Ratio of times", "Least", "Geometric mean", "Most")
    large = [results for workload, results in found.items() if workload.n_rows >= LARGE]
    small = [results for workload, results in found.items() if workload.n_rows < LARGE]
    for what, ratios in {
        f"Fit, fastest peer, {LARGE:,} rows or more": [lead(r, "fit")[1] for r in large],
        "Fit, scikit-learn, the same workloads": [
            r["scikit-learn"]["fit"] / r["gpuforest"]["fit"]
            for r in large
            if "fit" in r.get("scikit-learn", ())
        ],
        "Fit, fastest peer, smaller tables": [lead(r, "fit")[1] for r in small],
        "Batch prediction, fastest peer": [lead(r, "predict")[1] for r in found.values()],
    }.items():
        if ratios:
            figures = min(ratios), statistics.geometric_mean(ratios), max(ratios)
            row(what, *(f"{figure:.1f}x" for figure in figures))


def chart(found, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 1.2 + 0.3 * len(found)), layout="constrained")
    names = [workload.name for workload in found]
    for axes, stage in zip(figure.subplots(1, 2, sharey=True), ("fit", "predict"), strict=True):
        peers, ratios = zip(*(lead(results, stage) for results in found.values()), strict=True)
        labels = [f"{ratio:.1f}x {peer}" for peer, ratio in zip(peers, ratios, strict=True)]
        axes.bar_label(axes.barh(names, ratios, color="#2a7f62"), labels, padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=stage.capitalize(), xlabel="Fastest peer's time / gpuforest's")
        axes.set(xlim=(0, 1.45 * max(ratios)), ylim=(len(names) - 0.4, -0.6))
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
