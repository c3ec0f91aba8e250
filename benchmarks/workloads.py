"""The tables and settings that are timed."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Workload:
    """`source` is a file or folder; without one, the table is synthetic."""

    n_rows: int = 0
    n_features: int = 0
    n_classes: int = 0
    n_trees: int = 10
    depth: int | None = None
    features: str = "all"  # "all", "third" or "sqrt".
    extra: str = ""  # "weights", "missing", "oob" or "float64".
    source: str = ""

    @property
    def name(self):
        table = Path(self.source).stem or f"{self.n_rows:,} x {self.n_features}"
        task = f"{self.n_classes} classes" if self.n_classes else "regression"
        parts = table, task, f"{self.n_trees} trees", f"depth {self.depth or 'full'}"
        return ", ".join(filter(None, [*parts, self.features, self.extra]))

    def n_drawn(self, n_features):
        return max(1, {"all": n_features, "third": n_features // 3}.get(self.features, 0)
                   or int(n_features**0.5))  # fmt: skip


QUICK = [
    Workload(200_000, 32, 0, 4),
    Workload(200_000, 28, 2, 10, 16, "sqrt"),
    Workload(10_000, 20, 5, 50, None, "sqrt"),
]
FULL = [
    Workload(200_000, 32, 0, 10),
    Workload(1_000_000, 32, 0, 10, 10),
    Workload(1_000_000, 32, 0, 10, 16, "third"),
    Workload(1_000_000, 28, 2, 20, 16, "sqrt"),
    Workload(5_000_000, 8, 2, 6, 10, "sqrt"),
    Workload(300_000, 50, 10, 20, None, "sqrt", "float64"),
    Workload(100_000, 64, 100, 10, 16, "sqrt"),
    Workload(100_000, 784, 2, 20, 16, "sqrt"),
    Workload(300_000, 16, 0, 20, 16, "third", "weights"),
    Workload(300_000, 20, 2, 20, None, "sqrt", "missing"),
    Workload(200_000, 20, 2, 40, None, "sqrt", "oob"),
    Workload(150_000, 100, 0, 20, 10, "sqrt"),
    # No code was tuned on these four.
    Workload(600_000, 13, 3, 10, 12, "sqrt"),
    Workload(120_000, 250, 0, 6, 14, "third"),
    Workload(2_500_000, 5, 0, 4, 13),
    Workload(4_000, 300, 2, 100, None, "sqrt"),
    Workload(1_000, 10, 0, 100),
    Workload(1_000, 20, 2, 100, None, "sqrt"),
    Workload(10_000, 20, 5, 100, None, "sqrt"),
    Workload(30_000, 40, 0, 50, 16, "third"),
]
GPU = [
    Workload(1_000_000, 28, 2, 100, 16, "sqrt"),
    Workload(5_000_000, 28, 2, 100, 16, "sqrt"),
    Workload(1_000_000, 32, 0, 100),
]
PRESETS = {"quick": QUICK, "full": FULL, "gpu": GPU, "none": []}


def from_files(paths, n_trees=10):
    """Default forests on Parquet files with a `target` column, and on a Fashion-MNIST folder.

    A target that is text, or has at most 30 values, is a class.
    """
    for path in paths:
        X, y = read(path)
        is_class = y.dtype.kind not in "fiu" or len(np.unique(y)) <= 30
        n_classes, features = (len(np.unique(y)), "sqrt") if is_class else (0, "all")
        shape = len(y) * 4 // 5, X.shape[1], n_classes
        yield Workload(*shape, n_trees, None, features, source=path)


def read(path):
    if Path(path).is_dir():
        parts = [
            [gzip.decompress((Path(path) / f"{part}-{kind}-ubyte.gz").read_bytes())[skip:]
             for part in ("train", "t10k")]
            for kind, skip in (("images-idx3", 16), ("labels-idx1", 8))
        ]  # fmt: skip
        images, labels = (np.frombuffer(b"".join(part), np.uint8) for part in parts)
        return images.reshape(-1, 784).astype(np.float32), labels.astype(np.int64)
    import pandas as pd

    frame = pd.read_parquet(path)
    return frame.drop(columns="target"), frame["target"].to_numpy()


def as_codes(frame):
    """A frame as the ordinal codes that peers take."""
    if isinstance(frame, np.ndarray):
        return frame
    from gpuforest import tables

    return tables.learn(frame)[1]


def synthetic(n_rows, n_features, n_classes=0, seed=0):
    """Normal, skewed and whole-numbered columns; a noisy target with interactions."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features), np.float32)
    useful = X[:, rng.permutation(n_features)[:12]]
    hidden = useful @ rng.standard_normal((useful.shape[1], max(n_classes, 3)), np.float32)
    hidden = hidden / useful.shape[1] ** 0.5 + np.sin(2 * useful[:, :1]) * useful[:, -1:]
    X[:, 1::4] = np.exp(X[:, 1::4])
    X[:, 2::8] = np.round(3 * X[:, 2::8])
    if n_classes:
        noise = rng.standard_normal((n_rows, n_classes), np.float32)
        return X, (hidden[:, :n_classes] + 0.5 * noise).argmax(axis=1)
    return X, hidden[:, 0] + 0.5 * hidden[:, 1] * hidden[:, 2] + 0.5 * rng.standard_normal(n_rows)


def make(workload, seed=0):
    """X and y, whose first n_rows are for training and the rest held out, and their weights."""
    rng, n = np.random.default_rng(seed + 1), workload.n_rows
    if workload.source:
        X, y = read(workload.source)
        order = rng.permutation(len(y))
        X, y = X[order] if isinstance(X, np.ndarray) else X.iloc[order], y[order]
        y = np.unique(y, return_inverse=True)[1] if workload.n_classes else y.astype(np.float64)
    else:
        n_held_out = min(max(n // 4, 10_000), 100_000)
        X, y = synthetic(n + n_held_out, workload.n_features, workload.n_classes, seed)
    if workload.extra == "missing":
        X[rng.random(X.shape, np.float32) < 0.1] = np.nan
    if workload.extra == "float64":
        X = X * rng.uniform(1, 2, X.shape[1])
    weights = rng.lognormal(0, 0.5, n) if workload.extra == "weights" else None
    return X, y, weights


def error(predicted, y):
    """Return the RMSE, or for class probabilities the Brier score."""
    if predicted.ndim == 1:
        return float(np.sqrt(np.mean((predicted - y) ** 2)))
    return float(np.mean((predicted**2).sum(axis=1) - 2 * predicted[np.arange(len(y)), y] + 1))
