"""Study flight delays: out-of-bag score, importances, a refit, intervals, save and load."""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Runs without installing.

import numpy as np
import pandas as pd
from flights_data import load_flights
from sklearn.base import clone
from sklearn.model_selection import train_test_split

import gpuforest

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, help="use only this many flights")
parser.add_argument("--trees", type=int, default=50)
parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
parser.add_argument("--pictures", type=Path, help="a folder for PNG files; needs matplotlib")
args = parser.parse_args()

X, y = load_flights(args.rows)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
print(f"{len(X):,} flights from New York in 2013 (nycflights13, CC0), {X.shape[1]} columns")

# Each row is scored by the trees that did not draw it, so choices cost no held-out data.
first = gpuforest.RandomForestRegressor(
    args.trees,
    max_features=0.33,
    min_samples_leaf=10,
    oob_score=True,
    random_state=0,
    device=args.device,
).fit(X_train, y_train)
print(f"Out-of-bag R2: {first.oob_score_:.3f}, fitted on {first.device_}")

importances = pd.Series(first.feature_importances_, X.columns).sort_values(ascending=False)
print(f"\nLargest importances:\n{importances.head(8).round(3).to_string()}")

weak = importances.index[importances < 0.02]
model = clone(first).set_params(keep_targets=True).fit(X_train.drop(columns=weak), y_train)
print(f"\nDropped: {', '.join(weak)}")
print(f"Out-of-bag R2 on the other {model.n_features_in_} columns: {model.oob_score_:.3f}")
print(f"Held-out R2: {model.score(X_test, y_test):.3f}")  # Columns are picked by name.

low, median, high = model.predict_quantiles(X_test, [0.05, 0.5, 0.95]).T
print(f"\n90% intervals hold {y_test.between(low, high).mean():.1%} of the held-out delays:")
flights = X_test[["date", "carrier", "origin", "dest"]]
flights = flights.assign(low=low, median=median, high=high, actual=y_test)
print(flights.head().to_string(index=False, float_format="{:.0f}".format))

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "delays.gpuforest")
    model.save(path)
    same = np.array_equal(gpuforest.load(path).predict(X_test), model.predict(X_test))
    print(f"\nSaved {path.stat().st_size / 1e6:.1f} MB. The loaded model predicts the same: {same}")

if args.pictures:
    from gpuforest import plot

    args.pictures.mkdir(parents=True, exist_ok=True)
    scores = gpuforest.SplitFinder(X_train, device=args.device).score_thresholds(y_train)
    plot.thresholds(scores).savefig(args.pictures / "thresholds.png")
    plot.importances(first).savefig(args.pictures / "importances.png")
    plot.tree(model).savefig(args.pictures / "tree.png")
    print(f"Pictures are in {args.pictures}")
