"""The CUDA back end: the host code that compiles and launches the sources in kernels/.

`backend.py` implements the protocol. Every call into CuPy is in `driver.py`, `probe.py` or
`contexts.py`.

It may import `core`, `model`, `backends.binning`, `backends.boosting` and `backends.protocol`.
"""
