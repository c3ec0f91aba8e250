"""Fit a forest on a large synthetic table, on the GPU if there is one."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Runs without installing.

from sklearn.metrics import root_mean_squared_error
from synthetic import make_table
from timing import timed, warm_up

from gpuforest import RandomForestRegressor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=2_000_000)
parser.add_argument("--columns", type=int, default=32)
parser.add_argument("--trees", type=int, default=20)
parser.add_argument("--max-depth", type=int, default=14)
parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
args = parser.parse_args()

X, y = make_table(args.rows, args.columns)
X_test, y_test = make_table(min(args.rows, 100_000), args.columns, seed=1)
print(f"Synthetic table: {len(X):,} rows, {X.shape[1]} columns, {X.nbytes / 1e6:,.0f} MB")

model = RandomForestRegressor(
    args.trees, max_depth=args.max_depth, random_state=0, device=args.device
)
warm_up(model, X, y)
_, seconds = timed(model.fit, X, y)
print(f"Fit:             {seconds:.2f} s for {args.trees} trees on {model.device_}")
predicted, seconds = timed(model.predict, X_test)
print(f"Predict:         {seconds:.2f} s for {len(X_test):,} rows")
error = root_mean_squared_error(y_test, predicted)
print(f"Held-out RMSE:   {error:.2f}, against {y_test.std():.2f} for the mean and 1 for the noise")
