"""Results as Markdown tables, and as a chart."""

import csv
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


def times(lead):
    return f"{lead:.2f}x" if lead < 1 else f"{lead:.1f}x" if lead < 100 else f"{lead:,.0f}x"


def amount(value, unit):
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{number(value)} {unit}"


def lead(results, stage):
    """The fastest peer at "fit" or "predict", and its time over ours."""
    times = {name: result[stage] for name, result in results.items() if stage in result}
    ours = times.pop("gpuforest")
    peer = min(times, key=times.get)
    return peer, times[peer] / ours


def forest_header():
    header("Workload", "Fit", "Lead", "Over", "Predict", "Lead", "Over")


def forest_row(workload, results):
    cells = []
    for stage in "fit", "predict":
        peer, ratio = lead(results, stage)
        cells += amount(results["gpuforest"][stage], "s"), times(ratio), peer
    row(workload.name, *cells)


def write_csv(found, path):
    """A line for each workload and library. One that has no times says why."""
    with open(path, "w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["workload", "library", "fit_s", "predict_s", "error", "peak_mib", "note"])
        for workload, results in found.items():
            for library, result in results.items():
                names = "fit", "predict", "error", "MiB"
                numbers = [f"{result[name]:.4g}" if name in result else "" for name in names]
                table.writerow([workload.name, library, *numbers, _note(result)])


def _note(result):
    if "over" in result:
        return f"stopped after {result['over']:.3g} s"
    return "ran scikit-learn's code" if "fallback" in result else "failed" * ("failed" in result)


def forest_summary(found):
    header("Lead", "Least", "Geometric mean", "Most")
    large = [results for workload, results in found.items() if workload.n_rows >= LARGE]
    small = [results for workload, results in found.items() if workload.n_rows < LARGE]
    for what, ratios in {
        f"Fit, fastest peer, {LARGE:,} rows or more": [lead(r, "fit")[1] for r in large],
        "Fit, fastest peer, smaller tables": [lead(r, "fit")[1] for r in small],
        "Batch prediction, fastest peer": [lead(r, "predict")[1] for r in found.values()],
    }.items():
        if ratios:
            numbers = min(ratios), statistics.geometric_mean(ratios), max(ratios)
            row(what, *(f"{number:.1f}x" for number in numbers))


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
