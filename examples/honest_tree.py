"""An honest tree of flight delays: some flights choose its splits, and others give its values.

A search picks the splits whose sides look most different, luck included. So the leaves of an
ordinary tree promise more than new rows show. Values from rows that chose nothing are unbiased.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Runs without installing.

import numpy as np
from flights_data import load_flights

from gpuforest import SplitFinder

CATEGORICAL = ["carrier", "flight", "origin", "dest"]  # There are thousands of flight numbers.
CONSTRAINTS = {"precip": 1, "visib": -1}  # More rain or fog must never mean less delay.

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, help="default: all flights")
parser.add_argument("--depth", type=int, default=10)
parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
args = parser.parse_args()

X, delay = load_flights(args.rows)
choosing, valuing, testing = np.array_split(np.arange(len(X)), 3)  # The flights are shuffled.
finder = SplitFinder(X.iloc[choosing], categorical_features=CATEGORICAL, device=args.device)
part = finder.partition(delay.iloc[choosing], monotonic_cst=CONSTRAINTS)

# The first split is ours: Newark gets a tree of its own, and the city's two airports another.
newark, city = part.split_at(0, "origin", ["EWR"])
for name, node in ("Newark", newark), ("JFK and LaGuardia", city):
    (split,) = part.best_splits([node], features=["carrier"], min_samples_leaf=30)
    gap = split.value_right - split.value_left
    print(f"{name}: {', '.join(split.left_categories)} arrive {gap:.0f} minutes before the others")
for _ in range(args.depth):
    part.split(part.best_splits(min_samples_leaf=30))
ordinary = part.to_tree()

# Each leaf gets the mean of the other flights that reach it, or of all of them if none does.
leaf_of_row = ordinary.partition_nodes_[ordinary.apply(X.iloc[valuing])]
means = delay.iloc[valuing].groupby(leaf_of_row).mean()
honest = part.to_tree(means.reindex(range(part.n_nodes), fill_value=delay.iloc[valuing].mean()))

print(f"On {finder.device_}, {honest.get_n_leaves()} leaves. Mean delays of new flights:")
X_new, actual = X.iloc[testing], delay.iloc[testing].to_numpy()
ranked = ordinary.predict(X_new).argsort(kind="stable")
for name, rows in ("best", ranked[: len(ranked) // 10]), ("worst", ranked[-len(ranked) // 10 :]):
    promised, estimated = (tree.predict(X_new.iloc[rows]).mean() for tree in (ordinary, honest))
    print(
        f"  in the {name} leaves: {actual[rows].mean():.1f} minutes. "
        f"The ordinary tree says {promised:.1f}, and the honest one {estimated:.1f}"
    )
dry, wet = (honest.predict(X_new.assign(precip=inches)) for inches in (0.0, 0.2))
print(f"Rain adds {np.mean(wet - dry):.1f} minutes, and takes some off {np.sum(wet < dry)} flights")
