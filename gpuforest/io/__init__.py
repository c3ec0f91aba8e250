"""A model on its way out and in: files, pickles and exports.

It may import `core`, `model`, `backends`, `tables` and `fit`.
"""
