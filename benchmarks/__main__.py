"""Time gpuforest beside its peers, at equal settings and cores, and print Markdown tables."""

import argparse
import importlib.metadata
import platform

from benchmarks import (
    accuracy,
    boosted_accuracy,
    boosted_predictions,
    boosting,
    calls,
    choice,
    estimates,
    first_run,
    forests,
    kinds,
    methods,
    peers,
    processes,
    report,
    self_study,
    shapes,
    shapley,
    tuned_boosting,
    tuning,
    workloads,
)
from gpuforest.backends.select import count_threads

CALLS = {
    "finder": calls.split_finder,
    "models": calls.fitted_models,
    "self-study": self_study.self_study,
    "outputs": kinds.outputs,
    "categories": kinds.categories,
    "quantiles": calls.quantiles,
    "shap": shapley.shap_values,
    "scaling": calls.scaling,
    "start-up": processes.start_up,
    "memory": processes.working_memory,
}
PARTS = {
    "quick": ["forests", "finder"],
    "full": [
        "forests",
        "boosting",
        "boosted-predictions",
        "methods",
        "shapes",
        "first-run",
        *CALLS,
    ],
    "gpu": ["estimates", "forests", "boosting", "finder"],
    "none": ["forests"],
}
# The parts that no preset for a CPU runs.
FURTHER_PARTS = [
    "accuracy",
    "boosted-accuracy",
    "choice",
    "estimates",
    "kinds",
    "tuned-boosting",
    "tuning",
]


def parse_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--preset", choices=workloads.PRESETS, default="quick", help="the synthetic workloads")
    add("--data", nargs="+", default=[], help="Parquet files, or a Fashion-MNIST folder, to add")
    add(
        "--parts",
        nargs="+",
        choices=[*PARTS["full"], *FURTHER_PARTS],
        help="default: by preset",
    )
    add(
        "--peers",
        nargs="+",
        choices=list(peers.LIBRARIES)[1:],
        help="beside scikit-learn; default: all",
    )
    add("--threads", type=int, default=count_threads(None))
    add("--patience", type=float, help="stop a fit at this many times the best peer's")
    add("--against", help="another checkout, whose first run is timed beside this one's")
    add("--csv", help="a file to write each library's results to")
    add("--chart", help="a PNG file to draw the leads in")
    return parser.parse_args()


def describe(libraries, n_threads, device):
    packages = importlib.metadata.packages_distributions()
    modules = ["numba", *(peers.LIBRARIES[name][0] for name in libraries[1:])]
    names = [packages[module][0] for module in modules]
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in names))
    print(f"Python {platform.python_version()}, {platform.machine()}, {n_threads} threads")
    if device == "cuda":
        import cupy

        print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())


def run_forests(jobs, libraries, args, device):
    report.forest_header()
    found = {}
    for job in jobs:
        found[job] = forests.compare(job, libraries, args.threads, device, args.patience)
        report.forest_row(job, found[job])
    report.forest_summary(found)
    if args.csv:
        report.write_csv(found, args.csv)
    if args.chart:
        report.chart(found, args.chart)


def run_accuracy(jobs, args, device):
    report.header("Workload", "Seeds", "gpuforest", "scikit-learn", "Difference")
    for job in jobs:
        n_seeds, ours, theirs, spread = accuracy.compare(job, args.threads, device)
        difference = f"{ours / theirs - 1:+.2%} ± {spread / theirs:.2%}"
        report.row(job.name, str(n_seeds), report.error(ours), report.error(theirs), difference)


def run_calls(parts, args, device):
    report.header("Call", "gpuforest", "Yardstick", "Its figure", "Lead")
    for part in parts:
        for what, ours, name, theirs, unit in CALLS[part](args.threads, device):
            texts = report.amount(ours, unit), name, report.amount(theirs, unit)
            report.row(what, *texts, report.times(theirs / ours))


def main():
    args = parse_arguments()
    device, parts = "cuda" if args.preset == "gpu" else "cpu", args.parts or PARTS[args.preset]
    libraries = peers.available(device)
    if args.peers:  # The last stands in wherever oneDAL falls back on it.
        named = [name for name in args.peers if name in libraries or name != "XGBoost"]
        libraries = [*dict.fromkeys(["gpuforest", *named, "scikit-learn"])]
    jobs = [*workloads.PRESETS[args.preset], *workloads.from_files(args.data)]
    describe(libraries, args.threads, device)
    if "estimates" in parts:
        estimates.run(args.threads)
    if "forests" in parts:
        run_forests(jobs, libraries, args, device)
    if "accuracy" in parts:
        run_accuracy(jobs, args, device)
    if "boosted-accuracy" in parts:
        boosted_accuracy.run(jobs, args.threads, device)
    if "choice" in parts:
        choice.run(args.data, args.threads, device)
    if "kinds" in parts:
        kinds.run(args.data)
    if "tuning" in parts:
        tuning.run(args.data, args.threads, device)
    if "boosting" in parts:
        boosting.run(args.threads, device, args.data)
    if "tuned-boosting" in parts:
        tuned_boosting.run(args.data)
    if "boosted-predictions" in parts:
        boosted_predictions.run(args.threads)
    if "methods" in parts:
        methods.run(args.threads, device)
    if "shapes" in parts:
        shapes.run(device)
    if "first-run" in parts:
        first_run.run(args.against)
    if others := [part for part in parts if part in CALLS]:
        run_calls(others, args, device)


if __name__ == "__main__":
    main()
