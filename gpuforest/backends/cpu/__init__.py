"""The CPU back end: NumPy arrays, Numba loops and a thread pool."""
