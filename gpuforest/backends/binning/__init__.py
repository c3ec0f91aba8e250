"""Choosing each feature's bin edges, above the loops that each back end has for binning.

It may import `core`, `backends.protocol` and `backends.sampling`.
"""
