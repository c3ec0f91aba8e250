"""The values of `max_features` and `min_samples_split` that tuning may try."""

import math

_SIZES: tuple[int, ...] = (2, 4, 6, 9, 13, 20, 30, 45, 70, 110, 180, 300, 500)
_SIZES += tuple(size * 10**power for power in range(7) for size in (1000, 1800, 3000, 5500))
_OVERHEAD = 4  # A node costs about as much as searching this many more features.


def larger_sizes(least: int, n_rows: int) -> list[int]:
    """Return the values of `min_samples_split` that tuning may try above `least`, in ascending
    order, up to half of the rows."""
    return [size for size in _SIZES if least < size <= n_rows // 2]


def feature_ladders(usual: int, n_features: int) -> tuple[list[int], list[int]]:
    """Return two lists of values of `max_features` for tuning to try, which lead away from the
    `usual` one: upwards, until a tree takes about twice its usual time, and downwards."""
    most = min(n_features, 2 * usual + _OVERHEAD)
    more = {min(most, math.ceil(math.sqrt(usual * most))), most} - {usual}
    fractions = (0.55, 0.3, 0.12) if usual == n_features else (0.65, 0.4)
    fewer = {max(1, round(usual * fraction)) for fraction in fractions} - {usual}
    return sorted(more), sorted(fewer, reverse=True)
