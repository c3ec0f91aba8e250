"""Saving, loading and exporting a fitted model.

A model becomes header fields and packed arrays in state.py, with its trees in trees.py and the bit
packing in packing.py. Model files (files.py) and pickles (plain.py) both build on that. to_onnx.py
and to_sklearn.py export to other libraries.

It may import `core`, `model`, `backends`, `tables` and `fit`.
"""
