"""Putting tables and fitted trees on a GPU, and binning a table there.

It may import `core`, `model`, `backends.binning`, `backends.cuda.driver`, `backends.cuda.runtime`
and `backends.protocol`.
"""
