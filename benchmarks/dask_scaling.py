"""Dask on this machine: two workers against one, and a table larger than a worker's memory."""

import argparse
import logging
import resource
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Runs without installing.

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client, LocalCluster
from dask.utils import parse_bytes
from synthetic import make_table

import gpuforest.dask
from gpuforest import RandomForestRegressor

N_COLUMNS = 32
MIB = 2**20


@contextmanager
def start(n_workers, **options):
    cluster = LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
        **options,
    )
    with cluster, Client(cluster) as client:
        yield client


def forest(n_trees, **settings):
    return RandomForestRegressor(n_trees, random_state=0, device="cpu", **settings)


def scaling(args):
    """Times include sending the table, quantizing it, and fetching the trees."""
    X, y = make_table(args.rows, N_COLUMNS)
    print(f"{args.rows:,} rows, {N_COLUMNS} columns, {args.trees} trees of depth {args.max_depth}")
    seconds, predictions = [], []
    for n_workers in (1, 2):
        with start(n_workers):
            gpuforest.dask.fit(forest(4), X[:5000], y[:5000])  # Imports, and loads compiled code.
            began = time.perf_counter()
            model = gpuforest.dask.fit(forest(args.trees, max_depth=args.max_depth), X, y)
            seconds.append(time.perf_counter() - began)
        predictions.append(model.predict(X[:10_000]))
        print(f"{n_workers} one-thread worker(s): {seconds[-1]:.1f} s", flush=True)
    is_same = np.array_equal(*predictions)
    print(f"Speed-up: {seconds[0] / seconds[1]:.2f}x; same predictions: {is_same}")
    if seconds[0] < 30:
        print("One worker took under 30 s, so fixed costs weigh heavily. Raise --trees or --rows.")


def peak_bytes():
    """The most memory that this process has had resident."""
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, ru_maxrss starts from the peak of the parent.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def memory(args):
    limit = parse_bytes(args.memory_limit)
    file_bytes = args.file_rows * (4 * N_COLUMNS + 8)
    n_files = -(-int(args.times * limit) // file_bytes)
    n_rows, size = n_files * args.file_rows, n_files * file_bytes
    print(
        f"{n_rows:,} rows, {N_COLUMNS} columns, {n_files} files: {size / MIB:,.0f} MiB in memory, "
        f"{size / limit:.1f} times the limit of {limit / MIB:,.0f} MiB for each of 2 workers",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(n_files):
            X, y = make_table(args.file_rows, N_COLUMNS, seed)
            part = pd.DataFrame(X).add_prefix("x").assign(y=y)
            part.to_parquet(f"{folder}/{seed}.parquet", use_dictionary=False, compression=None)
        with start(2, memory_limit=limit) as client:
            table, workers = dd.read_parquet(folder), set(client.nthreads())
            model = forest(args.trees, max_depth=args.max_depth)
            began = time.perf_counter()
            X, y = table.drop(columns="y"), table["y"]
            gpuforest.dask.fit(model, X, y, shard_rows=args.shard_rows)
            seconds = time.perf_counter() - began
            peaks = client.run(peak_bytes)
    X, y = make_table(100_000, N_COLUMNS, n_files)
    rmse = np.mean((model.predict(X) - y) ** 2) ** 0.5
    print(f"{args.trees} trees, shards of up to {args.shard_rows:,} rows: {seconds:.1f} s")
    print(f"Held-out RMSE: {rmse:.3f} (noise 1, constant prediction {y.std():.3f})")
    print("Peak memory of workers:", ", ".join(f"{n / MIB:,.0f} MiB" for n in peaks.values()))
    print(f"Peak memory of client and scheduler: {peak_bytes() / MIB:,.0f} MiB")
    print(f"Workers restarted: {len(workers - peaks.keys())}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)
    part = parts.add_parser("scaling", help="two one-thread workers against one")
    part.add_argument("--rows", type=int, default=1_000_000)
    part.add_argument("--trees", type=int, default=200)
    part.add_argument("--max-depth", type=int, default=12)
    part.set_defaults(run=scaling)
    part = parts.add_parser("memory", help="a Parquet table larger than a worker's memory")
    part.add_argument("--memory-limit", default="1GiB", help="of each worker")
    part.add_argument("--times", type=float, default=4, help="the table's size, in limits")
    part.add_argument("--file-rows", type=int, default=250_000)
    part.add_argument("--shard-rows", type=int, default=500_000)
    part.add_argument("--trees", type=int, default=64)
    part.add_argument("--max-depth", type=int, default=10)
    part.set_defaults(run=memory)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
