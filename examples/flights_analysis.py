"""Study flight delays: tuning, importances, SHAP values, similar flights, intervals and a file."""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Runs without installing.

import numpy as np
import pandas as pd
from flights_data import load_flights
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
model = gpuforest.RandomForestRegressor(
    args.trees,
    max_features="oob",
    min_samples_split="oob",
    oob_score=True,
    keep_targets=True,
    random_state=0,
    device=args.device,
).fit(X_train, y_train)
print(f"Chosen: max_features={model.max_features_}, min_samples_split={model.min_samples_split_}")
print(f"Out-of-bag R2: {model.oob_score_:.3f}, fitted on {model.device_}")
print(f"Held-out R2: {model.score(X_test, y_test):.3f}")

importances = model.oob_importances(X_train, y_train, random_state=0)
rises = pd.Series(importances.importances_mean, importances.names).sort_values(ascending=False)
print(f"\nRise in squared error when a column is permuted:\n{rises.head(6).round(1).to_string()}")
groups = {"route": ["origin", "dest", "distance"]}  # These can stand in for each other.
(rise,) = model.oob_importances(X_train, y_train, groups=groups, random_state=0).importances_mean
print(f"The route as a whole: {rise:.1f}")

worst = X_test.iloc[[model.predict(X_test).argmax()]]
(bias,), (values,) = model.shap_values(worst)
print(f"\nThe worst forecast is {model.predict(worst)[0]:.1f} minutes: {bias:.1f} on average,")
print(f"plus {values.sum():.1f} by SHAP values, of which the largest are:")
print(pd.Series(values, X.columns).nlargest(4).round(1).to_string())

shown = ["date", "carrier", "origin", "dest"]
(indices,), (shares,) = model.similar_rows(worst, X_train, k=3)
alike = X_train[shown].assign(delay=y_train).iloc[indices].assign(share_of_trees=shares)
print(f"\nThe flights most like it:\n{alike.to_string(index=False)}")

low, median, high = model.predict_quantiles(X_test, [0.05, 0.5, 0.95]).T
print(f"\n90% intervals hold {y_test.between(low, high).mean():.1%} of the held-out delays:")
flights = X_test[shown].assign(low=low, median=median, high=high, actual=y_test)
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
    plot.importances(importances).savefig(args.pictures / "importances.png")
    plot.tree(model).savefig(args.pictures / "tree.png")
    print(f"Pictures are in {args.pictures}")
