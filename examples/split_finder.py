"""Find the best splits of a synthetic table: for all rows, for many nodes, at every threshold."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Runs without installing.

import numpy as np
from synthetic import make_table
from timing import timed

from gpuforest import SplitFinder, find_best_split

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=1_000_000)
parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
args = parser.parse_args()

x, y = [1, 2, 2, 3, 5, 5, 8, 9], [1, 1, 1, 4, 6, 5, 7, 14]
print(f"One column: x = {x}, y = {y}")
for criterion in "squared_error", "std":
    split = find_best_split(x, y, criterion=criterion, min_samples_leaf=2, device=args.device)
    print(f"  {criterion}: between {split.left_max} and {split.right_min}, score {split.score:.4f}")

X, y = make_table(args.rows, 16)
print(f"\nSynthetic table: {len(X):,} rows, {X.shape[1]} columns")
finder = SplitFinder(X, device=args.device)  # Bins the table once, for every search below.
root = finder.best_split(y)
print(f"  root: x[{root.feature}] <= {root.threshold:.4f}")
print(f"  a search takes {1000 * timed(finder.best_split, y)[1]:.1f} ms on {finder.device_}")

nodes = np.where(X[:, root.feature] <= root.threshold, 0, 1)
for side, split in zip(("left", "right"), finder.best_splits(y, nodes), strict=True):
    print(f"  {side} child: x[{split.feature}] <= {split.threshold:.4f}")

print("\nThe best of all thresholds, with the prefix sums of their left sides:")
top = finder.score_thresholds(y).to_frame().nsmallest(5, "score")
print(top[["feature", "threshold", "count", "sum", "sum_squares", "score"]].to_string(index=False))
