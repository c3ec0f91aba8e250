"""Pickles as other libraries open them."""

import pickle


def unpickled_read_only(original):
    """A copy whose arrays are read-only, as Ray and Dask hand objects to their workers."""
    buffers = []
    pickled = pickle.dumps(original, protocol=5, buffer_callback=buffers.append)
    return pickle.loads(pickled, buffers=[bytes(each.raw()) for each in buffers])
