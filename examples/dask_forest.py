"""Fit forests on a Dask cluster: on a table in memory, then on Parquet files."""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Runs without installing.

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client, LocalCluster
from synthetic import make_table

import gpuforest.dask
from gpuforest import RandomForestRegressor

N_FILES = 8


def as_frame(n_rows: int, seed: int) -> pd.DataFrame:
    X, y = make_table(n_rows, 10, seed)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def in_memory(n_rows: int, n_trees: int, device: str) -> None:
    X, y = make_table(n_rows, 10)
    settings = {"n_estimators": n_trees, "max_depth": 12, "random_state": 0}
    model = gpuforest.dask.fit(RandomForestRegressor(**settings, device=device), X, y)
    local = RandomForestRegressor(**settings).fit(X, y)
    is_same = np.array_equal(model.predict(X), local.predict(X))
    print(f"In memory, on {model.device_}; same predictions as a local fit: {is_same}")


def from_files(n_rows: int, n_trees: int, device: str, folder: Path) -> None:
    for seed in range(N_FILES):
        as_frame(-(-n_rows // N_FILES), seed).to_parquet(folder / f"{seed}.parquet")
    table = dd.read_parquet(folder)
    model = RandomForestRegressor(n_trees, max_depth=12, random_state=0, device=device)
    shard_rows = -(-len(table) // min(4, n_trees))
    gpuforest.dask.fit(model, table.drop(columns="y"), table["y"], shard_rows=shard_rows)

    test = dd.from_pandas(as_frame(10_000, N_FILES), npartitions=2)
    errors = gpuforest.dask.predict(model, test.drop(columns="y")) - test["y"]
    rmse = (errors**2).mean().compute() ** 0.5
    print(f"From {N_FILES} files, in shards of {shard_rows:,} rows: held-out RMSE {rmse:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--trees", type=int, default=40)
    parser.add_argument("--device", default="auto", help="of each worker: auto, cpu or cuda")
    parser.add_argument("--gpus", action="store_true", help="a worker per GPU; needs dask-cuda")
    args = parser.parse_args()
    if args.gpus:
        from dask_cuda import LocalCUDACluster

        cluster = LocalCUDACluster(host="127.0.0.1", dashboard_address=None)
    else:
        cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster), tempfile.TemporaryDirectory() as folder:
        in_memory(args.rows, args.trees, args.device)
        from_files(args.rows, args.trees, args.device, Path(folder))


if __name__ == "__main__":  # Workers import this file.
    main()
