"""A boosting loop of your own: how late is a flight, and is it over 15 minutes late?

The estimators have these two losses. To boost another, change the gradient and the hessian. Under a
log link, also bound each step with `to_tree(values)`: Newton's overshoots at a few huge counts.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Runs without installing.

import numpy as np
from scipy.special import expit, logit

from gpuforest import SplitFinder


def boost(finder, y, loss, n_trees, depth=6, rate=0.1):
    """A function from any table to its scores: values, or for "logistic", log odds."""
    start = logit(y.mean()) if loss == "logistic" else y.mean()
    score, trees = np.full(len(y), start), []
    for _ in range(n_trees):
        p = expit(score) if loss == "logistic" else score
        hessian = p * (1 - p) if loss == "logistic" else None
        part = finder.partition(p - y, sample_weight=hessian, criterion="newton", l2=1.0)
        for _ in range(depth):
            splits = part.best_splits(min_weight_leaf=1.0)
            part.split(splits[splits.gain > 0])
        score += rate * part.predict()
        trees.append(part.to_tree())
    return lambda X: start + rate * sum(tree.predict(X) for tree in trees)


if __name__ == "__main__":
    from flights_data import load_flights

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="default: all flights")
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    args = parser.parse_args()
    X, delay = load_flights(args.rows)
    n, delay, late = len(X) * 4 // 5, delay.to_numpy(), (delay > 15).to_numpy(float)
    finder = SplitFinder(X[:n], device=args.device)  # Strings, dates and gaps go in as they are.
    error = boost(finder, delay[:n], "squared", args.trees)(X[n:]) - delay[n:]
    print(f"On {finder.device_}. Held-out RMSE: {np.sqrt(np.mean(error**2)):.2f} minutes")
    odds = boost(finder, late[:n], "logistic", args.trees)(X[n:])
    print(f"Held-out log loss: {np.mean(np.logaddexp(0, odds) - late[n:] * odds):.4f}")
