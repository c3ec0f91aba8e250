"""Made-up data of any size, for the examples about speed."""

import numpy as np


def make_table(n_rows: int, n_columns: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Uniform float32 columns, and Friedman's function of the first five plus noise of size 1."""
    if n_rows < 1 or n_columns < 5:
        raise SystemExit(f"The table needs a row and 5 columns, not {n_rows} and {n_columns}.")
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_columns), np.float32)
    a, b, c, d, e = X.T[:5]
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return X, y + rng.standard_normal(n_rows)
