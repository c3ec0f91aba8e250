"""Fit one forest on the GPU and on the CPU, on synthetic data. Compare outputs and times."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Runs without installing.

import numpy as np
from synthetic import make_table
from timing import timed, warm_up

from gpuforest import RandomForestRegressor, SplitFinder
from gpuforest.backends.cuda.driver import unusable_reason

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=1_000_000)
parser.add_argument("--columns", type=int, default=32)
parser.add_argument("--trees", type=int, default=20)
parser.add_argument("--max-depth", type=int, default=14)
args = parser.parse_args()

if reason := unusable_reason():
    print(f"There is no usable GPU, so nothing was compared.\n{reason.message}")
    sys.exit()

X, y = make_table(args.rows, args.columns)
print(f"Synthetic table: {len(X):,} rows, {X.shape[1]} columns. Times include copies to the GPU.")
outputs = {}
for device in "cuda", "cpu":
    model = RandomForestRegressor(
        args.trees, max_depth=args.max_depth, random_state=0, device=device
    )
    warm_up(model, X, y)
    _, fitting = timed(model.fit, X, y)
    predictions, predicting = timed(model.predict, X)
    print(f"{model.device_:>7}: fit {fitting:.2f} s, predict {predicting:.2f} s")
    outputs[device] = {
        "Root splits": [SplitFinder(X, device=device).best_split(y)],
        "Features": np.concatenate([tree.tree_.feature for tree in model]),
        "Thresholds": np.concatenate([tree.tree_.threshold for tree in model]),
        "Predictions": predictions,
    }

equal = {name: np.array_equal(cpu, outputs["cuda"][name]) for name, cpu in outputs["cpu"].items()}
for name, is_equal in equal.items():
    print(f"{name}: {'identical' if is_equal else 'DIFFERENT'}")
if not all(equal.values()):
    sys.exit("The two devices must agree bit for bit. Please report this as a bug.")
