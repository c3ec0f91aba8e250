"""Choosing each feature's bin edges, above the loops that each back end has for binning.

It may import `core`, `model.pools`, `backends.protocol` and `backends.sampling`.
"""
