"""Boost a loss that no estimator has, on the split finder: negative binomial minutes of delay.

Minutes of delay vary far more than Poisson counts would. The negative binomial allows for that, so
a few very late flights do not lead the trees astray. For another loss, pass other derivatives.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Runs without installing.

import numpy as np
from scipy.stats import nbinom

from gpuforest import HistGradientBoostingRegressor, SplitFinder

SHAPE = 0.15  # A count's variance is its mean plus the mean's square over this.
# Where hessians are tiny, Newton's step overshoots, and under a log link that grows to overflow.
MAX_STEP = 1.0


def negative_binomial(y, score):
    """Return each row's gradient and hessian of the loss, where exp(score) is the row's mean."""
    mean = np.exp(score)
    return SHAPE * (mean - y) / (mean + SHAPE), SHAPE * mean * (y + SHAPE) / (mean + SHAPE) ** 2


def boost(finder, y, derivatives, n_trees, depth=6, rate=0.1):
    """Fit a loss with a log link, and return a function from any table to its predicted means."""
    start = np.log(y.mean())
    score, trees = np.full(len(y), start), []
    for _ in range(n_trees):
        gradient, hessian = derivatives(y, score)
        part = finder.partition(gradient, sample_weight=hessian, criterion="newton", l2=1.0)
        for _ in range(depth):
            splits = part.best_splits(min_samples_leaf=20)
            part.split(splits[splits.gain > 0])
        leaves = part.leaves()
        steps = np.zeros(leaves.max() + 1)  # By node number.
        steps[leaves] = np.clip(rate * part.predict(), -MAX_STEP, MAX_STEP)
        score += steps[leaves]
        trees.append(part.to_tree(values=steps))
    return lambda X: np.exp(start + sum(tree.predict(X) for tree in trees))


if __name__ == "__main__":
    from flights_data import load_flights

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="default: all flights")
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    args = parser.parse_args()
    X, delay = load_flights(args.rows)
    n, minutes = len(X) * 4 // 5, delay.clip(lower=0).to_numpy()

    finder = SplitFinder(X[:n], categorical_features="from_dtype", device=args.device)
    predict = boost(finder, minutes[:n], negative_binomial, args.trees)
    poisson = HistGradientBoostingRegressor(
        "poisson", max_iter=args.trees, max_depth=6, max_leaf_nodes=None, early_stopping=False
    )
    poisson.set_params(device=args.device).fit(X[:n], minutes[:n])

    print(f"On {finder.device_}. The negative binomial's loss on held-out flights:")
    for name, means in {
        "One mean for all": minutes[:n].mean(),
        "The Poisson booster": poisson.predict(X[n:]),
        "This loop": predict(X[n:]),
    }.items():
        print(
            f"{name:>20}: {-nbinom.logpmf(minutes[n:], SHAPE, SHAPE / (SHAPE + means)).mean():.4f}"
        )
